"""The procedural character drawer, and its landmarks."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from lipflap.engine import Avatar, characters
from lipflap.engine.errors import InputError
from lipflap.engine.face import crops, layout
from lipflap.trainers.characters.cast import BUILT_IN, draw_built_in, draw_layered
from lipflap.trainers.synthetic.design import (
    CharacterDesign,
    CharacterExpression,
    EyeDesign,
    HairDesign,
    random_design,
    random_expression,
)
from lipflap.trainers.synthetic.drawer import draw_character

PLAIN = CharacterDesign(EyeDesign(), HairDesign(fringe=-1.4), turn=0.5)
TO_PIXELS = np.array([[120.0, 0, 160], [0, 120, 140]])


def draw(design, expression):
    return draw_character(design, expression, (320, 320), TO_PIXELS)


def filled(loop):
    return cv2.fillPoly(np.zeros((320, 320), np.uint8), [(loop * 16).astype(int)], 1, shift=4) > 0


@pytest.mark.parametrize("name", characters.NAMES)
def test_shipped_characters_are_what_the_drawer_draws(name):
    image, landmarks = characters.paths(name)
    pixels, points = draw_built_in(name)
    shipped = crops.premultiply(np.asarray(Image.open(image)))
    assert cv2.absdiff(shipped, crops.premultiply(pixels)).mean() < 0.2
    assert json.loads(landmarks.read_text())["points"] == pytest.approx(points, abs=0.01)
    assert tuple(BUILT_IN) == characters.NAMES


def test_a_shipped_avatar_holds_the_drawers_layers():
    drawn, shipped = draw_layered("vera"), Avatar.load(characters.avatar_path("vera")).portrait
    for layer, other in zip(drawn.layers, shipped.layers, strict=True):
        assert (layer.name, layer.role) == (other.name, other.role)
        images = (crops.premultiply(each.uncropped(drawn.image.shape)) for each in (layer, other))
        assert cv2.absdiff(*images).mean() < 0.2


@pytest.mark.parametrize("name", characters.NAMES)
def test_a_characters_layers_add_up_to_its_flat_image(name):
    flat = np.asarray(Image.open(characters.paths(name)[0]))
    layered = Avatar.load(characters.avatar_path(name)).picture
    assert cv2.absdiff(crops.premultiply(flat), crops.premultiply(layered)).mean() < 0.5


def test_an_unknown_character_is_refused_with_the_names():
    with pytest.raises(InputError, match="mio, ren, nika"):
        characters.paths("bob")


def test_the_mouth_landmarks_trace_the_opening():
    face = CharacterExpression(mouth_width=0.3, mouth_open=0.25, mouth_round=0.3, teeth=0)
    red, points = draw(PLAIN, replace(face, cavity=(255, 0, 0)))
    blue, _ = draw(PLAIN, replace(face, cavity=(0, 0, 255)))
    opening, traced = (red != blue).any(axis=-1), filled(points[layout.LANDMARK_MOUTH])
    assert (opening & traced).sum() / (opening | traced).sum() > 0.85


def test_the_eye_landmarks_trace_the_openings():
    def tinted(colour):
        eyes = EyeDesign(white=colour, colour=colour, glow=colour, pupil=0, sparkle=0)
        return draw(replace(PLAIN, eyes=eyes), CharacterExpression())

    (red, points), (blue, _) = tinted((255, 0, 0)), tinted((0, 0, 255))
    left, right = (filled(points[eye]) for eye in layout.LANDMARK_EYES)
    opening, traced = (red != blue).any(axis=-1), left | right
    assert (opening & traced).sum() / (opening | traced).sum() > 0.85


def test_shut_eyes_and_mouth_lie_on_their_lines():
    pixels, points = draw(replace(PLAIN, line=0.03), CharacterExpression(eyes_open=(0, 0)))
    for loop in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH):
        assert cv2.contourArea(points[loop].astype(np.float32)) < 30
        x, y = points[loop[2]].round().astype(int)
        assert pixels[y, x, :3].max() < 150


def test_two_expressions_differ_only_in_the_face():
    rest, points = draw(BUILT_IN["mio"][0], CharacterExpression())
    laugh, _ = draw(BUILT_IN["mio"][0], CharacterExpression(eyes_open=(0, 0), mouth_open=0.2))
    rows = np.flatnonzero((rest != laugh).any(axis=(1, 2)))
    brows, contour = points[np.concatenate(layout.LANDMARK_BROWS)], points[layout.LANDMARK_CONTOUR]
    assert brows[:, 1].min() < rows.min() < rows.max() < contour[:, 1].max()


def test_a_symmetric_face_has_the_landmarks_of_its_mirror_image():
    _, points = draw(replace(PLAIN, turn=0), CharacterExpression(mouth_open=0.1))
    assert points[layout.LANDMARK_MIRROR] * [-1, 1] + np.array([320, 0]) == pytest.approx(points)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_character_follows_its_seed_and_keeps_the_landmarks_order(seed):
    def drawn():
        rng = np.random.default_rng(seed)
        design = random_design(rng)
        return draw(design, random_expression(rng, design))

    (pixels, points), (again, _) = drawn(), drawn()
    assert (pixels == again).all()
    rows = [*layout.LANDMARK_BROWS, layout.LANDMARK_PUPILS, layout.upper(layout.LANDMARK_MOUTH)]
    for row in rows + [eye[:5] for eye in layout.LANDMARK_EYES]:
        assert (np.diff(points[row, 0]) > 0).all()
