"""The shipped part segmenter."""

import shutil

import cv2
import numpy as np
import pytest
from skimage import data

from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.face.parts import segment_parts
from lipflap.engine.weights import Weights
from lipflap.engine.weights.folder import DETECTOR_FILE, SEGMENTER_FILE, SHIPPED

NAMES = ("background", "face", "front_hair", "back_hair", "body", "occluder")


@pytest.fixture(scope="module")
def scene(character):
    """Our first character over a busy photo."""
    alpha = character.picture[..., 3:] / 255
    behind = cv2.resize(data.coffee(), alpha.shape[1::-1])
    return np.rint(character.picture[..., :3] * alpha + behind * (1 - alpha)).astype(np.uint8)


@pytest.fixture(scope="module")
def masks(scene, character):
    return segment_parts(scene, character.landmarks)


def part_at(masks, point):
    x, y = np.rint(point).astype(int)
    return max(NAMES, key=lambda name: getattr(masks, name)[y, x])


def test_a_drawing_is_cut_from_a_busy_scene(masks, character):
    found, true = masks.alpha > 127, character.picture[..., 3] > 127
    assert (found & true).sum() / (found | true).sum() > 0.96
    assert masks.confidence > 0.95


def test_each_part_of_a_drawing_lies_where_it_was_drawn(masks, character):
    places = {
        "background": (30, 30),
        "face": character.landmarks[layout.LANDMARK_NOSE],
        "front_hair": (512, 280),
        "back_hair": (400, 740),
        "body": (512, 950),
    }
    assert {name: part_at(masks, point) for name, point in places.items()} == {n: n for n in places}
    assert max((mask > 127).mean() for mask in (masks.occluder, masks.glasses)) < 0.001


def test_the_probabilities_have_the_images_size_and_sum_to_one(masks, scene):
    total = sum(getattr(masks, name).astype(int) for name in NAMES)
    assert total.shape == scene.shape[:2]
    assert np.percentile(abs(total - 255), 99) <= 8


def test_a_photos_mesh_serves_as_its_landmarks(avatar):
    masks = segment_parts(avatar.picture, avatar.portrait.points)
    places = [(20, 20), avatar.landmarks[layout.LANDMARK_NOSE], (225, 35), (160, 300)]
    assert [part_at(masks, at) for at in places] == ["background", "face", "front_hair", "body"]


def test_a_microphone_before_the_mouth_is_an_occluder(avatar):
    image, (x, y) = avatar.picture.copy(), avatar.landmarks[layout.LANDMARK_MOUTH[5]].astype(int)
    cv2.line(image, (x, y), (x + 30, y + 160), (25, 25, 28), 14, cv2.LINE_AA)
    cv2.circle(image, (x, y + 4), 19, (60, 60, 66), -1, cv2.LINE_AA)
    masks = segment_parts(image, avatar.landmarks)
    assert part_at(masks, (x, y + 4)) == "occluder"
    assert part_at(masks, avatar.landmarks[layout.LANDMARK_PUPILS[0]]) == "face"


def test_an_alpha_channel_is_the_cut_out(character):
    masks = segment_parts(character.picture, character.landmarks)
    np.testing.assert_array_equal(masks.alpha, character.picture[..., 3])
    assert not masks.face[masks.alpha == 0].any()


def test_a_small_character_in_a_large_image_is_found(scene, character):
    wide = cv2.resize(data.rocket(), (3000, 900))
    wide[-256:, 2000:2256] = cv2.resize(scene, (256, 256), interpolation=cv2.INTER_AREA)
    landmarks = character.landmarks / 4 + (2000, 644)
    masks = segment_parts(wide, landmarks)
    assert part_at(masks, landmarks[layout.LANDMARK_NOSE]) == "face"
    assert (masks.alpha[:, :1900] > 127).mean() < 0.005


@pytest.mark.parametrize(
    "change", [lambda p: p[:10], lambda p: p * np.nan, lambda p: p + 5000, lambda p: p * 0]
)
def test_landmarks_that_are_no_face_in_the_image_are_refused(character, change):
    with pytest.raises(InputError, match="landmarks"):
        segment_parts(character.picture, change(character.landmarks))


def test_a_weights_folder_from_an_earlier_release_uses_the_shipped_segmenter(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "old", ignore=lambda *_: [SEGMENTER_FILE])
    assert Weights.load(folder).segmenter.path == SHIPPED / SEGMENTER_FILE


def test_another_model_in_the_segmenters_place_is_refused(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "weights")
    shutil.copy(folder / DETECTOR_FILE, folder / SEGMENTER_FILE)
    with pytest.raises(InputError, match="not lipflap's segmenter"):
        _ = Weights.load(folder).segmenter
