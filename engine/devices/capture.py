"""Selecting a capture device, reading it on a thread, and reopening it after it vanishes."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from ..errors import InputError

Item = TypeVar("Item")

RETRY_SECONDS = 1.0  # between attempts to reopen a device that has gone
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    number: int  # can change when devices come and go, unlike the name
    name: str
    path: str = ""
    is_default: bool = False

    def __str__(self) -> str:
        return f"{self.number}: {self.name}" + " (default)" * self.is_default


class DeviceSelector:
    """Pins a device: `select_device` picks the first time, and later calls match by name."""

    def __init__(self, wanted: str | None, kind: str) -> None:
        self._wanted, self._kind = wanted, kind
        # The paths of the other devices with the selected one's name; None until a selection.
        self._excluded_paths: set[str] | None = None

    def select(self, devices: Sequence[DeviceInfo]) -> DeviceInfo:
        if self._excluded_paths is not None:
            devices = [
                d for d in devices if d.name == self._wanted and d.path not in self._excluded_paths
            ]
        device = select_device(devices, self._wanted, self._kind)
        if self._excluded_paths is None:
            self._wanted = device.name
            same_name = {d.path for d in devices if d.name == device.name}
            self._excluded_paths = same_name - {device.path}
        return device


def select_device(devices: Sequence[DeviceInfo], wanted: str | None, kind: str) -> DeviceInfo:
    """The device with that number, name or path, or the only one with `wanted` in its name."""
    listed = "; ".join(map(str, devices))
    if wanted is None:
        found = [device for device in devices if device.is_default]
        if not found:
            advice = f"pick one of {listed}" if devices else "plug one in"
            raise InputError(f"found no {kind} to use: {advice}")
        return found[0]
    query = wanted.strip().casefold()
    for device in devices:
        if query and query in (str(device.number), device.name.casefold(), device.path.casefold()):
            return device
    found = [d for d in devices if query in d.name.casefold() and not query.isdigit()]
    if len(found) > 1:
        raise InputError(f"{wanted!r} fits more than one {kind}: {'; '.join(map(str, found))}")
    if not found:
        raise InputError(f"no {kind} is called {wanted!r}. This machine has {listed or 'none'}")
    return found[0]


class CaptureDevice(ABC, Generic[Item]):
    """The constructor opens the device, or raises `InputError`. Call `close`, or use `with`."""

    name: str  # of the device that was opened last

    def __init__(self, queue_size: int) -> None:
        self.lost = False  # whether the device has failed, and delivered nothing since
        self._queue: deque[Item] = deque(maxlen=queue_size)
        self._closed = threading.Event()
        self._waiter: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None
        self._open()  # on the caller's thread: macOS asks for permission only on the main thread
        # A daemon, since a driver can hang in any call once its device is unplugged.
        self._thread = threading.Thread(target=self._run, name="lipflap-capture", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the device, and end the iteration."""
        self._closed.set()
        self._thread.join(RETRY_SECONDS)

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _read(self) -> None:
        """Deliver items until the device fails or `close` is called, then release the device."""

    def _deliver(self, item: Item) -> None:
        if self.lost:
            self.lost = False
            _log.warning("now using %s", self.name)
        self._queue.append(item)
        if waiter := self._waiter:
            loop, arrived = waiter
            with suppress(RuntimeError):  # the loop has ended before the device
                loop.call_soon_threadsafe(arrived.set)

    async def _next(self, timeout: float) -> Item | None:
        """The oldest item, or None if none comes within `timeout` seconds."""
        arrived = asyncio.Event()
        self._waiter = asyncio.get_running_loop(), arrived
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._queue:
                    await arrived.wait()
                    arrived.clear()
        return self._queue.popleft() if self._queue else None

    def _run(self) -> None:
        while True:
            self._read()
            if not self._closed.is_set() and not self.lost:
                self.lost = True
                _log.warning("%s has stopped; waiting for it to come back", self.name)
            if not self._reopen():
                return

    def _reopen(self) -> bool:
        while not self._closed.wait(RETRY_SECONDS):
            with suppress(InputError):
                self._open()
                return True
        return False
