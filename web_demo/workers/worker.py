"""A worker process, which runs independent calls for the server."""

import asyncio
import gc
import signal
import socket
from collections import deque
from contextlib import AsyncExitStack, suppress
from multiprocessing.connection import Connection
from weakref import WeakValueDictionary

import cv2
import numpy as np
from av.video.reformatter import Colorspace

from ...engine import Avatar, Settings, characters
from ...engine.outputs.yuv import YuvConverter
from ..avatar_service import load_built_in
from ..call import CallRequest, run_call
from ..protocol import Json
from ..stage.session import Direction, NewSession, Sound, Tracked, Wanted
from ..tasks import cancel_all, exit_with_parent, run_until_first
from .ipc import Remote, linked

# MERGED:
# A process that carries calls for the server. It keeps nothing, and decides nothing.


def work(orders: Connection, new_session: NewSession) -> None:
    """Until the server closes `orders`. Signals are the server's to act on."""
    exit_with_parent()
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    asyncio.run(_take_orders(orders, new_session))


async def _take_orders(orders: Connection, new_session: NewSession) -> None:
    async with new_session(load_built_in(characters.NAMES[0]), Settings(), live=False) as session:
        await anext(session)  # This loads the kernels.
    del session
    warm_up()
    cast, calls = _Cast(), set[asyncio.Task[None]]()
    with suppress(EOFError, OSError):
        orders.send("ready")
        while True:
            ends = await asyncio.to_thread(orders.recv)
            calls.add(call := asyncio.create_task(_carry(cast, new_session, *ends)))
            call.add_done_callback(calls.discard)
    await cancel_all(calls)


async def _carry(
    cast: "_Cast",
    new_session: NewSession,
    control: socket.socket,
    data: socket.socket | None = None,
) -> None:
    async def play() -> None:
        order: CallRequest = await stage.ask("order")
        await stage.ask("end", await run_call(order, _RemotePart(stage, cast), wire, new_session))

    async with AsyncExitStack() as stack:
        stage = Remote(await stack.enter_async_context(linked(control)))
        wire = data and await stack.enter_async_context(linked(data))
        with suppress(ConnectionError):
            await run_until_first(play(), stage.listen())


class _Cast:
    """This process's copies of avatars, which its calls share."""

    def __init__(self) -> None:
        self._avatars: WeakValueDictionary[str, Avatar] = WeakValueDictionary()
        self._warm: deque[Avatar] = deque(maxlen=1)
        self._building = asyncio.Lock()

    async def current(self, stage: Remote) -> tuple[Avatar, Wanted]:
        key, wanted = await stage.ask("avatar_key")
        if not (avatar := self._avatars.get(key)):
            key, portrait, wanted = await stage.ask("portrait")
            async with self._building:
                avatar = self._avatars.get(key) or await asyncio.to_thread(Avatar, portrait)
                self._avatars[key] = avatar
        self._warm.append(avatar)
        return avatar, wanted


class _RemotePart:
    def __init__(self, stage: Remote, cast: _Cast) -> None:
        self._stage, self._cast = stage, cast

    async def direction(self) -> Direction:
        return await self._stage.ask("direction")

    async def current(self) -> tuple[Avatar, Wanted]:
        return await self._cast.current(self._stage)

    async def change(self, avatar_id: str | None, changes: Json) -> None:
        await self._stage.ask("change", avatar_id, changes)

    async def admit_camera(self) -> None:
        await self._stage.ask("admit_camera")

    async def answer(self, started: Json) -> None:
        await self._stage.ask("answer", started)

    async def note_connected(self) -> None:
        await self._stage.ask("note_connected")

    async def report(self, frames: int, late: int, sound_to_screen: float | None) -> Json:
        return await self._stage.ask("report", frames, late, sound_to_screen)

    def pass_on(self, sound: Sound) -> None:
        self._stage.post("pass_on", sound)

    def see(self, tracked: Tracked) -> None:
        self._stage.post("see", tracked)


# MERGED:
# What a process does, once it has loaded, so that frames leave it on time.


def warm_up() -> None:
    cv2.setNumThreads(1)  # The calls are spread over the cores already.
    for channels in (3, 4):  # Its kernel would else be loaded, or compiled, in the first call.
        YuvConverter(Colorspace.ITU601).convert(np.zeros((16, 16, channels), np.uint8))
    # A full collection would walk all of numba's and scipy's objects, for several frames' time.
    gc.collect()
    gc.freeze()
