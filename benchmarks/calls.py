"""Load tests of `lipflap serve`: concurrent calls, their memory, and drift over an hour."""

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
from ..testing.clients import CallClient, server_process, webrtc_call, websocket_call
from ..testing.samples import load_speech, load_speech_int16
from ..web_demo.call import LATE_THRESHOLD
from ..web_demo.tasks import cancel_all, run_until_first
from .commands import weights_arguments
from .timing import cpu_reference_ms

_WARM_UP = 3  # seconds
_ODD_RATE = 22_051  # Hz; not a multiple of 25, so rounding errors could accumulate
_SAMPLE_COUNT = 12  # measurements during the long calls


@dataclass(frozen=True, slots=True)
class LoadResult:
    late_fraction: float  # of frames: skipped, or over 40 ms from audio to client
    median_ms: float  # from a frame's last sample leaving the client to that frame's arrival
    p99_ms: float
    cores: float  # that the server kept busy
    megabytes: list[float]  # the server's, with one call and with all


def call_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    arguments = serve_arguments(image, weights_folder)
    with threadpool_limits(1):
        yield f"CPU reference: {cpu_reference_ms():.1f} ms"
    load = asyncio.run(measure_load(arguments, calls := 12))
    one_call, all_calls = load.megabytes
    yield (
        f"{calls} WebRTC calls at 256: {load.late_fraction:.2%} of frames late, "
        f"median {load.median_ms:.1f} ms, 99th percentile {load.p99_ms:.0f} ms, "
        f"on {load.cores:.2f} cores"
    )
    yield (
        f"Memory: {one_call:.0f} MB with one call, "
        f"{(all_calls - one_call) / (calls - 1):.0f} MB a further call"
    )
    for processes in (1, 2):
        load = asyncio.run(measure_load([*arguments, "--processes", processes], calls := 15, 15))
        yield f"{calls} calls with --processes {processes}: {load.late_fraction:.1%} of frames late"
    yield from asyncio.run(_websocket_metrics(arguments))


def serve_arguments(image: Path, weights_folder: Path | None) -> list[object]:
    # The server keeps an unsure avatar off the stage, and would animate its default instead.
    if Avatar.load(image, weights=Weights.load(weights_folder)).unsure:
        raise InputError(f"{image}: its landmarks are in doubt; measure with another picture")
    return [image, *weights_arguments(weights_folder)]


async def measure_load(arguments: list[object], calls: int, seconds: float = 30) -> LoadResult:
    """Each call is a live 48 kHz microphone. The clients share this machine, and do not decode."""
    async with (
        server_process(*arguments, "--max-calls", 10 * calls) as server,
        aiohttp.ClientSession(server.url) as http,
        AsyncExitStack() as stack,
    ):
        logs, tasks, megabytes = [], [], []
        stack.push_async_callback(cancel_all, tasks)
        for number in range(calls):
            client = await stack.enter_async_context(webrtc_call(http, live=True))
            send_times, arrivals = list[float](), dict[int, float]()
            logs.append((send_times, arrivals))
            client.record_arrivals(arrivals)
            tasks.append(asyncio.create_task(client.stream_speech(send_times)))
            await asyncio.sleep(0.3 if number else _WARM_UP)
            megabytes = megabytes or [server.usage()[1]]
        await asyncio.sleep(_WARM_UP)
        start, (cpu_before, _) = time.monotonic(), server.usage()
        await asyncio.sleep(seconds)
        end, (cpu_after, memory) = time.monotonic(), server.usage()
        await asyncio.sleep(0.5)
        await cancel_all(tasks)
    delays = np.concatenate([frame_delays(sent, arrivals, start, end) for sent, arrivals in logs])
    median, p99 = np.percentile(delays.clip(max=1), [50, 99]) * 1000
    cores = (cpu_after - cpu_before) / (end - start)
    return LoadResult(
        float(np.mean(delays > LATE_THRESHOLD)), median, p99, cores, [*megabytes, memory]
    )


