import asyncio
import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from lipflap.cli import serve
from lipflap.engine import InputError, Session
from lipflap.engine.devices import microphone, virtual_camera
from lipflap.engine.devices.capture import DeviceInfo
from lipflap.engine.outputs.image import encode_image
from lipflap.engine.pipeline import Pipeline
from lipflap.testing.clients import websocket_call
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.protocol import pack_message
from lipflap.web_demo.server import run_server
from lipflap.web_demo.stage import session
from lipflap.web_demo.transport import base

SMALL = {"size": 96}
HUM = np.full(640, 1234, np.int16)


class HummingMicrophone:
    def __init__(self, device):
        if device != "USB":
            raise InputError("there is no such microphone")

    async def __aiter__(self):
        while True:
            yield await asyncio.sleep(0.04, HUM), 16000

    def close(self):
        pass


@pytest.fixture
def heard(service):
    """The sizes of the sessions that have played `HUM`, and of those that have followed a face."""
    hummed, followed = set(), set()

    class Noting(Session):
        async def __anext__(self):
            frame = await super().__anext__()
            for noted, happened in ((hummed, HUM[0] in frame.audio), (followed, self.sees_face)):
                noted.update([self.settings.size] * happened)
            return frame

    service.session_type = Noting
    return hummed, followed


async def patch(http, **fields):
    return await (await http.patch("/stage", json=fields)).json()


async def test_the_stage_survives_a_restart_and_a_bad_change_changes_nothing(start_server, service):
    service.overrides = {}
    async with start_server() as http:
        await patch(http, page={"theme": "dark"})
        async with websocket_call(http, stage=True) as page:
            await page.send_json("settings", settings={"zoom": 2, "mute": True})
            await page.receive_until("settings")
        for bad in ({"settings": {"zoom": 99}}, {"camera": {"on": 1}}, {"page": {"x": "x" * 5000}}):
            body = {"page": {}, "settings": {"zoom": 3}, **bad}
            assert (await http.patch("/stage", json=body)).status == 400
        before = await (await http.get("/stage")).json()
    async with start_server() as http:
        assert await (await http.get("/stage")).json() == before
    assert (before["page"], before["settings"]["zoom"]) == ({"theme": "dark"}, 2)


@pytest.mark.parametrize("text", ["{", '{"version": 2}', '{"version": 1, "settings": {"zoom": 0}}'])
async def test_a_stage_file_that_cannot_be_read_is_named_and_left_alone(
    start_server, tmp_path, text
):
    (path := tmp_path / "user-owner" / "stage.json").parent.mkdir()
    path.write_text(text)
    with pytest.raises(InputError, match=r"stage\.json"):
        async with start_server():
            pass
    assert path.read_text() == text


async def test_a_stream_deck_toggles_mute_and_expressions_and_the_page_is_told(start_server):
    async def press(path):
        settings = (await (await http.post(f"/stage/{path}")).json())["settings"]
        return settings[path.split("/")[0]]

    async with start_server() as http, websocket_call(http, stage=True) as page:
        presses = ["mute", "mute/on", "mute", "mute/off"]
        assert [await press(path) for path in presses] == [True, True, False, False]
        presses = ["smile", "smile", "wink/on", "smile/off", "sad"]
        faces = [await press(f"expression/{path}") for path in presses]
        assert faces == ["smile", "neutral", "wink", "wink", "sad"]
        assert (await http.post("/stage/expression/smug")).status == 400
        while (await page.wait_for("stage"))["settings"]["expression"] != "sad":
            pass


async def test_the_overlay_shows_the_stages_avatar_whole_with_alpha_and_tells_its_delay(
    start_server,
):
    async def acknowledge():
        while True:
            await overlay.send_json("shown", index=(await overlay.wait_for("frame"))["index"])

    async with (
        start_server() as http,
        websocket_call(http, "/overlay/call", picture="rgba", window=3, settings=SMALL) as overlay,
        websocket_call(http, stage=True) as page,
    ):
        first = (await overlay.receive_until("frame"))[-1]
        alpha = np.frombuffer(first.payload, np.uint8).reshape(96, 96, 4)[..., 3]
        assert alpha.min() == 0 and alpha.max() == 255
        await patch(http, avatar="mio", settings={"zoom": 2, "background": "#00ff00", "mouth": 2})
        told = await overlay.wait_for("settings")
        await overlay.send_json("shown", index=10**6)
        showing = asyncio.create_task(acknowledge())
        while not (delay := (await page.wait_for("stats"))["overlayDelayMs"]):
            pass
        showing.cancel()
    assert delay > 80
    wanted = {"framing": "picture", "zoom": 1, "background": "transparent", "mouth": 2}
    assert told["avatar"] == "mio" and told["settings"].items() >= wanted.items()


