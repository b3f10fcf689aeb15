"""The sync offset that the studio advises for OBS, against the overlay's true delay.

The true delay runs from a frame's first sample at the microphone to the browser's compositing of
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
from .latency import (
    BARCODE_BITS,
    BARCODE_HEIGHT,
    PROBE_SCRIPT,
    capture_times,
    first_display_times,
    numbering_service,
)

_CAPTURE_BUFFER = 10  # ms of audio that Chromium buffers before a page gets any
ADVICE_SECONDS = 5  # The advice is a running median over this long.
_CASES = ((1024, 0), (256, 0), (256, 100), (256, 300))  # the overlay's size; the round trip in ms


@dataclass(frozen=True, slots=True)
class SyncOffsets:
    advised_ms: float  # median
    measured_ms: float  # median


def sync_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    avatar, weights = Avatar.load(image), Weights.load(weights_folder)
    for size, round_trip_ms in _CASES:
        sync = measure_sync(avatar, size=size, round_trip_ms=round_trip_ms, weights=weights)
        yield (
            f"Overlay at {size}, {round_trip_ms} ms of round trip added: the studio advises "
            f"{sync.advised_ms:.0f} ms, and the true delay is {sync.measured_ms:.0f} ms"
        )


def measure_sync(
    avatar: Avatar,
    *,
    size: int,
    round_trip_ms: float = 0,
    seconds: int = 15,
    weights: Weights | None = None,
) -> SyncOffsets:
    """Raises `InputError` if there is no Chromium."""
    return asyncio.run(
        _measure(numbering_service(avatar, 256, weights), size, round_trip_ms, seconds)
    )


async def _measure(
    service: AvatarService, size: int, round_trip_ms: float, seconds: int
) -> SyncOffsets:
    async with (
        serve_studio(service) as direct,
        _delay_proxy(direct, round_trip_ms / 2000) if round_trip_ms else nullcontext(direct) as url,
        chromium_page() as page,
    ):
        assert page.context.browser
        overlay = await page.context.browser.new_page()
        for each in (page, overlay):
            each.set_default_timeout(120_000)
            await each.add_init_script(path=PROBE_SCRIPT)
        if round_trip_ms:  # UDP would bypass the proxy.
            await page.add_init_script("delete window.RTCPeerConnection")
        await asyncio.gather(page.goto(url), overlay.goto(f"{url}overlay?size={size}"))
        await page.get_by_role("button", name="Start").click()
        await page.wait_for_selector("#sync-offset b")
        await overlay.evaluate(f"latencyProbe.watchOverlay({BARCODE_BITS}, {BARCODE_HEIGHT})")
        advice = []
        for _ in range(seconds // ADVICE_SECONDS):
            await asyncio.sleep(ADVICE_SECONDS)  # Each reading then covers only probed frames.
            advice.append(int((await page.inner_text("#sync-offset b")).removesuffix(" ms")))
        shown = first_display_times(await overlay.evaluate("latencyProbe.shown"))
        origin = await page.evaluate("performance.timeOrigin")
        captured_at = capture_times(await page.evaluate("latencyProbe.report()"))
    delays = [at - origin - captured_at[number] + _CAPTURE_BUFFER for number, at in shown.items()]
    return SyncOffsets(float(np.median(advice)), float(np.median(delays)))


@asynccontextmanager
async def _delay_proxy(url: str, seconds: float) -> AsyncIterator[str]:
    """Yields the address of a TCP proxy that delays all data this long, in each direction."""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def read() -> None:
            while True:
                queue.put_nowait((await reader.read(2**20), time.monotonic() + seconds))
                if reader.at_eof():
                    queue.put_nowait((b"", 0))
                    await asyncio.Future()  # `write` ends the pair, once all is forwarded.

        async def write() -> None:
            while (chunk := await queue.get())[0]:
                await asyncio.sleep(chunk[1] - time.monotonic())
                writer.write(chunk[0])
                await writer.drain()

        queue = asyncio.Queue[tuple[bytes, float]]()
        try:
            with suppress(ConnectionError):
                await run_until_first(read(), write())
        finally:
            writer.close()

    async def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        tasks.extend(
            map(
                asyncio.create_task,
                (forward(reader, server_writer), forward(server_reader, writer)),
            )
        )

    tasks: list[asyncio.Task[None]] = []
    async with await asyncio.start_server(on_connection, "127.0.0.1", 0) as proxy:
        try:
            yield str(URL(url).with_port(proxy.sockets[0].getsockname()[1]))
        finally:
            await cancel_all(tasks)
