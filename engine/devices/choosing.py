"""Picking a device by what a user typed."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True, slots=True)
class Device:
    number: int  # It can change when devices come and go; the name does not.
    name: str
    path: str = ""
    is_default: bool = False

    def __str__(self) -> str:
        return f"{self.number}: {self.name}" + " (default)" * self.is_default


class Choice:
    """Picks a device as `choose` does, and from then on that one alone, whatever its number."""

    def __init__(self, wanted: str | None, kind: str) -> None:
        self._wanted, self._kind = wanted, kind
        self._others: set[str] | None = None  # the paths of its namesakes, once it is picked

    def among(self, devices: Sequence[Device]) -> Device:
        if self._others is not None:
            devices = [d for d in devices if d.name == self._wanted and d.path not in self._others]
        device = choose(devices, self._wanted, self._kind)
        if self._others is None:
            self._wanted = device.name
            self._others = {d.path for d in devices if d.name == device.name} - {device.path}
        return device


def choose(devices: Sequence[Device], wanted: str | None, kind: str) -> Device:
    """The device with that number, name or path, or the only one with `wanted` in its name."""
    listed = "; ".join(map(str, devices))
    if wanted is None:
        found = [device for device in devices if device.is_default]
        if not found:
            advice = f"pick one of {listed}" if devices else "plug one in"
            raise InputError(f"found no {kind} to use: {advice}")
        return found[0]
    word = wanted.strip().casefold()
    for device in devices:
        if word and word in (str(device.number), device.name.casefold(), device.path.casefold()):
            return device
    found = [d for d in devices if word in d.name.casefold() and not word.isdigit()]
    if len(found) > 1:
        raise InputError(f"{wanted!r} fits more than one {kind}: {'; '.join(map(str, found))}")
    if not found:
        raise InputError(f"no {kind} is called {wanted!r}. This machine has {listed or 'none'}")
    return found[0]
