import cv2
import numpy as np
import pytest

from lipflap.engine.face.head import HeadTransform
from lipflap.engine.face.optical_flow import RigidHeadTracker
from lipflap.engine.motion import SHIFT_X


@pytest.fixture(scope="module")
def first(avatar):
    return cv2.cvtColor(avatar.picture, cv2.COLOR_RGB2GRAY), avatar.face.surface


def test_the_picture_corrects_a_mesh_that_has_slipped(avatar, first):
    grey, mesh = first
    tracker = RigidHeadTracker(grey, mesh, avatar.portrait.matte)
    moved, slipped = np.roll(grey, 6, axis=1), mesh + np.array([8, -2, 0])
    pose = tracker(moved, np.eye(2, 3), slipped).pose_from(HeadTransform.of(mesh))
    expected = np.zeros(6)
    expected[SHIFT_X] = 6 / avatar.face.eye_distance
    assert abs(HeadTransform.of(slipped).pose_from(HeadTransform.of(mesh)) - expected).max() > 0.03
    assert pose == pytest.approx(expected, abs=0.01)


def test_a_first_image_that_shows_something_else_leaves_the_mesh_alone(avatar, first):
    grey, mesh = first
    noise = np.random.default_rng(0).integers(256, size=grey.shape, dtype=np.uint8)
    for other in (cv2.GaussianBlur(noise, (0, 0), 2), np.zeros_like(grey)):
        head = RigidHeadTracker(other, mesh, avatar.portrait.matte)(grey, np.eye(2, 3), mesh)
        assert head.pose_from(HeadTransform.of(mesh)) == pytest.approx(np.zeros(6), abs=0.005)
