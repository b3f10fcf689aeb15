"""Presents images at their timestamps, and drops those that would be seen late."""

import asyncio
import math
import time

from .frame import FPS

_PERIOD = 1 / FPS


class VideoPacer:
    """A leaky bucket at the frame rate.

    The frameworks drain their video queues at the frame rate and drop nothing, so one image too
    many would delay every later one.
    """

    def __init__(self) -> None:
        self._free_at = -math.inf  # when the framework's queue is empty again

    async def admit(self, pts: float) -> bool:
        """Wait until `pts`, and return whether the image should be shown."""
        await asyncio.sleep(pts - time.monotonic())
        self.check_stall(pts)
        if pts < self._free_at - _PERIOD / 2:
            return False
        self._free_at = max(self._free_at, pts) + _PERIOD
        return True

    def check_stall(self, pts: float) -> None:
        """After a stall, keep the next period free for an image that is still queued."""
        if (now := time.monotonic()) - pts > _PERIOD:
            self._free_at = now + _PERIOD
