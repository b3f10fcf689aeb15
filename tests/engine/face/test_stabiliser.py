"""A handheld camera's motion is not the head's."""

import cv2
import numpy as np
import pytest
from skimage import data

from lipflap.engine import Animator
from lipflap.engine.face.stabiliser import Stabiliser
from lipflap.engine.media.affine import transform_with_depth
from lipflap.engine.motion import ROLL, SCALE, SHIFT_X

PHOTO, FRAMES = data.astronaut(), 30
WAVE = np.sin(np.arange(FRAMES) * 0.45)


def poses(avatar, images):
    animator = Animator(avatar, size=64, lips="camera")
    for image in images:
        animator.watch(image)
    takes = animator.drive(np.zeros((FRAMES + 1) * 640, np.int16), 16000)
    return np.array([take.motion.pose for take in takes])


def shake(image):
    for wave, other in zip(WAVE, np.roll(WAVE, 4) - WAVE[-4], strict=True):
        camera = cv2.getRotationMatrix2D((256, 256), 2 * other, 1.1 + 0.05 * wave)
        camera[0, 2] += 8 * wave
        yield cv2.warpAffine(image, camera, (512, 512), borderMode=cv2.BORDER_REFLECT)


def composite(avatar, background, shift=0):
    person = np.roll(avatar.cutout, shift, axis=1)
    alpha = person[..., 3:] / 255
    return (alpha * person[..., :3] + (1 - alpha) * background).astype(np.uint8)


def test_a_shaking_camera_leaves_the_head_still(avatar):
    assert (poses(avatar, shake(PHOTO)).std(axis=0)[ROLL:] < [0.01, 0.006, 0.02, 0.02]).all()


def test_before_a_plain_wall_the_head_does_not_swell_with_the_camera(avatar):
    assert poses(avatar, shake(composite(avatar, 170)))[:, SCALE].std() < 0.006


@pytest.mark.parametrize("scrolling", [0, 2])
def test_a_person_who_sways_is_followed_even_if_a_screen_behind_them_moves(avatar, scrolling):
    wall, shifts = cv2.cvtColor(data.gravel(), cv2.COLOR_GRAY2RGB), np.rint(8 * WAVE).astype(int)
    images = (
        composite(avatar, np.roll(wall, scrolling * frame, axis=0), shift)
        for frame, shift in enumerate(shifts)
    )
    followed = poses(avatar, images)[:, SHIFT_X:]
    expected = np.column_stack([shifts / avatar.face.eye_distance, 0 * shifts])
    np.testing.assert_allclose(followed, expected, atol=0.04)


def test_before_a_plain_wall_a_tilting_person_is_not_taken_for_the_camera(avatar):
    person, mesh = avatar.cutout[..., 3], avatar.portrait.points
    grey = np.where(person > 127, data.gravel(), np.uint8(170))
    stabiliser = Stabiliser(grey, mesh, person)
    for degrees in range(20):
        tilt = cv2.getRotationMatrix2D((225, 200), degrees, 1)
        image = cv2.warpAffine(grey, tilt, (512, 512), borderValue=170)
        stabilisation = stabiliser(image, transform_with_depth(tilt, mesh))
    np.testing.assert_allclose(stabilisation, np.eye(2, 3), atol=1e-6)