def frame_delays(
    sent: list[float], arrivals: dict[int, float], start: float, end: float
) -> np.ndarray:
    """Per block sent in that time, the seconds until its frame arrived; infinite if lost.

    The server idles before the first block, so blocks are matched to frames by the least shift
    that has no frame arrive before its audio was sent.
    """
    frames = {index: at for index, at in arrivals.items() if start <= at <= end}
    shift = max(index - int(np.searchsorted(sent, at)) + 1 for index, at in frames.items())
    blocks = range(*np.searchsorted(sent, [start, end]))
    return np.array([arrivals.get(block + shift, np.inf) - sent[block] for block in blocks])


async def _websocket_metrics(arguments: list[object]) -> list[str]:
    lines = []
    async with server_process(*arguments) as server, aiohttp.ClientSession(server.url) as http:
        image_id = (await (await http.get("/stage")).json())["avatar"]
        for name, avatar in (("picture", image_id), ("drawing", characters.NAMES[0])):
            for image_format in ("jpeg", "rgba"):
                times = [
                    await _websocket_frame_ms(http, avatar, size, image_format)
                    for size in (256, 512, 1024)
                ]
                shown = ", ".join(f"{time:.1f}" for time in times)
                lines.append(
                    f"WebSocket, {name} as {image_format} at 256, 512, 1024: {shown} ms a frame"
                )
    return lines


async def _websocket_frame_ms(
    http: aiohttp.ClientSession, avatar: str, size: int, image_format: str
) -> float:
    """Median ms from a frame's due time to its sending, while the avatar speaks."""
    async with websocket_call(
        http, avatar=avatar, settings={"size": size}, picture=image_format
    ) as client:
        await client.send_audio(load_speech(16_000)[: 75 * 16_000 // FPS], 16_000)
        return float(np.median([(await client.wait_for("stats"))["delayMs"] for _ in range(3)]))


def long_call_metrics(
    image: Path, weights_folder: Path | None, minutes: float = 60
) -> Iterator[str]:
    """Two calls for an hour: a microphone's over WebRTC, and an agent's over a WebSocket."""
    yield from asyncio.run(
        _measure_long_calls(serve_arguments(image, weights_folder), 60 * minutes / _SAMPLE_COUNT)
    )


async def _measure_long_calls(arguments: list[object], interval: float) -> list[str]:
    sent, arrivals, drifts = list[float](), dict[int, float](), list[float]()
    megabytes, delays = [], []

    async def sample() -> None:
        for _ in range(_SAMPLE_COUNT):
            await asyncio.sleep(interval)
            now = time.monotonic()
            megabytes.append(server.usage()[1])
            delays.append(1000 * np.median(frame_delays(sent, arrivals, now - 20, now - 1)))

    async with (
        server_process(*arguments) as server,
        aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout()) as http,
        webrtc_call(http, live=True) as microphone,
        websocket_call(http) as agent,
    ):
        microphone.record_arrivals(arrivals)
        await run_until_first(
            sample(), microphone.stream_speech(sent), _speak_and_check_sync(agent, drifts)
        )
    return [
        f"Every {interval / 60:.0f} minutes, MB: {', '.join(f'{each:.0f}' for each in megabytes)}",
        f"WebRTC, ms from audio to its frame: {', '.join(f'{each:.0f}' for each in delays)}",
        f"WebSocket, the largest A/V drift in {len(drifts)} frames: {1000 * max(drifts):.3f} ms",
    ]


async def _speak_and_check_sync(agent: CallClient, drifts: list[float]) -> None:
    """Sends one endless utterance, checks the returned audio, and records each frame's drift."""
    voice = load_speech_int16(_ODD_RATE)
    sent = received = 0
    first = None  # the index at which the utterance began
    while True:
        if sent - received < len(voice):
            await agent.send_audio(voice, _ODD_RATE)
            sent += len(voice)
        frame = (await agent.receive_until("frame"))[-1]
        if spoken := frame.fields["spoken"]:
            audio = np.frombuffer(frame.payload[: frame.fields["audioBytes"]], np.int16)[-spoken:]
            if not np.array_equal(
                audio, voice.take(range(received, received + spoken), mode="wrap")
            ):
                raise RuntimeError("the returned audio differs from the audio that was sent")
            received, end = received + spoken, frame.fields["index"] + 1
            first = end - round(spoken * FPS / _ODD_RATE) if first is None else first
            drifts.append(abs((end - first) / FPS - received / _ODD_RATE))
