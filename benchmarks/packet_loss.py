"""The studio's call in Chromium, on a network that loses packets and then stalls.

The page writes a timestamp into each audio block, and the server draws it on that block's frame.
"""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine import Avatar, Frame, Session
from ..engine.weights import Weights
from ..testing.browser import chromium_page
from ..testing.clients import packet_loss
from ..web_demo.avatar_service import AvatarService
from ..web_demo.server import serve_studio
from .latency import BAR_HEIGHT, BITS, PROBE, draw_number
from .overlay_sync import sync_metrics

_LOSS, _STALL, _STALLS, _PAUSE = 0.05, 2, 5, 5  # the times are in seconds
_WRAP = 2**15  # ms; a timestamp must fit in one int16 sample
_IN_SYNC = 100  # ms over the median latency without loss
_STAMP = f"""
const {{ send }} = RTCDataChannel.prototype;
RTCDataChannel.prototype.send = function (data) {{
  if (typeof data !== "string") {{
    new DataView(data.buffer).setInt16(data.length - 2, performance.now() % {_WRAP}, true);
  }}
  send.call(this, data);
}};"""


def packet_loss_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    service = AvatarService(weights=Weights.load(weights_folder))
    service.session_type = _StampingSession
    service.add_built_in(Avatar.load(image), "benchmark", "benchmark")
    marks, shown = asyncio.run(_run_lossy_call(service))
    stamps, times = np.array([each for each in shown if each[0]]).T  # An idle frame has none.
    lags = (times - stamps) % _WRAP
    clean, lossy = times < marks[0], (marks[0] <= times) & (times < marks[1])
    rate = 1000 * lossy.sum() / (marks[1] - marks[0])
    yield (
        f"From sending a block to its frame's display: {np.median(lags[clean]):.0f} ms; with "
        f"{_LOSS:.0%} loss each way, {np.median(lags[lossy]):.0f} ms at {rate:.1f} fps"
    )
    good = times[lags < np.median(lags[clean]) + _IN_SYNC]
    waits = [min(good[good > end], default=np.inf) - end for end in marks[2:]]
    yield f"In sync again after each stall of {_STALL} s: {', '.join(f'{w:.0f}' for w in waits)} ms"
    yield from sync_metrics(image, weights_folder)


async def _run_lossy_call(service: AvatarService) -> tuple[list[float], list[list[float]]]:
    """Returns the phases' start times, and each frame's timestamp and display time, in ms.

    The phases are the loss, the stalls, and the recovery after each stall.
    """
    marks = []
    with packet_loss() as network:
        async with serve_studio(service) as url, chromium_page() as page:

            async def run_phase(loss: float, seconds: float) -> None:
                network.loss = loss
                marks.append(await page.evaluate("performance.now()"))
                await asyncio.sleep(seconds)

            await page.add_init_script(f"{PROBE.read_text()}\n{{{_STAMP}}}")
            await page.goto(url)
            await page.get_by_role("button", name="Start").click()
            await page.wait_for_selector("#stats")
            await page.evaluate(f"latencyProbe.watch({BITS}, {BAR_HEIGHT})")
            await asyncio.sleep(_PAUSE)
            await run_phase(_LOSS, 3 * _PAUSE)
            await run_phase(_LOSS, 0)
            for _ in range(_STALLS):
                network.loss = 1
                await asyncio.sleep(_STALL)
                await run_phase(_LOSS, _PAUSE)
            return marks, await page.evaluate("latencyProbe.shown")


class _StampingSession(Session):
    async def __anext__(self) -> Frame:
        frame = await super().__anext__()
        draw_number(frame.image, int(frame.audio[-1]))
        return frame
