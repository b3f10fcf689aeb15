"""Every view of a stage measures the head's motion from one neutral pose."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lipflap.engine.devices import virtual_camera
from lipflap.engine.face.capture import TrackedFace
from lipflap.engine.face.head import rotation
from lipflap.engine.outputs.image import encode_image
from lipflap.engine.session import MultiViewSession
from lipflap.testing.clients import websocket_call
from lipflap.web_demo.protocol import pack_message
from lipflap.web_demo.stage.webcam import NeutralPose, WebcamFace
from lipflap.web_demo.tasks import cancel_all

ROLL = 2  # its place in a pose
TILT = 0.1  # radians


@asynccontextmanager
async def view(http, path="/calls", webcam=None, **start):
    """A call that keeps its newest frame as `frame`, and sends `webcam.jpeg` after each."""

    async def play():
        while True:
            *others, call.frame = await call.receive_until("frame")
            call.sees_face |= any(each.fields.get("seen") is True for each in others)
            if webcam:
                await call.send(
                    pack_message({"type": "camera", "source": webcam.name}, webcam.jpeg)
                )

    async with websocket_call(http, path, **start) as call:
        call.frame, call.sees_face = None, False
        playing = asyncio.create_task(play())
        try:
            yield call
        finally:
            await cancel_all([playing])


async def test_every_view_keeps_one_pose_through_joins_reconnections_and_new_avatars(
    start_server, service, avatar, wait_until, monkeypatch
):
    rolls, mesh = {}, avatar.portrait.points

    class SpySession(MultiViewSession):
        def _drive(self, step, view):
            scene, motion = super()._drive(step, view)
            if tracked := self._pipeline.blender._tracked:
                rolls[view.settings.size, view.avatar.kind] = tracked.pose[ROLL]
            return scene, motion

    def track(_, image):
        """A white image is a tilted head, and a black image an upright head."""
        turn, middle = rotation(0, 0, TILT * image.mean() / 255), mesh.mean(axis=0)
        return TrackedFace(((mesh - middle) @ turn.T + middle).astype(np.float32))

    def pose(tilted):
        webcam.jpeg = encode_image(np.full((8, 8, 3), 255 * tilted, np.uint8), "JPEG")

    async def all_show(roll, sizes, kind="photo"):
        rolls.clear()
        await wait_until(lambda: all(abs(rolls.get((n, kind), 9) - roll) < 0.03 for n in sizes))

    service.session_type, webcam = SpySession, SimpleNamespace(name="mine")
    monkeypatch.setattr("lipflap.engine.face.capture.FaceCapture.__call__", track)
    driver = SimpleNamespace(device="test", send=lambda _: None, close=lambda: None)
    monkeypatch.setattr(virtual_camera.pyvirtualcam, "Camera", lambda *_, **__: driver)
    async with start_server() as http, view(http, "/overlay/call", settings={"size": 32}):
        pose(tilted=False)
        async with view(http, webcam=webcam, stage=True):
            await all_show(0, [32, 64])
            pose(tilted=True)
            await all_show(TILT, [32, 64])
            await http.patch("/stage", json={"avatar": "mio"})
            await all_show(TILT, [32, 64], "drawing")
        await http.patch("/stage", json={"avatar": "default", "camera": {"on": True}})
        async with (
            view(http, webcam=webcam, stage=True),
            view(http, "/overlay/call", settings={"size": 48}),
        ):
            await all_show(TILT, sizes := [32, 48, 64, 1280])
            assert (await http.post("/stage/recentre")).status == 200
            await all_show(0, sizes)
            pose(tilted=False)
            await all_show(-TILT, sizes)
            webcam.name = "another"
            await all_show(0, sizes)


async def test_a_late_overlay_has_the_studios_pose_and_both_recentre(
    start_server, avatar, wait_until
):
    def pose(degrees):
        turn = cv2.getRotationMatrix2D((225, 200), degrees, 1)
        person = cv2.warpAffine(avatar.cutout, turn, (450, 320))
        image = np.where(person[..., 3:] > 127, person[..., :3], np.uint8(128))
        webcam.jpeg = encode_image(image, "JPEG")

    def lean(call):
        """How far the top of the head is from the middle, in pixels."""
        if not call.frame:
            return np.nan
        alpha = np.frombuffer(call.frame.payload, np.uint8)[-64 * 64 * 4 :][3::4].reshape(64, 64)
        return np.average(np.arange(64) - 31.5, weights=alpha[:24].sum(axis=0))

    async def frames(call, count):
        last = call.frame.fields["index"] + count
        await wait_until(lambda: call.frame.fields["index"] >= last)

    framing = {"size": 64, "framing": "head", "background": "transparent"}
    webcam = SimpleNamespace(name="mine")
    pose(0)
    async with (
        start_server() as http,
        view(http, webcam=webcam, stage=True, picture="rgba", settings=framing) as page,
    ):
        await wait_until(lambda: page.sees_face)
        await frames(page, 8)
        upright = lean(page)
        pose(14)
        await wait_until(lambda: abs(lean(page) - upright) > 4)
        async with view(http, "/overlay/call", picture="rgba", settings=framing) as late:
            await wait_until(
                lambda: abs(lean(late) - upright) > 4 > 4 * abs(lean(late) - lean(page))
            )
            await http.post("/stage/recentre")
            await wait_until(lambda: all(abs(lean(each) - upright) < 1 for each in (page, late)))


def test_a_cut_takes_a_new_pose_and_a_new_tracker_keeps_the_shoulders_where_they_were():
    def shrug(shift, tracker, cuts=0):
        tracked = replace(face, shoulders=np.full((2, 2), shift), cuts=cuts)
        followed = pose.update(WebcamFace(tracked, "webcam", tracker))
        assert followed.cuts == pose.neutral.cuts == 0
        return (followed.shoulders - pose.neutral.shoulders).mean()

    pose, face = NeutralPose(), TrackedFace(np.zeros((478, 3), np.float32))
    steps = [(0.1, "a"), (0.3, "a"), (0, "b"), (0.1, "b"), (0.5, "b", 1), (0.4, "b", 1), (0, "c")]
    assert [shrug(*step) for step in steps] == pytest.approx([0, 0.2, 0.2, 0.3, 0, -0.1, -0.1])
