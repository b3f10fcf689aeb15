"""The interface between a call and its client, and the rate limiter for a client's traffic."""

import asyncio
import time
from typing import Protocol

from ...engine import Frame, Settings
from ..protocol import Json


class Transport(Protocol):
    """Any method may raise `ConnectionError` once the client has gone."""

    live: bool  # whether the client's audio sets the pace

    async def accept(self, started: Json) -> None:
        """Answer the client's `start`, and return when frames can be sent."""

    async def receive(self) -> str | bytes:
        """Return the client's next message, delayed if the client is over its rate limit."""
        ...

    async def send_message(self, message: Json) -> None: ...

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        """Send a frame, and wait until the client can take another.

        Returns the send time, from `time.monotonic()`.
        """
        ...

    def acknowledge(self, index: int) -> None:
        """Record that this frame and all earlier frames are on the client's screen."""


class TokenBucket:
    """A rate limiter that refills at `rate` tokens a second, up to `burst`."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._tokens, self._updated_at = burst, time.monotonic()

    async def consume(self, amount: float) -> None:
        """Take the tokens, and sleep while the balance is negative. Always yields control."""
        now = time.monotonic()
        refill = (now - self._updated_at) * self._rate
        self._tokens = min(self._tokens + refill, self._burst) - amount
        self._updated_at = now
        await asyncio.sleep(max(-self._tokens / self._rate, 0))
