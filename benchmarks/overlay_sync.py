"""The sync offset that the studio advises for OBS, against the overlay's true delay.

The true delay runs from a frame's first sample at the microphone to the browser's composing of
that frame in the overlay. `latency.py` numbers the frames.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from yarl import URL

from ..engine import Avatar
from ..engine.weights import Weights
from ..testing.browser import chromium_page
from ..web_demo.avatar_service import AvatarService
from ..web_demo.server import serve_studio
from ..web_demo.tasks import cancel_all, run_until_first
from .latency import BAR_HEIGHT, BITS, PROBE, entry_times, first_showings, numbering_studio

_CAPTURE = 10  # ms of sound that Chromium gathers before a page gets the first sample of it
ADVICE_SECONDS = 5  # The advice is a running median over this long.
_CASES = ((1024, 0), (256, 0), (256, 100), (256, 300))  # the overlay's size; the round trip in ms


@dataclass(frozen=True, slots=True)
class Sync:
    advised: float  # ms; medians, both
    true: float


def sync_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    avatar, weights = Avatar.load(picture), Weights.load(folder)
    for size, round_trip in _CASES:
        sync = measure_sync(avatar, size=size, round_trip=round_trip, weights=weights)
        yield (
            f"Overlay at {size}, {round_trip} ms of round trip added: the studio advises "
            f"{sync.advised:.0f} ms, and the true delay is {sync.true:.0f} ms"
        )


def measure_sync(
    avatar: Avatar,
    *,
    size: int,
    round_trip: float = 0,
    seconds: int = 15,
    weights: Weights | None = None,
) -> Sync:
    """Raises `InputError` if there is no Chromium."""
    return asyncio.run(_watch(numbering_studio(avatar, 256, weights), size, round_trip, seconds))


async def _watch(service: AvatarService, size: int, round_trip: float, seconds: int) -> Sync:
    async with (
        serve_studio(service) as direct,
        _delayed(direct, round_trip / 2000) if round_trip else nullcontext(direct) as url,
        chromium_page() as page,
    ):
        assert page.context.browser
        overlay = await page.context.browser.new_page()
        for each in (page, overlay):
            each.set_default_timeout(120_000)
            await each.add_init_script(path=PROBE)
        if round_trip:  # UDP would not pass through the delay.
            await page.add_init_script("delete window.RTCPeerConnection")
        await asyncio.gather(page.goto(url), overlay.goto(f"{url}overlay?size={size}"))
        await page.get_by_role("button", name="Start").click()
        await page.wait_for_selector("#delay b")
        await overlay.evaluate(f"latencyProbe.watchOverlay({BITS}, {BAR_HEIGHT})")
        advice = []
        for _ in range(seconds // ADVICE_SECONDS):
            await asyncio.sleep(ADVICE_SECONDS)  # Each reading then covers watched frames alone.
            advice.append(int((await page.inner_text("#delay b")).removesuffix(" ms")))
        shown = first_showings(await overlay.evaluate("latencyProbe.shown"))
        origin = await page.evaluate("performance.timeOrigin")
        entered = entry_times(await page.evaluate("latencyProbe.report()"))
    delays = [at - origin - entered[number] + _CAPTURE for number, at in shown.items()]
    return Sync(float(np.median(advice)), float(np.median(delays)))


@asynccontextmanager
async def _delayed(url: str, seconds: float) -> AsyncIterator[str]:
    """Yields the address of a TCP proxy that holds all data this long, in each direction."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def take() -> None:
            while True:
                held.put_nowait((await reader.read(2**20), time.monotonic() + seconds))
                if reader.at_eof():
                    held.put_nowait((b"", 0))
                    await asyncio.Future()  # `give` ends the race, once all has been passed on.

        async def give() -> None:
            while (piece := await held.get())[0]:
                await asyncio.sleep(piece[1] - time.monotonic())
                writer.write(piece[0])
                await writer.drain()

        held = asyncio.Queue[tuple[bytes, float]]()
        try:
            with suppress(ConnectionError):
                await run_until_first(take(), give())
        finally:
            writer.close()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        tasks.extend(
            map(asyncio.create_task, (carry(reader, far_writer), carry(far_reader, writer)))
        )

    tasks: list[asyncio.Task[None]] = []
    async with await asyncio.start_server(join, "127.0.0.1", 0) as proxy:
        try:
            yield str(URL(url).with_port(proxy.sockets[0].getsockname()[1]))
        finally:
            await cancel_all(tasks)
