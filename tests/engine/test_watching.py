"""`Animator.watch` and `Session.watch`."""

import asyncio
import threading

import numpy as np
import pytest

from lipflap.engine import Animator, Session
from lipflap.engine.face import layout
from lipflap.engine.face.capture import FaceCapture
from lipflap.engine.face.layout import lip_gap
from lipflap.engine.motion import SHIFT_X
from lipflap.engine.performances import reenacted, spoken


def leaning(avatar, by):
    return avatar.face.surface + np.array([by * avatar.face.eye_distance, 0, 0])


def test_a_lost_face_eases_to_idle_and_comes_back_without_a_jump(avatar, motions):
    there = leaning(avatar, 0.45)
    views = [leaning(avatar, 0), there, None, there, *[None] * 25, *[there] * 10]
    list(reenacted(Animator(avatar, size=64, lips="camera"), views))
    shifts = np.array([motion.pose[SHIFT_X] for motion in motions])
    assert shifts[[1, 2, 3, -1]] == pytest.approx(0.45, abs=0.02)
    assert abs(shifts[28]) < 0.1
    assert lip_gap(motions[28].keypoints) < 0.005 < lip_gap(motions[-1].keypoints)
    assert abs(np.diff(shifts[1:])).max() < 0.15


def test_the_camera_can_move_the_head_while_the_voice_moves_the_lips(avatar, speech, motions):
    audio, views = [(speech[0][:32000], 16000)], [leaning(avatar, 0)] + [leaning(avatar, 0.3)] * 49
    list(spoken(Animator(avatar, size=64), audio))
    list(spoken(Animator(avatar, size=64), audio, views))
    alone, both = motions[:50], motions[50:]
    assert [motion.pose[SHIFT_X] for motion in both[1:]] == pytest.approx([0.3] * 49, abs=0.02)
    assert max(lip_gap(motion.keypoints) for motion in both) > 0.05
    for one, other in zip(alone, both, strict=True):
        assert np.array_equal(one.keypoints[layout.INNER_LIPS], other.keypoints[layout.INNER_LIPS])


def test_a_drawing_opens_its_mouth_as_the_person_in_the_video_does(
    avatar, character, footage, speech, motions
):
    list(spoken(Animator(avatar, size=64), [(speech[0][:32000], 16000)]))
    list(reenacted(Animator(character, size=64, lips="camera"), footage))
    real, generated = np.reshape([lip_gap(motion.keypoints) for motion in motions[-100:]], (2, 50))
    assert np.corrcoef(real, generated)[0, 1] > 0.8


def test_a_session_tracks_off_the_loop_and_only_the_newest_view(avatar, monkeypatch):
    tracked, began, go_on = [], threading.Event(), threading.Event()
    track = FaceCapture.__call__

    def track_slowly(capture, mesh):
        tracked.append(mesh)
        began.set()
        go_on.wait(60)
        return track(capture, mesh)

    monkeypatch.setattr(FaceCapture, "__call__", track_slowly)

    async def watch():
        async with asyncio.timeout(60), Session(avatar, size=64, lips="camera") as session:
            session.watch(leaning(avatar, 0))
            await asyncio.to_thread(began.wait)
            for step in range(1, 11):
                session.watch(leaning(avatar, step / 100))
            await anext(session)
            assert not session.sees_face
            go_on.set()
            while not session.sees_face or len(tracked) < 2:
                await anext(session)
            while session.sees_face:  # the camera has stopped
                await anext(session)

    asyncio.run(watch())
    assert len(tracked) == 2
    assert tracked[1] == pytest.approx(leaning(avatar, 0.1))


def test_after_a_cut_the_head_stays_in_its_place(avatar, footage):
    wide = [np.pad(view[::2, ::2], ((240, 0), (320, 0), (0, 0))) for view in footage[:6]]
    animator = Animator(avatar, size=64, lips="camera")
    for view in [*footage[:6], *wide]:
        animator.watch(view)
    poses = [pending.motion.pose for pending in animator.drive(np.zeros(13 * 640, np.int16), 16000)]
    assert len(poses) == 12
    assert abs(np.array(poses)).max() < 0.15


def shifts_while_leaning(avatar, interruption):
    animator, silence = Animator(avatar, size=64, lips="camera"), np.zeros(640, np.int16)
    list(animator.drive(silence, 16000))
    shifts = []
    for step, lean in enumerate([0.08, 0.08, 0, 0, 0, 0, 0.08, 0.08]):
        if step == 4:
            interruption(animator)
        animator.watch(leaning(avatar, lean))
        shifts += [pending.motion.pose[SHIFT_X] for pending in animator.drive(silence, 16000)]
    return np.array(shifts)[[3, 5, 7]]


def test_a_new_avatar_keeps_the_pose_that_the_camera_started_from(avatar, character):
    shifts = shifts_while_leaning(avatar, lambda animator: animator.change(character))
    assert shifts == pytest.approx([-0.08, -0.08, 0], abs=0.01)


def test_recentring_makes_the_present_pose_the_middle(avatar):
    shifts = shifts_while_leaning(avatar, Animator.recentre)
    assert shifts == pytest.approx([-0.08, 0, 0.08], abs=0.01)
