"""Inter-process communication (IPC) between the main process and a worker: messages, and RPC.

Each end is half of a socket pair that no other program can reach, so pickle is safe here.
"""

import asyncio
import itertools
import pickle
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from ...engine import InputError
from ..tasks import cancel_all

_LENGTH_BYTES = 4  # before each message
_BUFFER_BYTES = 2**20


class IpcChannel:
    """A stream of pickled objects. The channel is also a `MessageStream`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def receive(self) -> Any:  # noqa: ANN401
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionResetError from None

    def post(self, data: object) -> None:
        """As `send`, with no backpressure."""
        if not self._writer.is_closing():
            pickled = pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
            self._writer.write(len(pickled).to_bytes(_LENGTH_BYTES) + pickled)

    async def send(self, data: object) -> None:
        self.post(data)
        await self._writer.drain()


@asynccontextmanager
async def open_channel(end: socket.socket) -> AsyncIterator[IpcChannel]:
    with end:
        reader, writer = await asyncio.open_connection(sock=end, limit=_BUFFER_BYTES)
        try:
            yield IpcChannel(reader, writer)
        finally:
            writer.transport.abort()
            with suppress(ConnectionError):
                await writer.wait_closed()


class RpcClient:
    """Calls the coroutine methods of the object that `serve_rpc` has at the channel's other end."""

    def __init__(self, channel: IpcChannel) -> None:
        self._channel, self._request_ids = channel, itertools.count()
        self._replies: dict[int, asyncio.Future[Any]] = {}

    async def call(self, method: str, *arguments: object) -> Any:  # noqa: ANN401
        request_id = next(self._request_ids)
        self._replies[request_id] = reply = asyncio.get_running_loop().create_future()
        self._channel.post((request_id, method, arguments))
        try:
            return await reply
        finally:
            del self._replies[request_id]

    async def finish(self, result: object) -> None:
        """Make `serve_rpc` return `result`. No reply comes: the server closes the channel."""
        await self.call("", result)

    async def receive_replies(self) -> None:
        """Runs until the channel is closed, which raises `ConnectionError`."""
        while True:
            request_id, result, error = await self._channel.receive()
            if (reply := self._replies.get(request_id)) and not reply.done():
                reply.set_exception(error) if error else reply.set_result(result)


async def serve_rpc(channel: IpcChannel, target: object) -> Any:  # noqa: ANN401
    """Runs until the client's `finish`. Raises `ConnectionError` if the channel closes first."""

    async def answer(request_id: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            channel.post((request_id, await getattr(target, method)(*arguments), None))
        except Exception as error:
            picklable = error if isinstance(error, InputError) else RuntimeError(repr(error))
            channel.post((request_id, None, picklable))

    tasks: set[asyncio.Task[None]] = set()
    try:
        while True:
            request_id, method, arguments = await channel.receive()
            if not method:
                return arguments[0]
            tasks.add(task := asyncio.create_task(answer(request_id, method, arguments)))
            task.add_done_callback(tasks.discard)
    finally:
        await cancel_all(tasks)
