"""A client's webcam: face tracking and the neutral pose."""

import asyncio
import io
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from ...engine import InputError
from ...engine.arrays import Pixels
from ...engine.camera import LiveWatcher
from ...engine.face.capture import TrackedFace
from ...engine.media import FPS
from ..transport.base import TokenBucket
from .session import Neutral, Sight, Tracked

# MERGED:
# A webcam's neutral pose: the sighting from which every view measures the head's motion.


class NeutralPose:
    """The first face of one webcam, until a cut or `recentre`. The pose outlasts a call."""

    def __init__(self) -> None:
        self._neutral: Neutral | None = None
        self._tracker, self._last = "", None

    def recentre(self) -> None:
        self._neutral = None

    def sight(self, tracked: Tracked) -> Sight:
        if tracked.sighting is None:
            return Sight(None, self._neutral)
        # Cuts are handled here: each session would otherwise take a neutral pose of its own.
        sighting, last = replace(tracked.sighting, cuts=0), self._last
        if self._neutral and last and tracked.tracker != self._tracker:
            self._neutral = _new(_rebased(self._neutral.sighting, last, sighting))
        elif not self._neutral or not last or tracked.sighting.cuts != last.cuts:
            self._neutral = _new(sighting)
        self._tracker, self._last = tracked.tracker, tracked.sighting
        return Sight(sighting, self._neutral)


def _new(sighting: TrackedFace) -> Neutral:
    return Neutral(secrets.token_hex(8), sighting)


def _rebased(neutral: TrackedFace, last: TrackedFace, first: TrackedFace) -> TrackedFace:
    """`neutral` for a new tracker, which counts the shoulders' shifts from its `first` picture."""
    if neutral.shoulders is None or last.shoulders is None or first.shoulders is None:
        return replace(neutral, shoulders=first.shoulders)
    return replace(neutral, shoulders=neutral.shoulders - last.shoulders + first.shoulders)


# MERGED:
# A client's webcam: small JPEGs are decoded and tracked, the newest first.


_MAX_SIDE = 1280
_MAX_RATE = 1.3 * FPS  # pictures a second


class CameraFeed:
    def __init__(self, tell: Callable[[Tracked], None]) -> None:
        self._tell = tell
        self._newest: asyncio.Queue[tuple[bytes, str]] = asyncio.Queue(1)
        self._own_source = secrets.token_hex(8)

    def receive(self, jpeg: bytes, source: str | None) -> None:
        """`source` names the webcam. With none, the webcam is this call's alone."""
        if self._newest.full():
            self._newest.get_nowait()
        self._newest.put_nowait((jpeg, source or self._own_source))

    async def run(self, complain: Callable[[InputError], Awaitable[None]]) -> None:
        allowance, watcher, watched = TokenBucket(_MAX_RATE, 3), None, None
        try:
            while True:
                await allowance.consume(1)
                jpeg, source = await self._newest.get()
                try:
                    image = await asyncio.to_thread(_decoded, jpeg)
                except InputError as error:
                    await complain(error)
                    continue
                if watcher and source != watched:
                    watcher.close()
                    watcher = None
                    await allowance.consume(_MAX_RATE)  # A tracker is costly to start.
                watcher, watched = watcher or self._watcher(source), source
                watcher.offer(image)
        finally:
            if watcher:
                watcher.close()

    def _watcher(self, source: str) -> LiveWatcher:
        def tell(sighting: TrackedFace | None) -> None:  # on the tracker's thread
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._tell, Tracked(sighting, source, tracker))

        loop, tracker = asyncio.get_running_loop(), secrets.token_hex(8)
        return LiveWatcher(tell)


def _decoded(jpeg: bytes) -> Pixels:
    try:
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
        if max(image.size) <= _MAX_SIDE:
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError):
        pass
    raise InputError(f"a camera's picture must be a JPEG of {_MAX_SIDE} pixels at most")
