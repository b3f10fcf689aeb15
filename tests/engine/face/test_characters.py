"""The shipped detector. It was trained on none of these images."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from lipflap.engine import characters
from lipflap.engine.errors import InputError
from lipflap.engine.face import crops, layout
from lipflap.engine.face.characters import find_character
from lipflap.engine.face.detection import find_face_mesh
from lipflap.engine.media.affine import crop_transform, resample, transform
from lipflap.trainers.characters.cast import BUILT_IN
from lipflap.trainers.synthetic.design import CharacterExpression
from lipflap.trainers.synthetic.drawer import draw_character


def load(name="mio"):
    image, landmarks = characters.paths(name)
    return np.array(Image.open(image)), np.array(json.loads(landmarks.read_text())["points"])


def error(found, truth):
    """The mean over eyes and mouth, in face sizes."""
    distances = np.linalg.norm(found.points - truth, axis=1)
    return distances[crops.EYES_AND_MOUTH].mean() / crops.face_box(truth)[1]


@pytest.mark.parametrize("name", characters.NAMES)
def test_our_characters_are_found_as_drawings(name):
    image, truth = load(name)
    found = find_character(image)
    assert error(found, truth) < 0.025
    assert (found.drawing > 0.9, found.confidence > 0.8, found.faces) == (True, True, 1)


@pytest.mark.parametrize(
    ("into", "width", "height"),
    [
        (crop_transform((300, 330), 0.5), 212, 200),
        (crop_transform((-2000, -900), 0.15), 1280, 720),
        (crop_transform((0, 0), 0.125), 128, 128),
        (cv2.getRotationMatrix2D((512, 512), 25, 0.7), 1024, 1024),
    ],
    ids=["face alone", "small in a large picture", "thumbnail", "tilted"],
)
def test_a_drawing_is_found_in_any_framing(into, width, height):
    image, truth = load("ren")
    found = find_character(resample(image, into, width, height, cv2.BORDER_CONSTANT))
    assert error(found, transform(into, truth)) < 0.04
    assert found.confidence > 0.5


def test_colour_under_transparent_pixels_changes_nothing():
    image, _ = load()
    junk, clear = image.copy(), image[..., 3] == 0
    junk[clear, :3] = np.random.default_rng(0).integers(256, size=(clear.sum(), 3))
    assert (find_character(junk).points == find_character(image).points).all()


@pytest.mark.parametrize("grey", [False, True])
def test_a_photo_is_not_a_drawing_and_its_landmarks_agree_with_mediapipe(grey):
    photo = data.astronaut()
    truth = find_face_mesh(photo)[0][layout.MESH_OF_KEYPOINT[layout.LANDMARKS], :2]
    found = find_character(photo[..., [1, 1, 1]] if grey else photo)
    assert found.drawing < 0.1
    assert error(found, truth) < 0.04


def test_a_whole_figure_is_found():
    placing = np.array([[70.0, 0, 220], [0, 70, 190]])
    image, truth = draw_character(*BUILT_IN["nika"], (440, 1050), placing)
    found = find_character(image)
    assert error(found, truth) < 0.03
    assert found.faces == 1


def test_shut_eyes_and_an_open_mouth_are_traced_as_they_are():
    laughing = CharacterExpression(
        eyes_open=(0, 0), closed_sag=-0.1, mouth_width=0.2, mouth_open=0.2
    )
    placing = np.array([[120.0, 0, 256], [0, 120, 280]])
    image, truth = draw_character(BUILT_IN["mio"][0], laughing, (512, 512), placing)
    found = find_character(image).points
    above, below = layout.LANDMARK_CLOSING_PAIRS
    assert found[below, 1] - found[above, 1] == pytest.approx(
        truth[below, 1] - truth[above, 1], abs=4
    )


def test_the_larger_of_two_faces_is_taken():
    (large, truth), (small, _) = load("nika"), load("mio")
    beside = resample(small, crop_transform(0, 0.6), 620, 1024, cv2.BORDER_CONSTANT)
    found = find_character(np.hstack([large, beside]))
    assert found.faces == 2
    assert error(found, truth) < 0.025


@pytest.mark.parametrize(
    "image",
    [
        data.coffee(),
        data.rocket(),
        np.zeros((300, 200, 4), np.uint8),
        np.full((1, 1, 3), 255, np.uint8),
        np.full((2, 3000, 3), 90, np.uint8),
        np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8),
    ],
    ids=["coffee", "rocket", "transparent", "one pixel", "a strip", "noise"],
)
def test_a_picture_with_no_face_gives_nothing_sure(image):
    found = find_character(image)
    assert found is None or found.confidence < 0.5


@pytest.mark.parametrize("image", [np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3))])
def test_other_arrays_are_refused(image):
    with pytest.raises(InputError, match="uint8"):
        find_character(image)


def test_finding_needs_neither_torch_nor_mediapipe():
    script = (
        "import sys, numpy; from lipflap.engine.face.characters import find_character;"
        "find_character(numpy.zeros((64, 64, 3), 'uint8'));"
        "sys.exit(bool({'torch', 'mediapipe'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
