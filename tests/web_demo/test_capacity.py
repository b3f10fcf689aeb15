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

from lipflap.engine import InputError, Session
from lipflap.testing.clients import webrtc_call, websocket_call
from lipflap.web_demo.capacity import Capacity, Slot
from lipflap.web_demo.transport import webrtc
from lipflap.web_demo.workers import pool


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


def test_a_machine_that_is_falling_behind_takes_no_more_than_half_of_its_guess():
    capacity = Capacity()
    capacity.reserve({Slot(): capacity.limit / 2})
    capacity.report(frames=1000, late=5)
    assert capacity.health()["free"] == capacity.limit // 2
    capacity.report(frames=1000, late=195)
    assert (capacity.health()["status"], capacity.health()["lateShare"]) == ("full", 0.1)
    with pytest.raises(InputError, match="full"):
        capacity.reserve({Slot(): 1})
    capacity.reserve({Slot(reserved=True): 100})


async def test_a_worker_carries_the_stage_and_its_death_ends_only_its_own_calls(
    start_server, wait_for_call_count, wait_until, monkeypatch
):
    monkeypatch.setattr(pool, "CALLS_PER_CORE", 1)
    monkeypatch.setattr(pool, "_BUSY", 1)
    monkeypatch.setattr(pool, "RETIREMENT", 0.5)
    async with start_server(processes=2) as http:
        async with websocket_call(http) as here, webrtc_call(http, stage=True) as there:
            (worker,) = multiprocessing.active_children()
            await there.video.track.recv()
            await there.send_json("settings", avatar="nobody")
            assert (await there.wait_for("error"))["code"] == "not_found"
            await http.patch("/stage", json={"avatar": "mio", "settings": {"size": 96}})
            assert (await there.wait_for("settings"))["avatar"] == "mio"
            while (await there.video.track.recv()).width != 96:
                pass
            worker.kill()
            await wait_for_call_count(http, 1)
            await here.send_json("ping")
            await here.receive_until("pong")
        await wait_for_call_count(http, 0)
        async with websocket_call(http):
            await wait_until(multiprocessing.active_children)
        await wait_until(lambda: not multiprocessing.active_children())


async def test_200_calls_leave_nothing_behind(
    start_server, service, wait_for_call_count, wait_until, monkeypatch
):
    sessions = weakref.WeakSet()

    class Noted(Session):
        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **settings)
            sessions.add(self)

    async def visit(number):
        if number % 4 == 0:
            async with webrtc_call(http, connects=number % 20 > 0, stage=number % 8 == 0) as page:
                if number % 20:
                    await page.video.track.recv()
        elif number % 4 == 1:  # It vanishes while its session is being made.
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

    def census():
        gc.collect()
        pooled = ("asyncio_", "lipflap-render")  # each pool has a bound
        threads = [each for each in threading.enumerate() if not each.name.startswith(pooled)]
        sockets = len(psutil.Process().net_connections("all"))
        return np.array([len(sessions), len(asyncio.all_tasks()), len(threads), sockets])

    service.session_type = Noted
    monkeypatch.setattr(webrtc, "CONNECT_TIMEOUT", 4)
    async with start_server(max_calls=200) as http:
        http.headers["Connection"] = "close"
        before = census()
        for first in range(0, 200, 5):
            await asyncio.gather(*map(visit, range(first, first + 5)))
            if first == 50:
                gc.collect()
                warm = psutil.Process().memory_info().rss
        await wait_for_call_count(http, 0)
        await wait_until(lambda: (census() <= before).all())
        assert psutil.Process().memory_info().rss - warm < 60e6  # 150 sessions would be far more