async def test_the_pages_voice_and_face_move_the_overlay_and_no_other_call(
    start_server, heard, footage
):
    hummed, followed = heard
    async with (
        start_server() as http,
        websocket_call(http, live=True, settings={"size": 32}),
        websocket_call(http, "/overlay/call", settings=SMALL),
        websocket_call(http, stage=True) as page,
    ):
        while len(hummed) < 2 or len(followed) < 2:
            await page.send_audio(HUM, 16000)
            await page.send(pack_message({"type": "camera"}, encode_image(footage[0], "JPEG")))
            await page.receive_until("frame")
    assert hummed == followed == {64, 96}


async def test_the_servers_microphone_moves_the_overlay_and_the_camera_with_no_page(
    start_server, heard, wait_until, monkeypatch, tmp_path
):
    pictures, closed = [], []

    class Microphone(HummingMicrophone):
        def close(self):
            closed.append("microphone")

    class Driver:
        device = "test"

        def __init__(self, *_, **__):
            self.send, self.close = pictures.append, lambda: closed.append("camera")

    monkeypatch.setattr(microphone, "Microphone", Microphone)
    monkeypatch.setattr(virtual_camera.pyvirtualcam, "Camera", Driver)
    async with start_server() as http, websocket_call(http, "/overlay/call", settings=SMALL):
        state = await patch(http, microphone={"on": True})
        assert state["microphone"] == {
            "on": False,
            "device": None,
            "problem": "there is no such microphone",
        }
        state = await patch(http, microphone={"on": True, "device": "USB"}, camera={"on": True})
        assert state["microphone"]["on"] and state["camera"]["on"]
        await wait_until(lambda: heard[0] == {96, 1280} and pictures)
    assert pictures[0].shape == (720, 1280, 3)
    assert sorted(closed) == ["camera", "microphone"]
    async with start_server() as http:
        state = await (await http.get("/stage")).json()
    assert state["microphone"] == {"on": False, "device": "USB", "problem": None}
    assert state["camera"]["on"]
    assert json.loads((tmp_path / "user-owner" / "stage.json").read_text())["version"] == 1


async def test_the_command_keeps_a_microphone_by_its_name_and_keeps_no_mistake(
    service, monkeypatch
):
    monkeypatch.setattr(microphone, "microphones", lambda: [DeviceInfo(3, "USB")])
    monkeypatch.setattr(microphone, "Microphone", HummingMicrophone)
    async with run_server(service, "127.0.0.1", 0, ServerConfig()) as server:
        await serve._start_microphone(server, "3")
        with pytest.raises(InputError, match="no microphone is called 'UBS'"):
            await serve._start_microphone(server, "UBS")
        assert server.app_state.user_named("owner").stage.microphone.device == "USB"


async def test_a_slow_change_holds_back_neither_mute_nor_the_change_after_it(
    start_server, monkeypatch
):
    began, may_end, clock, stage = threading.Event(), threading.Event(), [0.0], Pipeline.stage

    def slow(self, *wanted):
        if not began.is_set():
            began.set()
            may_end.wait()
            clock[0] += 3600  # A fourfold wait would outlast the test.
        stage(self, *wanted)

    monkeypatch.setattr(Pipeline, "stage", slow)
    for module in (session, base):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + clock[0])
        )
    async with start_server() as http, websocket_call(http) as agent:
        try:
            await agent.send_json("settings", settings={"zoom": 2})
            await asyncio.to_thread(began.wait)
            await agent.send_json("settings", settings={"mute": True})
            while True:
                await agent.send_audio(HUM, 16000)
                await agent.send_json("end")
                frames = [
                    each for each in await agent.receive_until("played") if each.type == "frame"
                ]
                if not any(any(each.payload[: each.fields["audioBytes"]]) for each in frames):
                    break
        finally:
            may_end.set()
        await agent.send_json("settings", settings={"zoom": 3})
        while (await agent.wait_for("settings"))["settings"]["zoom"] != 3:
            pass


async def test_what_the_weights_cannot_do_is_refused_and_changes_nothing(
    start_server, footage, monkeypatch
):
    def refuse(_, wish):
        raise InputError(f"these weights cannot be used with {wish}")

    for module in ("session", "drivers.font"):
        monkeypatch.setattr(f"lipflap.engine.{module}.require_named_points", refuse)
    async with start_server() as http, websocket_call(http, stage=True) as page:
        assert (await http.post("/stage/expression/smile")).status == 400
        await page.send_json("settings", settings={"blinks": 0})
        assert "blinks=0" in (await page.wait_for("error"))["message"]
        assert (await patch(http, settings={"zoom": 2}))["settings"]["blinks"] == 1
        assert (await page.wait_for("settings"))["settings"]["zoom"] == 2
        await page.send(pack_message({"type": "camera"}, encode_image(footage[0], "JPEG")))
        assert "a face to follow" in (await page.wait_for("error"))["message"]
