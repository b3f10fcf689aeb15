"""What `lipflap serve` carries: WebRTC calls at once, their memory, and WebSocket frames."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import numpy as np
from threadpoolctl import threadpool_limits

from ..engine import Avatar, InputError, characters
from ..engine.media import FPS
from ..engine.weights import Weights
from ..testing.clients import peer_call, server_process, socket_call
from ..testing.samples import load_speech
from ..web_demo.call import LATE
from ..web_demo.tasks import cancel_all
from .timing import cpu_reference_ms

_SETTLE = 3  # seconds


@dataclass(frozen=True, slots=True)
class Load:
    late: float  # the share of frames that were skipped, or took over 40 ms from sound to client
    median: float  # ms from a frame's last sound leaving the client to its picture arriving
    p99: float
    cores: float  # that the server kept busy
    megabytes: list[float]  # the server's, with one call and with all


def call_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    arguments = serve_arguments(picture, folder)
    with threadpool_limits(1):
        yield f"Yardstick: {cpu_reference_ms():.1f} ms"
    load = asyncio.run(measure_load(arguments, calls := 12))
    one, many = load.megabytes
    yield (
        f"{calls} WebRTC calls at 256: {load.late:.2%} of frames late, "
        f"median {load.median:.1f} ms, 99th percentile {load.p99:.0f} ms, on {load.cores:.2f} cores"
    )
    yield f"Memory: {one:.0f} MB with one call, {(many - one) / (calls - 1):.0f} MB a further call"
    for processes in (1, 2):
        load = asyncio.run(measure_load([*arguments, "--processes", processes], calls := 15, 15))
        yield f"{calls} calls with --processes {processes}: {load.late:.1%} of frames late"
    yield from asyncio.run(_socket_figures(arguments))


def serve_arguments(picture: Path, folder: Path | None) -> list[object]:
    if Avatar.load(picture, weights=Weights.load(folder)).unsure:  # The server would show another.
        raise InputError(f"{picture}: its landmarks are in doubt; measure with another picture")
    return [picture, *(["--weights", folder] if folder else [])]


async def measure_load(arguments: list[object], calls: int, seconds: float = 30) -> Load:
    """Each call is a live 48 kHz microphone. The clients share this machine, and do not decode."""
    async with (
        server_process(*arguments, "--max-calls", 10 * calls) as server,
        aiohttp.ClientSession(server.url) as http,
        AsyncExitStack() as stack,
    ):
        logs, tasks, megabytes = [], [], []
        stack.push_async_callback(cancel_all, tasks)
        for number in range(calls):
            caller = await stack.enter_async_context(peer_call(http, live=True))
            logs.append(log := ([], {}))
            caller.note_frames(log[1])
            tasks.append(asyncio.create_task(caller.talk(log[0])))
            await asyncio.sleep(0.3 if number else _SETTLE)
            megabytes = megabytes or [server.usage()[1]]
        await asyncio.sleep(_SETTLE)
        began, (busy, _) = time.monotonic(), server.usage()
        await asyncio.sleep(seconds)
        ended, (busy_after, memory) = time.monotonic(), server.usage()
        await asyncio.sleep(0.5)
        await cancel_all(tasks)
    delays = np.concatenate([frame_delays(sent, came, began, ended) for sent, came in logs])
    median, p99 = np.percentile(delays.clip(max=1), [50, 99]) * 1000
    cores = (busy_after - busy) / (ended - began)
    return Load(float(np.mean(delays > LATE)), median, p99, cores, [*megabytes, memory])


def frame_delays(
    sent: list[float], arrivals: dict[int, float], began: float, ended: float
) -> np.ndarray:
    """For each block sent in that time, the seconds until its frame came; infinite if none did.

    The server idles before the first block, so blocks are matched to frames by the least shift
    that has no frame arrive before its sound was sent.
    """
    frames = {index: at for index, at in arrivals.items() if began <= at <= ended}
    shift = max(index - int(np.searchsorted(sent, at)) + 1 for index, at in frames.items())
    blocks = range(*np.searchsorted(sent, [began, ended]))
    return np.array([arrivals.get(block + shift, np.inf) - sent[block] for block in blocks])


async def _socket_figures(arguments: list[object]) -> list[str]:
    lines = []
    async with server_process(*arguments) as server, aiohttp.ClientSession(server.url) as http:
        picture = (await (await http.get("/stage")).json())["avatar"]
        for name, avatar in (("picture", picture), ("drawing", characters.NAMES[0])):
            for form in ("jpeg", "rgba"):
                times = [await _frame_time(http, avatar, size, form) for size in (256, 512, 1024)]
                shown = ", ".join(f"{time:.1f}" for time in times)
                lines.append(f"WebSocket, {name} as {form} at 256, 512, 1024: {shown} ms a frame")
    return lines


async def _frame_time(http: aiohttp.ClientSession, avatar: str, size: int, form: str) -> float:
    """The median, in ms, from a frame's being due to its leaving, while the avatar speaks."""
    async with socket_call(http, avatar=avatar, settings={"size": size}, picture=form) as caller:
        await caller.say(load_speech(16_000)[: 75 * 16_000 // FPS], 16_000)
        return float(np.median([(await caller.next("stats"))["delayMs"] for _ in range(3)]))
