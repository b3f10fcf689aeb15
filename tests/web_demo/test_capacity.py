import asyncio
import gc
import multiprocessing
import threading
import weakref

import aiohttp
import numpy as np
import psutil
import pytest
from aiohttp import web

from lipflap.engine import InputError
from lipflap.engine.outputs.image import encode_image
from lipflap.engine.session import MultiViewSession
from lipflap.testing.clients import webrtc_call, websocket_call
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.capacity import Capacity, Slot
from lipflap.web_demo.protocol import pack_message
from lipflap.web_demo.server import run_server
from lipflap.web_demo.transport import webrtc, websocket
from lipflap.web_demo.transport.ice import IceSettings
from lipflap.web_demo.workers import pool


@pytest.fixture(autouse=True)
def no_timeouts(monkeypatch):
    """A slow machine must not end a call that is still connecting, or that a test leaves unread."""
    monkeypatch.setattr(websocket, "HEARTBEAT", None)
    monkeypatch.setattr(webrtc, "CONNECT_TIMEOUT", None)


class FakeClock:
    now, reads = 0.0, 0

    def __call__(self):
        self.reads += 1
        return self.now


async def health(http):
    reply = await http.get("/health")
    return reply.status, await reply.json()


async def test_past_capacity_calls_and_larger_sizes_are_refused_and_the_others_go_on(
    start_server, wait_for_call_count
):
    async with start_server(max_calls=2) as http, websocket_call(http) as first:
        async with websocket_call(http, settings={"size": 512}) as large:
            assert (large.started["code"], large.started["fatal"]) == ("full", True)
        await wait_for_call_count(http, 1)
        assert (await health(http))[1]["free"] == 1
        async with websocket_call(http):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
                await http.ws_connect("/calls")
            status, report = await health(http)
            assert (status, report["status"], report["calls"], report["free"]) == (
                503,
                "full",
                2,
                0,
            )
            await first.send_json("settings", settings={"size": 512})
            assert (await first.wait_for("error"))["code"] == "full"
            assert (await first.wait_for("frame"))["width"] == 64
            await first.send_json("camera")
            assert "no room to follow a webcam" in (await first.wait_for("error"))["message"]
        await wait_for_call_count(http, 1)
        assert (await health(http))[0] == 200


async def test_a_client_that_leaves_before_its_upgrade_holds_no_room_and_logs_no_error(
    start_server, wait_for_call_count, monkeypatch
):
    prepare, left = web.WebSocketResponse.prepare, asyncio.Event()

    async def late(response, request):  # as on a server that was paused
        request.transport.abort()
        left.set()
        return await prepare(response, request)

    monkeypatch.setattr(web.WebSocketResponse, "prepare", late)
    async with start_server() as http:
        with pytest.raises(aiohttp.ClientError):
            await http.ws_connect("/overlay/call")
        assert left.is_set()
        await wait_for_call_count(http, 0)


def test_a_server_whose_frames_are_late_takes_half_of_its_estimate_until_they_are_forgotten():
    clock = FakeClock()
    capacity = Capacity(clock=clock)
    capacity.reserve({Slot(): capacity.limit / 2})
    capacity.report_frames(frames=1000, late=5)
    assert capacity.health()["free"] == capacity.limit // 2
    capacity.report_frames(frames=1000, late=195)
    clock.now += 9.9
    assert (capacity.health()["status"], capacity.health()["lateShare"]) == ("full", 0.1)
    with pytest.raises(InputError, match="full"):
        capacity.reserve({Slot(): 1})
    capacity.reserve({(guaranteed := Slot(guaranteed=True)): 100})
    capacity.release(guaranteed)
    clock.now += 0.2
    assert (capacity.health()["status"], capacity.health()["lateShare"]) == ("ok", 0)


async def test_stages_stay_in_the_main_process_and_fill_only_its_share(
    start_server, wait_for_call_count, monkeypatch
):
    monkeypatch.setattr("lipflap.web_demo.capacity._CALLS_PER_PROCESS", 1)
    monkeypatch.setattr(pool, "CALLS_PER_CORE", 2)
    monkeypatch.setattr(pool, "_SPAWN_LOAD", 2)
    async with start_server(max_calls=4, processes=2) as http, websocket_call(http, stage=True):
        async with websocket_call(http, "/overlay/call", settings={"size": 32}) as overlay:
            (worker,) = multiprocessing.active_children()
            async with websocket_call(http, stage=True) as third:
                assert (third.started["code"], third.started["fatal"]) == ("full", True)
            async with websocket_call(http) as independent:
                await independent.wait_for("frame")
                worker.kill()
                assert (await independent.wait_for("error"))["code"] == "internal"
            await overlay.send_json("ping")
            await overlay.receive_until("pong")
        await wait_for_call_count(http, 1)
        async with websocket_call(http, stage=True) as second:
            assert second.started["type"] == "started"


