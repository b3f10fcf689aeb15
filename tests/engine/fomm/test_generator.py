"""The FOMM generator's inputs to its networks, and its paste-back of their output."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from lipflap.engine.backend_selection import generator_for
from lipflap.engine.fomm.generator import FommGenerator
from lipflap.engine.fomm.landmark_image import align_face, landmark_image
from lipflap.engine.fomm.models import EncodedSource
from lipflap.engine.motion import ROLL, SHIFT_X
from lipflap.engine.settings import ViewSettings
from lipflap.engine.weights import Weights

VIEWS = [
    ViewSettings(128),
    ViewSettings(160, "picture", mirror=True),
    ViewSettings(192, "bust", 16 / 9, background="#00b140"),
    ViewSettings(97, zoom=1.4, background="transparent"),
]


class IdentityModels:
    """Networks that output their source unchanged, and record their inputs."""

    name, side = "identity", 256

    def __init__(self, sees):
        self.sees, self.encoded, self.detected = sees, [], []

    def encode(self, image, guide):
        self.encoded.append((image, guide))
        return EncodedSource(image / np.float32(255), guide, np.zeros((1, 1, 6), np.float32))

    def detect_keypoints(self, image):
        self.detected.append(image)

    def generate(self, source, driving):
        return source.features


@pytest.fixture(params=["avatar", "character"])
def any_avatar(request):
    return request.getfixturevalue(request.param)


def render(generator, avatar, view, motion):
    """The frame over grey, as a colour is undefined where alpha is 0."""
    (image,) = generator.render([(generator.prepare(avatar, view), motion)])
    alpha = image[..., 3:] / 255 if image.shape[2] == 4 else 1
    return np.dstack([image[..., :3] * alpha + 128 * (1 - alpha), image[..., 3:]]).astype(np.uint8)


@pytest.mark.parametrize("sees", ["font", "ll"])
def test_the_crop_is_pasted_back_in_place_in_every_view(any_avatar, sees):
    models, mesh = IdentityModels(sees), generator_for(Weights.load())
    generator = FommGenerator(models)
    for view in VIEWS:
        actual, still = (
            render(each, any_avatar, view, any_avatar.source) for each in (generator, mesh)
        )
        assert actual.shape == still.shape and cv2.PSNR(actual, still) > 30
    assert len(models.encoded) == 1


def test_the_frame_shows_what_the_networks_generate(avatar):
    models = IdentityModels("font")
    models.generate = lambda *_: np.full((256, 256, 3), [0, 0.2, 1], np.float32)
    frame = render(FommGenerator(models), avatar, ViewSettings(100), avatar.neutral)
    assert (frame == [0, 51, 255]).all()


def test_the_motion_module_sees_normalised_landmark_images_as_in_training(character):
    models = IdentityModels("ll")
    render(FommGenerator(models), character, VIEWS[1], character.source)
    crop, points = align_face(character.picture, character.portrait.landmarks, 256)
    ((image, guide),), (target,) = models.encoded, models.detected
    assert cv2.PSNR(image, crop) > 50
    assert min(cv2.PSNR(image, landmark_image(points, 256)) for image in (guide, target)) > 40


@pytest.mark.parametrize("view", VIEWS[:2])
def test_a_roll_and_a_shift_move_the_face_and_its_hair_as_the_mesh_generator_does(character, view):
    pose = np.zeros(6, np.float32)
    pose[[ROLL, SHIFT_X]] = 0.12, 0.1
    motion, mesh = replace(character.source, pose=pose), generator_for(Weights.load())
    actual, moved = (
        render(g, character, view, motion) for g in (FommGenerator(IdentityModels("ll")), mesh)
    )
    head = slice(len(actual) // 2)
    unmoved = render(mesh, character, view, character.source)
    assert cv2.PSNR(actual[head], moved[head]) > 10 + cv2.PSNR(unmoved[head], moved[head])
