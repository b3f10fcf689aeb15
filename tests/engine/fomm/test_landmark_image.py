import cv2
import numpy as np
import pytest

from lipflap.engine.face import layout
from lipflap.engine.face.landmarks import template
from lipflap.engine.fomm.landmark_image import (
    align_face,
    alignment_transform,
    landmark_image,
    loss_mask,
)
from lipflap.engine.media.affine import transform

LEFT_EYE, RIGHT_EYE = layout.LANDMARK_EYES


def leaning_face():
    """A contour from x 100 to 200 that ends at y 180, then rotated by a 3-4-5 triangle."""
    points = np.full((60, 2), [150.0, 140.0])
    points[layout.LANDMARK_CONTOUR[[0, 8, 16]]] = (100, 100), (160, 180), (200, 110)
    points[LEFT_EYE], points[RIGHT_EYE] = (125, 105), (175, 105)
    x, y = points.T
    return np.column_stack([0.8 * x - 0.6 * y + 60, 0.6 * x + 0.8 * y - 50])


def test_alignment_agrees_with_a_worked_example():
    # The square is x 100 to 200 and y 80 to 180; widened, x 95 to 205 and y 75 to 185. At 220
    # pixels, x goes to 2 (x - 95) from the edge, which is half a pixel before the first centre.
    points = leaning_face()
    moved = transform(alignment_transform(points, 220), points) + 0.5
    contour = moved[layout.LANDMARK_CONTOUR[[0, 8, 16]]]
    assert contour == pytest.approx(np.array([(10, 50), (130, 210), (210, 70)]))
    assert moved[[LEFT_EYE[0], RIGHT_EYE[0]]] == pytest.approx(np.array([(60, 60), (160, 60)]))


def test_the_image_moves_with_its_landmarks_and_is_padded_with_black():
    points, image = leaning_face(), np.full((180, 160, 3), 255, np.uint8)
    cv2.circle(image, points[LEFT_EYE[0]].round().astype(int).tolist(), 4, (255, 0, 0), -1)
    crop, moved = align_face(image, points, 220)
    red = np.argwhere((crop[..., 0] > 200) & (crop[..., 1] < 128))[:, ::-1]
    assert red.mean(axis=0) == pytest.approx(moved[LEFT_EYE[0]], abs=0.3)
    assert not crop[-1, -1].any()


def test_colour_hidden_under_transparency_does_not_show():
    points, clear = template(96, 96).points, np.zeros((96, 96, 4), np.uint8)
    junk = clear + np.uint8([255, 0, 255, 0])
    assert (align_face(junk, points, 32)[0] == align_face(clear, points, 32)[0]).all()


@pytest.fixture
def points():
    face = template(96, 96).points
    return transform(alignment_transform(face, 128), face)


def colour_at(image, point):
    return tuple(image[round(point[1]), round(point[0])].tolist())


def test_each_part_has_its_own_colour(points):
    samples = [
        points[layout.LANDMARK_BROWS[0][2]],
        (points[LEFT_EYE[0]] + points[layout.LANDMARK_PUPILS[0]]) / 2,
        points[layout.LANDMARK_PUPILS[0]],
        points[layout.LANDMARK_NOSE],
        points[layout.LANDMARK_MOUTH].mean(axis=0),
        points[layout.LANDMARK_CONTOUR[8]] - (0, 8),
        (0, 0),
    ]
    image = landmark_image(points, 128)
    assert len({colour_at(image, point) for point in samples}) == len(samples)


def test_a_shut_eye_is_a_line_with_no_pupil(points):
    points[LEFT_EYE, 1] = points[layout.LANDMARK_PUPILS[0], 1]
    red, green, blue = colour_at(landmark_image(points, 128), points[layout.LANDMARK_PUPILS[0]])
    assert blue > 200 and red == green < 60


def test_the_mask_follows_brows_eyes_and_mouth_and_nothing_else(points):
    mask = loss_mask(points, 128)
    at = mask[tuple(points.round().astype(int).T[::-1])]
    lined = np.concatenate([*layout.LANDMARK_BROWS, LEFT_EYE, RIGHT_EYE, layout.LANDMARK_MOUTH])
    assert np.flatnonzero(at).tolist() == sorted(lined)
