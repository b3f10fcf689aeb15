"""An hour of two calls, a microphone's over WebRTC and an agent's over a WebSocket."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import numpy as np

from ..engine.media import FPS
from ..testing.clients import Caller, peer_call, server_process, socket_call
from ..testing.samples import load_speech
from ..web_demo.tasks import run_until_first
from .calls import frame_delays, serve_arguments

_RATE = 22_051  # which 25 does not divide, so that rounding could add up
_WINDOWS = 12


def long_call_figures(picture: Path, folder: Path | None, minutes: float = 60) -> Iterator[str]:
    yield from asyncio.run(_measure(serve_arguments(picture, folder), 60 * minutes / _WINDOWS))


async def _measure(arguments: list[object], window: float) -> list[str]:
    sent, arrivals, drifts = list[float](), dict[int, float](), list[float]()
    megabytes, delays = [], []

    async def watch() -> None:
        for _ in range(_WINDOWS):
            await asyncio.sleep(window)
            now = time.monotonic()
            megabytes.append(server.usage()[1])
            delays.append(1000 * np.median(frame_delays(sent, arrivals, now - 20, now - 1)))

    async with (
        server_process(*arguments) as server,
        aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout()) as http,
        peer_call(http, live=True) as microphone,
        socket_call(http) as agent,
    ):
        microphone.note_frames(arrivals)
        await run_until_first(watch(), microphone.talk(sent), _speak(agent, drifts))
    return [
        f"Every {window / 60:.0f} minutes, MB: {', '.join(f'{each:.0f}' for each in megabytes)}",
        f"WebRTC, ms from sound to its picture: {', '.join(f'{each:.0f}' for each in delays)}",
        f"WebSocket, the most that picture and sound were apart in {len(drifts)} frames: "
        f"{1000 * max(drifts):.3f} ms",
    ]


async def _speak(agent: Caller, drifts: list[float]) -> None:
    """One endless utterance. Its sound must come back unchanged, and end with each picture."""
    voice = (load_speech(_RATE) * 32767).astype(np.int16)
    given = heard = 0
    first = None  # the index at which the utterance began
    while True:
        if given - heard < len(voice):
            await agent.say(voice, _RATE)
            given += len(voice)
        frame = (await agent.until("frame"))[-1]
        if spoken := frame.fields["spoken"]:
            sound = np.frombuffer(frame.payload[: frame.fields["audioBytes"]], np.int16)[-spoken:]
            if not np.array_equal(sound, voice.take(range(heard, heard + spoken), mode="wrap")):
                raise RuntimeError("the sound that came back is not the sound that was sent")
            heard, end = heard + spoken, frame.fields["index"] + 1
            first = end - round(spoken * FPS / _RATE) if first is None else first
            drifts.append(abs((end - first) / FPS - heard / _RATE))
