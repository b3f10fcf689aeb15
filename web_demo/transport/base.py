"""The interface between a call and its client, and the rate limiter that both use."""

import asyncio
import time
from typing import Protocol

from ...engine import Frame, Settings
from ..protocol import Json

# MERGED:
# What a call needs of its transport.


class Transport(Protocol):
    """Any method may raise `ConnectionError` once the client has gone."""

    live: bool  # whether the client's sound sets the pace

    async def accept(self, started: Json) -> None:
        """Answer the client's `start`, and return when frames can be sent."""

    async def receive(self) -> str | bytes:
        """The next message, no sooner than the client's allowance lets it be dealt with."""
        ...

    async def send_message(self, message: Json) -> None: ...

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        """Send a frame, and return when the client can take another. Gives the time it left."""
        ...

    def acknowledge(self, index: int) -> None:
        """That frame and all before it are on the client's screen."""


# MERGED:
# Keeps one client from taking more than its share of anything.


class TokenBucket:
    """A token bucket that fills at `rate` a second and holds `burst`."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._left, self._counted = burst, time.monotonic()

    async def consume(self, amount: float) -> None:
        """Wait until any debt is paid off. It always lets other tasks run."""
        now = time.monotonic()
        self._left = min(self._left + (now - self._counted) * self._rate, self._burst) - amount
        self._counted = now
        await asyncio.sleep(max(-self._left / self._rate, 0))
