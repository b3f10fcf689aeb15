"""The microphone and the virtual camera of the server's own machine."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from ...engine import InputError, Settings
from ..avatar_service import AvatarEntry
from ..capacity import Slot
from ..protocol import Json
from ..tasks import cancel_all, run_until_first
from .session import Act, NewSession, Sound, acting
from .stage import Stage

Work = Callable[[], Awaitable[None]]

_log = logging.getLogger(__name__)


class Switch:
    """Keeps a device at work while it is on. `opened` takes a device's name, or None for any."""

    def __init__(
        self,
        opened: Callable[[str | None], AbstractAsyncContextManager[Work]],
        on_change: Callable[[], None],
    ) -> None:
        self.on, self.device, self.problem = False, None, None
        self._opened, self._on_change = opened, on_change
        self._tasks: list[asyncio.Task[None]] = []
        self._switching = asyncio.Lock()

    def state(self) -> Json:
        return {"on": self.on, "device": self.device, "problem": self.problem}

    async def set(self, on: bool, device: str | None) -> None:
        """If it cannot be turned on, it stays off and has a `problem`."""
        async with self._switching:
            if not (on and self.on and device == self.device):
                await cancel_all(self._tasks)
                self.device, self.problem, tried = device, None, asyncio.Event()
                self._tasks = [asyncio.create_task(self._run(tried))] if on else []
                if on:
                    await tried.wait()

    async def _run(self, tried: asyncio.Event) -> None:
        try:
            async with self._opened(self.device) as work:
                self.on = True
                tried.set()
                self._on_change()
                await work()
        except InputError as error:
            self.problem = str(error)
        except Exception as error:
            _log.exception("a device has failed")
            self.problem = f"the device has failed ({error})"
        finally:
            self.on = False
            tried.set()
            self._on_change()


@asynccontextmanager
async def microphone(hear: Callable[[Sound], None], device: str | None) -> AsyncIterator[Work]:
    from ...engine.devices.microphone import Microphone

    async def listen() -> None:
        async for samples, rate in source:
            hear(Sound(samples, rate))

    source = await asyncio.to_thread(Microphone, device)
    try:
        yield listen
    finally:
        await asyncio.to_thread(source.close)


@asynccontextmanager
async def virtual_camera(
    stage: Stage, new_seat: Callable[[], Slot], new_session: NewSession, device: str | None
) -> AsyncIterator[Work]:
    from ...engine.devices.virtual_camera import VirtualCamera

    async def show(act: Act) -> None:
        async for frame in act.frames():
            await asyncio.wrap_future(thread.submit(camera.send, frame.image))

    async def settled(_: int, failure: InputError | None) -> None:
        if failure:
            raise failure

    # One thread, so that it is never closed in the middle of a picture.
    thread = ThreadPoolExecutor(1, thread_name_prefix="lipflap-camera")
    try:
        camera = await asyncio.wrap_future(thread.submit(VirtualCamera, device=device))
        try:
            suited = camera.fit_settings(stage.settings)

            def view(settings: Settings, _: AvatarEntry) -> Settings:
                return settings.changed(size=suited.size, aspect=suited.aspect)

            async with (
                stage.booked(new_seat(), view, performs=False) as booking,
                acting(booking, new_session, live=True) as act,
            ):
                yield lambda: run_until_first(show(act), act.run(settled))
        finally:
            await asyncio.wrap_future(thread.submit(camera.close))
    finally:
        thread.shutdown(wait=False)


def microphone_names() -> list[str]:
    from ...engine.devices.microphone import microphones

    with suppress(InputError):  # Turning one on says why there are none.
        return [device.name for device in microphones()]
    return []
