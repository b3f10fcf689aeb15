"""Microphone to pixel: from a frame's first sample entering the page to that frame's display.

The server, the page and the browser are the real ones. The server only draws on each frame the
number of its audio block, as a barcode. `latency.js` logs when audio is captured and when each
number is displayed.
"""

import asyncio
import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import soxr
from scipy.signal import correlate

from ..engine import Avatar, Frame
from ..engine.arrays import Pixels
from ..engine.audio.pcm import Samples
from ..engine.media import FPS
from ..engine.session import MultiViewSession, View
from ..engine.weights import Weights
from ..testing.browser import chromium_page
from ..web_demo.avatar_service import AvatarService
from ..web_demo.server import serve_studio
from ..web_demo.stage.stage import SILENCE

PROBE_SCRIPT = Path(__file__).with_suffix(".js")
BARCODE_BITS, BARCODE_HEIGHT = 16, 16  # the height is in pixels
_NO_BLOCK = 2**BARCODE_BITS - 1
_WARM_UP = 2  # seconds at the start of a call that are left out
_SEARCH_WINDOW = 500  # ms before a block was sent, in which its audio is searched for
_MIN_RMS = 0.01  # a quieter block cannot be found by its waveform
_MIN_CORRELATION = 0.9


@dataclass(frozen=True, slots=True)
class Latency:
    median: float  # ms
    p95: float  # ms
    shown: float  # the fraction of frames that reached the screen
    estimate: float  # ms: the mean of what the page itself reported


def latency_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    latency = measure_latency(Avatar.load(image), weights=Weights.load(weights_folder))
    yield (
        f"Microphone to pixel in Chromium: median {latency.median:.0f} ms, "
        f"95th percentile {latency.p95:.0f} ms, {latency.shown:.1%} of frames shown"
    )


def measure_latency(
    avatar: Avatar, *, seconds: float = 20, size: int = 256, weights: Weights | None = None
) -> Latency:
    """Raises `InputError` if there is no Chromium."""
    report = asyncio.run(_run_probed_call(numbering_service(avatar, size, weights), seconds))
    captured_at, shown = capture_times(report), first_display_times(report["shown"])
    delays = [time - captured_at[index] for index, time in shown.items()]
    median, p95 = np.percentile(delays, [50, 95])
    shown_fraction = len(shown) / (max(shown) - min(shown) + 1)
    return Latency(float(median), float(p95), shown_fraction, float(np.mean(report["estimates"])))


def first_display_times(shown: list[tuple[int, float]]) -> dict[int, float]:
    """When each block's frame was first on the screen, by the block's number."""
    return {number: time for number, time in reversed(shown) if number != _NO_BLOCK}


def capture_times(report: dict[str, Any]) -> list[float]:
    """For each block that the page sent, when its first sample came in from the microphone, in ms.

    Normalised cross-correlation locates each block in the microphone's stream. A quiet block's
    position is interpolated from its neighbours'.
    """
    rate = report["capturedRate"]
    arrivals = np.array([time for time, _ in report["captured"]])
    chunks = [np.frombuffer(base64.b64decode(data), np.float32) for _, data in report["captured"]]
    starts = np.cumsum([0, *map(len, chunks)])
    captured = np.concatenate(chunks)
    offsets: dict[int, float] = {}
    for index, (time, data) in enumerate(report["sent"]):
        block = np.frombuffer(base64.b64decode(data), np.int16).astype(np.float32) / 32768
        block = soxr.resample(block, len(block) * FPS, rate)
        first, last = starts[
            np.searchsorted(arrivals, [time - _SEARCH_WINDOW, time + _SEARCH_WINDOW / 10])
        ]
        window = captured[first:last]
        if block.std() < _MIN_RMS or len(window) < len(block):
            continue
        energy = correlate(window**2, np.ones(len(block)), "valid").clip(1e-3) * (block @ block)
        match = correlate(window, block, "valid") / np.sqrt(energy)
        if match.max() > _MIN_CORRELATION:
            offsets[index] = first + match.argmax() - index * rate / FPS
    if not offsets:
        raise RuntimeError("the page sent none of the microphone's audio")
    indices = np.arange(len(report["sent"]))
    positions = indices * rate / FPS + np.interp(indices, list(offsets), list(offsets.values()))
    chunk_indices = np.searchsorted(starts, positions, side="right") - 1
    return arrivals[chunk_indices.clip(0, len(arrivals) - 1)].tolist()


async def _run_probed_call(service: AvatarService, seconds: float) -> dict[str, Any]:
    async with serve_studio(service) as url, chromium_page() as page:
        await page.add_init_script(path=PROBE_SCRIPT)
        await page.goto(url)
        await page.get_by_role("button", name="Start").click()
        await page.wait_for_selector("#stats")
        await asyncio.sleep(_WARM_UP)
        await page.evaluate(f"latencyProbe.watch({BARCODE_BITS}, {BARCODE_HEIGHT})")
        await asyncio.sleep(seconds)
        return await page.evaluate("latencyProbe.report()")


def draw_barcode(image: Pixels, number: int) -> None:
    """Draws a barcode along the top edge, which `latency.js` reads."""
    width = image.shape[1]
    bits = number >> (np.arange(width) * BARCODE_BITS // width) & 1
    bar = np.atleast_3d(image)[:BARCODE_HEIGHT]  # A GPU gives planes, of which the first is luma.
    bar[:], bar[..., 3:] = 255 * bits[:, None], 255


def numbering_service(avatar: Avatar, size: int, weights: Weights | None) -> AvatarService:
    """A service whose frames each show the number of the page's audio block, as a barcode.

    The silence with which the server fills a pause is not counted.
    """
    page_blocks = itertools.count()

    class NumberingSession(MultiViewSession):
        async def __aenter__(self) -> Self:
            self._numbers = list[int]()
            return await super().__aenter__()

        async def push(self, pcm: Samples, sample_rate: int) -> None:
            self._numbers.append(_NO_BLOCK if pcm is SILENCE else next(page_blocks))
            await super().push(pcm, sample_rate)

        async def next_frame(self, view: View) -> Frame | None:
            if frame := await super().next_frame(view):
                draw_barcode(frame.image, self._numbers[frame.index])
            return frame

    service = AvatarService(size=size, weights=weights)
    service.session_type = NumberingSession
    service.add_built_in(avatar, "benchmark", "benchmark")
    return service
