"""How much a server may take on, and how well it is keeping up."""

import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..engine import Settings
from ..engine.backends import usable_cores
from .protocol import ApiError, Json

CALLS_PER_CORE = 6
WEBCAM = 2.0  # what tracking one costs, in calls at 256 pixels
_PIXEL_SHARE = 0.25  # of the cost of a call at 256 pixels; the rest is the same at any size
_MEMORY = 10  # seconds over which late frames are counted
_OVERLOADED = 0.05  # a share of late frames


def call_cost(settings: Settings) -> float:
    """What a call costs, in calls at 256 pixels."""
    aspect = settings.aspect or 1
    pixels = (settings.size or 0) ** 2 * min(aspect, 1 / aspect)
    return 1 + _PIXEL_SHARE * max(pixels / 256**2 - 1, 0)


@dataclass(eq=False, slots=True)
class Slot:
    reserved: bool = False  # it counts, but is never refused


class Capacity:
    """Room for `limit` calls at 256 pixels.

    With no limit it goes by the cores, and also stops short if the machine does not keep up.
    """

    def __init__(self, limit: int | None = None) -> None:
        self.is_guess = limit is None
        self.limit = limit or CALLS_PER_CORE * usable_cores()
        self.draining = False
        self._seats: dict[Slot, float] = {}
        self._reports: deque[tuple[float, int, int]] = deque()  # time, frames, late frames

    @property
    def free(self) -> float:
        load = self.load(self._seats)
        behind = self.is_guess and load >= self.limit / 2 and self.late_share > _OVERLOADED
        return 0 if self.draining or behind else max(self.limit - load, 0)

    @property
    def late_share(self) -> float:
        self._forget()
        frames = sum(frames for _, frames, _ in self._reports)
        return sum(late for _, _, late in self._reports) / max(frames, 1)

    def reserve(self, weights: Mapping[Slot, float], advice: str = "") -> None:
        """Add these seats, or change what they weigh. Either all of them fit, or none changes."""
        if self.draining and not weights.keys() <= self._seats.keys():
            raise ApiError("full", "The server is stopping, and takes no new calls.")
        more = sum(new - self._seats.get(seat, 0) for seat, new in weights.items())
        alone = self._seats.keys() <= weights.keys() and len(weights) == 1
        if more > self.free + 1e-6 and not alone and not all(seat.reserved for seat in weights):
            advice = advice or ("Try a smaller size." if self.free >= 1 else "Try again later.")
            raise ApiError("full", f"The server is full. {advice}")
        self._seats.update(weights)

    def load(self, seats: Iterable[Slot]) -> float:
        return sum(self._seats.get(seat, 0) for seat in seats)

    def release(self, seat: Slot) -> None:
        self._seats.pop(seat, None)

    def report(self, frames: int, late: int) -> None:
        self._reports.append((time.monotonic(), frames, late))
        self._forget()

    def health(self) -> Json:
        free = math.floor(self.free + 1e-6)
        return {
            "status": "draining" if self.draining else "ok" if free else "full",
            "calls": len(self._seats),
            "capacity": self.limit,
            "free": free,
            "lateShare": round(self.late_share, 4),
        }

    def _forget(self) -> None:
        while self._reports and self._reports[0][0] < time.monotonic() - _MEMORY:
            self._reports.popleft()
