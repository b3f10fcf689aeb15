import numpy as np
import pytest

from lipflap.engine import Settings
from lipflap.engine.drivers.blending import MotionBlender
from lipflap.engine.face.capture import TrackedFace
from lipflap.engine.motion import SHIFT_X


def test_recentring_measures_the_pose_from_the_given_face_or_else_from_the_next(avatar):
    settings, mesh = Settings(), avatar.face.surface
    start, aside = (
        TrackedFace(mesh),
        TrackedFace(mesh + np.array([0.2 * avatar.face.eye_distance, 0, 0])),
    )
    blender = MotionBlender(avatar, settings, live=True)

    def shift():
        blender.inputs.append(aside)
        return blender.step(avatar.neutral, settings, head=1).pose[SHIFT_X]

    assert shift() == pytest.approx(0, abs=1e-3)
    blender.recentre(start)
    assert shift() == pytest.approx(0.2, abs=0.02)
    blender.recentre()
    assert shift() == pytest.approx(0, abs=1e-3)
