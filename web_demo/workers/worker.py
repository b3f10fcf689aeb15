"""A worker process, which runs independent calls and keeps no state but a cache of avatars."""

import asyncio
import gc
import signal
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, cast
from weakref import WeakValueDictionary

import cv2
import numpy as np
from av.video.reformatter import Colorspace

from ...engine import Avatar, Settings, characters
from ...engine.outputs.yuv import YuvConverter
from ...engine.session import same_settings
from ..avatar_service import AvatarEntry, SessionFactory, load_built_in
from ..call import IndependentCall
from ..stage.independent import CallHost
from ..tasks import cancel_all, exit_with_parent, run_until_first
from .ipc import RpcClient, open_channel


def run_worker(pipe: Connection, session_factory: SessionFactory) -> None:
    """Runs until the main process, which also handles all signals, closes `pipe`."""
    exit_with_parent()
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    asyncio.run(_accept_calls(pipe, session_factory))


def warm_up() -> None:
    """Do the one-time work of any process that runs calls, so that no frame is late for it."""
    cv2.setNumThreads(1)  # The calls are spread over the cores already.
    for channels in (3, 4):  # The converter's kernel is loaded, or compiled, on first use.
        YuvConverter(Colorspace.ITU601).convert(np.zeros((16, 16, channels), np.uint8))
    # A full collection would walk all of numba's and scipy's objects, for several frames' time.
    gc.collect()
    gc.freeze()


async def _accept_calls(pipe: Connection, session_factory: SessionFactory) -> None:
    async with session_factory(load_built_in(characters.NAMES[0]), Settings(), False) as session:
        await session.next_frame(await session.add_view(same_settings))  # loads the kernels
    del session
    warm_up()
    avatars, calls = _AvatarCache(), set[asyncio.Task[None]]()
    with suppress(EOFError, OSError):
        pipe.send("ready")
        while True:
            sockets = await asyncio.to_thread(pipe.recv)
            calls.add(
                call := asyncio.create_task(_run_remote_call(avatars, session_factory, *sockets))
            )
            call.add_done_callback(calls.discard)
    await cancel_all(calls)


async def _run_remote_call(
    avatars: "_AvatarCache",
    session_factory: SessionFactory,
    control_socket: socket.socket,
    data_socket: socket.socket | None = None,
) -> None:
    """`data_socket` relays a WebSocket. A WebRTC call opens its own UDP port."""

    async def run(call: IndependentCall) -> None:
        host = cast(CallHost, _RemoteCallHost(rpc, avatars))
        await rpc.finish(await call.run(host, stream, session_factory))

    async with AsyncExitStack() as stack:
        rpc = RpcClient(control := await stack.enter_async_context(open_channel(control_socket)))
        stream = data_socket and await stack.enter_async_context(open_channel(data_socket))
        with suppress(ConnectionError):
            await run_until_first(run(await control.receive()), rpc.receive_replies())


class _AvatarCache:
    """This process's copies of avatars, which its calls share."""

    def __init__(self) -> None:
        self._entries: WeakValueDictionary[str, AvatarEntry] = WeakValueDictionary()
        self._most_recent: deque[AvatarEntry] = deque(maxlen=1)  # outlasts its call
        self._build_lock = asyncio.Lock()

    async def load(self, rpc: RpcClient, avatar_id: str) -> AvatarEntry:
        if not (entry := self._entries.get(await rpc.call("avatar_key", avatar_id))):
            key, portrait = await rpc.call("portrait", avatar_id)
            async with self._build_lock:
                if not (entry := self._entries.get(key)):
                    avatar = await asyncio.to_thread(Avatar, portrait)
                    entry = self._entries[key] = AvatarEntry(avatar_id, "", avatar, preview=b"")
        self._most_recent.append(entry)
        return entry


class _RemoteCallHost:
    """A proxy for the call's `CallHost` in the main process."""

    def __init__(self, rpc: RpcClient, avatars: _AvatarCache) -> None:
        self._rpc, self.load_avatar = rpc, partial(avatars.load, rpc)

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(self._rpc.call, method)
