import numpy as np
import pytest

from lipflap.engine import Animator, InputError, Landmarks
from lipflap.engine.drivers.landmarks import LandmarkDriver
from lipflap.engine.face import layout
from lipflap.engine.face.head import apply_pose, rotation
from lipflap.engine.motion import ROLL
from lipflap.engine.performances import reenacted

BELOW = layout.LANDMARK_MOUTH[6:]


@pytest.fixture(params=["avatar", "character"])
def either(request):
    return request.getfixturevalue(request.param)


def gaping(avatar):
    points = avatar.landmarks.copy()
    points[BELOW, 1] += 0.12 * avatar.face.eye_distance
    return points


def test_its_own_landmarks_as_a_file_holds_them_give_the_image_back(either):
    animator = Animator(either, size=None, framing="picture", lips="camera")
    own = Landmarks(either.kind, either.landmarks.round(2))
    shown = either.picture[..., -1] > 0
    for image in (animator.still(own), next(reenacted(animator, [own])).image):
        assert np.array_equal(image[shown], either.picture[shown])


def test_a_tilted_target_turns_the_head_and_every_landmark_lands_on_it(either):
    centre = either.landmarks.mean(axis=0)
    targets = (gaping(either) - centre) @ rotation(0, 0, 0.15)[:2, :2].T + centre + (9, -4)
    motion = LandmarkDriver(either)(targets)
    points = np.column_stack([motion.keypoints, either.face.keypoints[:, 2]])[layout.LANDMARKS]
    projection = apply_pose(either.face.projection, either.face.eye_distance, motion.pose)
    assert points @ projection[:, :3].T + projection[:, 3] == pytest.approx(targets, abs=0.05)
    assert motion.pose[ROLL] == pytest.approx(0.15, abs=0.03)
    assert not LandmarkDriver(either, head=0)(targets).pose.any()


def test_an_open_mouth_is_drawn_on_its_points_and_the_rest_stays(character):
    targets = gaping(character)
    animator = Animator(character, size=None, framing="picture")
    image = animator.still(Landmarks("drawing", targets)).astype(int)
    changed = (abs(image - character.picture).max(axis=-1) > 40) & (character.picture[..., 3] > 0)
    rows, columns = np.nonzero(changed)
    mouth, slack = targets[layout.LANDMARK_MOUTH], 0.04 * character.face.eye_distance
    assert (columns.min(), rows.min()) == pytest.approx(mouth.min(axis=0), abs=slack)
    assert (columns.max(), rows.max()) == pytest.approx(mouth.max(axis=0), abs=slack)


@pytest.mark.parametrize("factor", [0, 30])
def test_landmarks_of_no_face_or_of_another_image_are_refused(avatar, factor):
    with pytest.raises(InputError, match="the landmarks"):
        LandmarkDriver(avatar)(avatar.landmarks * factor)
