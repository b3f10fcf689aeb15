"""A tight crop keeps its face in the frame, and shows no streaks at its edges."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data

from lipflap.engine import Animator, Avatar, Landmarks
from lipflap.engine.drivers.travel_limiter import TravelLimiter
from lipflap.engine.face import layout
from lipflap.engine.face.head import apply_pose
from lipflap.engine.framing import frame_transform
from lipflap.engine.media.affine import transform
from lipflap.engine.render.warp import WarpGenerator
from lipflap.engine.settings import ViewSettings

WHOLE = ViewSettings(None, "picture")


@pytest.fixture(scope="module")
def tight():
    crop = data.astronaut()[80:170, 186:266]
    return Avatar.from_pixels(cv2.resize(crop, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC))


def render_pose(avatar, pose):
    generator, pose = WarpGenerator(), np.array(pose, np.float32)
    motion = replace(avatar.source, pose=pose)
    return generator.render([(generator.prepare(avatar, WHOLE), motion)])[0]


def test_lively_speech_keeps_eyes_and_mouth_in_a_tight_crop(tight, speech):
    features, face = np.concatenate([*layout.EYES, layout.INNER_LIPS]), tight.face
    animator = Animator(tight, size=64, framing="picture", head=3, seed=0)
    motions = [take.motion for take in animator.drive(*speech)]
    for motion in motions:
        points = np.column_stack(
            [motion.keypoints, face.keypoints[:, 2], np.ones(layout.KEYPOINTS)]
        )
        places = points[features] @ apply_pose(face.projection, face.eye_distance, motion.pose).T
        assert ((places > 0) & (places < tight.picture.shape[1::-1])).all()
    assert np.ptp([motion.pose[:3] for motion in motions], axis=0).max() > 0.08


@pytest.mark.parametrize("framing", ["head", "bust"])
def test_a_square_framing_of_a_narrow_crop_holds_the_eyes_and_the_open_mouth(framing):
    crop = data.astronaut()[40:190, 186:266]
    avatar = Avatar.from_pixels(cv2.resize(crop, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC))
    into_frame, _, height = frame_transform(avatar, ViewSettings(256, framing))
    rows = transform(into_frame, avatar.landmarks)[:, 1]
    jaw_drop = 0.15 * avatar.face.eye_distance * into_frame[1, 1]
    assert rows[np.concatenate(layout.LANDMARK_EYES)].min() > 0
    assert rows[layout.LANDMARK_MOUTH].max() + jaw_drop < height


def test_a_face_with_room_moves_as_it_is_driven(avatar):
    motion = replace(avatar.neutral, pose=np.float32([0.1, 0.15, 0.1, 0.03, 0.1, 0.05]))
    np.testing.assert_allclose(
        TravelLimiter(avatar, ViewSettings())(motion).pose, motion.pose, atol=1e-6
    )


def test_what_a_moving_head_uncovers_at_the_edge_has_texture_and_no_streaks(tight):
    frame = render_pose(tight, [0, 0, 0, 0, 0.1, 0]).astype(float)
    uncovered = round(0.1 * tight.face.eye_distance)
    along_rows = abs(np.diff(frame[90:170], axis=1)).mean(axis=(0, 2))
    assert along_rows[2 : uncovered - 2].mean() > 0.5 * along_rows[uncovered : 2 * uncovered].mean()


def test_a_sprite_near_the_edge_gets_no_mirrored_twin(character):
    top = np.flatnonzero(character.picture[..., 3].any(axis=1))[0] - 2
    placed = Landmarks("drawing", character.landmarks - [0, top])
    sprite = Avatar.from_pixels(character.picture[top:], landmarks=placed)
    frame = render_pose(sprite, [0, 0, 0, 0, 0, 0.3])
    assert not frame[: round(0.2 * sprite.face.eye_distance), :, 3].any()
