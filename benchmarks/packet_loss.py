"""The studio's call in Chromium, on a network that loses packets and then stalls.

The page writes a timestamp into each audio block, which the server draws on that block's frame.
"""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine import Avatar, Frame
from ..engine.session import MultiViewSession, View
from ..engine.weights import Weights
from ..testing.browser import chromium_page
from ..testing.clients import packet_loss
from ..web_demo.avatar_service import AvatarService
from ..web_demo.server import serve_studio
from .latency import BARCODE_BITS, BARCODE_HEIGHT, PROBE_SCRIPT, draw_barcode
from .overlay_sync import sync_metrics

_LOSS = 0.05  # the fraction of packets, in each direction
_STALL_COUNT, _STALL_SECONDS = 5, 2
_PHASE_SECONDS = 5
_TIMESTAMP_MODULUS = 2**15  # ms; a timestamp must fit in one int16 sample
_SYNC_TOLERANCE = 100  # ms over the median latency without loss
_TIMESTAMP_SCRIPT = f"""
const {{ send }} = RTCDataChannel.prototype;
RTCDataChannel.prototype.send = function (data) {{
  if (typeof data !== "string") {{
    const timestamp = performance.now() % {_TIMESTAMP_MODULUS};
    new DataView(data.buffer).setInt16(data.length - 2, timestamp, true);
  }}
  send.call(this, data);
}};"""


def packet_loss_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    service = AvatarService(weights=Weights.load(weights_folder))
    service.session_type = _StampingSession
    service.add_built_in(Avatar.load(image), "benchmark", "benchmark")
    phase_starts, shown = asyncio.run(_run_lossy_call(service))
    stamps, times = np.array([each for each in shown if each[0]]).T  # An idle frame has none.
    latencies = (times - stamps) % _TIMESTAMP_MODULUS
    clean, lossy = times < phase_starts[0], (phase_starts[0] <= times) & (times < phase_starts[1])
    fps = 1000 * lossy.sum() / (phase_starts[1] - phase_starts[0])
    yield (
        f"From sending a block to its frame's display: {np.median(latencies[clean]):.0f} ms; with "
        f"{_LOSS:.0%} loss each way, {np.median(latencies[lossy]):.0f} ms at {fps:.1f} fps"
    )
    in_sync_times = times[latencies < np.median(latencies[clean]) + _SYNC_TOLERANCE]
    recovery_times = [
        min(in_sync_times[in_sync_times > end], default=np.inf) - end for end in phase_starts[2:]
    ]
    listed = ", ".join(f"{each:.0f}" for each in recovery_times)
    yield f"In sync again after each stall of {_STALL_SECONDS} s: {listed} ms"
    yield from sync_metrics(image, weights_folder)


async def _run_lossy_call(service: AvatarService) -> tuple[list[float], list[list[float]]]:
    """Returns the phases' start times, and each frame's timestamp and display time, in ms.

    The phases are the loss, the stalls, and the recovery after each stall.
    """
    phase_starts = []
    with packet_loss() as network:
        async with serve_studio(service) as url, chromium_page() as page:

            async def run_phase(loss: float, seconds: float) -> None:
                network.loss = loss
                phase_starts.append(await page.evaluate("performance.now()"))
                await asyncio.sleep(seconds)

            await page.add_init_script(f"{PROBE_SCRIPT.read_text()}\n{{{_TIMESTAMP_SCRIPT}}}")
            await page.goto(url)
            await page.get_by_role("button", name="Start").click()
            await page.wait_for_selector("#stats")
            await page.evaluate(f"latencyProbe.watch({BARCODE_BITS}, {BARCODE_HEIGHT})")
            await asyncio.sleep(_PHASE_SECONDS)
            await run_phase(_LOSS, 3 * _PHASE_SECONDS)
            await run_phase(_LOSS, 0)
            for _ in range(_STALL_COUNT):
                network.loss = 1
                await asyncio.sleep(_STALL_SECONDS)
                await run_phase(_LOSS, _PHASE_SECONDS)
            return phase_starts, await page.evaluate("latencyProbe.shown")


class _StampingSession(MultiViewSession):
    async def next_frame(self, view: View) -> Frame | None:
        if frame := await super().next_frame(view):
            draw_barcode(frame.image, int(frame.audio[-1]))
        return frame