async def test_a_call_in_a_worker_changes_its_avatar_is_refused_room_and_hears_of_a_drain(
    service, footage, monkeypatch
):
    monkeypatch.setattr(pool, "CALLS_PER_CORE", 1)
    monkeypatch.setattr(pool, "_SPAWN_LOAD", 1)
    config = ServerConfig(ice=IceSettings(addresses=("127.0.0.1",)), max_calls=4, processes=2)
    async with (
        run_server(service, "127.0.0.1", 0, config) as server,
        aiohttp.ClientSession(server.url) as http,
        websocket_call(http, picture="none"),
        webrtc_call(http) as remote,
    ):
        assert len(server.app_state.capacity.main_slots) == 1
        await remote.send_json("settings", avatar="nobody")
        assert (await remote.wait_for("error"))["code"] == "not_found"
        await remote.send_json("settings", settings={"size": 1024})
        assert (await remote.wait_for("error"))["code"] == "full"
        await remote.send_json("settings", avatar="mio", settings={"size": 96})
        assert (await remote.wait_for("settings"))["avatar"] == "mio"
        while (await remote.video.track.recv()).width != 96:
            pass
        await remote.send(pack_message({"type": "camera"}, encode_image(footage[0], "JPEG")))
        await remote.wait_for("face")
        assert (await health(http))[1]["free"] == 0
        await server.call_router.drain(0)
        assert (await remote.wait_for("draining"))["seconds"] == 0


async def test_a_worker_is_kept_for_two_idle_minutes_and_then_stopped(
    start_server, wait_for_call_count, wait_until, monkeypatch
):
    async def supervisor_polls_after(seconds):
        clock.now += seconds
        reads = clock.reads
        await wait_until(lambda: clock.reads > reads + 1 or not worker.is_running())

    clock, pools = FakeClock(), []
    monkeypatch.setattr(pool, "_SPAWN_LOAD", 1)
    monkeypatch.setattr(
        "lipflap.web_demo.routes.calls.WorkerPool",
        lambda *arguments: pools.append(pool.WorkerPool(*arguments, clock)) or pools[0],
    )
    async with start_server(processes=2) as http:
        async with websocket_call(http):
            (worker,) = pools[0]._workers
            await supervisor_polls_after(1000)
        await wait_for_call_count(http, 0)
        await supervisor_polls_after(119)
        assert worker.is_running()
        await supervisor_polls_after(2)
        assert not worker.is_running()
        await wait_until(lambda: not multiprocessing.active_children())


async def test_200_calls_leave_nothing_behind(
    start_server, service, wait_for_call_count, wait_until
):
    sessions = weakref.WeakSet()

    class TrackedSession(MultiViewSession):
        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **settings)
            sessions.add(self)

    async def visit(number):
        if number % 4 == 0:
            async with webrtc_call(http, connects=number % 20 > 0, stage=number % 8 == 0) as page:
                if number % 20:
                    await page.video.track.recv()
                else:
                    (await http.delete(f"/calls/{page.started['id']}")).release()
        elif number % 4 == 1:  # The client vanishes while its session is starting.
            socket = await http.ws_connect("/calls")
            await socket.send_json({"type": "start", "version": 1})
            socket._writer.transport.abort()
            await socket.close()
        else:
            async with websocket_call(http, stage=number % 3 == 0) as agent:
                await agent.send_audio(np.ones(48000, np.int16), 48000)
                await agent.send_json("settings", settings={"mirror": True})
                await agent.receive_until("frame")
                if number % 4 == 2:
                    agent.socket._writer.transport.abort()

    def count_resources():
        gc.collect()
        pooled = ("asyncio_", "lipflap-render")  # each pool has a bound
        threads = [each for each in threading.enumerate() if not each.name.startswith(pooled)]
        sockets = len(psutil.Process().net_connections("all"))
        return np.array([len(sessions), len(asyncio.all_tasks()), len(threads), sockets])

    service.session_type = TrackedSession
    async with start_server(max_calls=200) as http:
        http.headers["Connection"] = "close"
        before = count_resources()
        for first in range(0, 200, 5):
            await asyncio.gather(*map(visit, range(first, first + 5)))
            if first == 50:
                gc.collect()
                warm = psutil.Process().memory_info().rss
        await wait_for_call_count(http, 0)
        await wait_until(lambda: (count_resources() <= before).all())
        assert psutil.Process().memory_info().rss - warm < 60e6  # 150 sessions would be far more
