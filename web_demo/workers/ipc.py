"""Python objects, and calls of methods, between two of the server's own processes.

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

_PREFIX = 4  # bytes that hold a message's length
_BUFFER = 2**20


class Link:
    """It can stand in for a `Wire`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def receive(self) -> Any:  # noqa: ANN401
        try:
            length = int.from_bytes(await self._reader.readexactly(_PREFIX))
            return pickle.loads(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionResetError from None

    def post(self, data: object) -> None:
        if not self._writer.is_closing():
            pickled = pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
            self._writer.write(len(pickled).to_bytes(_PREFIX) + pickled)

    async def send(self, data: object) -> None:
        self.post(data)
        await self._writer.drain()


@asynccontextmanager
async def linked(end: socket.socket) -> AsyncIterator[Link]:
    with end:
        reader, writer = await asyncio.open_connection(sock=end, limit=_BUFFER)
        try:
            yield Link(reader, writer)
        finally:
            writer.transport.abort()
            with suppress(ConnectionError):
                await writer.wait_closed()


class Remote:
    """Calls the methods of the object that `answer_calls` has at the link's other end."""

    def __init__(self, link: Link) -> None:
        self._link, self._numbers = link, itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def ask(self, method: str, *arguments: object) -> Any:  # noqa: ANN401
        number = next(self._numbers)
        self._waiting[number] = reply = asyncio.get_running_loop().create_future()
        self._link.post((number, method, arguments))
        try:
            return await reply
        finally:
            del self._waiting[number]

    def post(self, method: str, *arguments: object) -> None:
        """For a method that is not a coroutine, and whose result is not wanted."""
        self._link.post((None, method, arguments))

    async def listen(self) -> None:
        """Take replies until the link is closed, which raises `ConnectionError`."""
        while True:
            number, result, error = await self._link.receive()
            if (reply := self._waiting.get(number)) and not reply.done():
                reply.set_exception(error) if error else reply.set_result(result)


async def answer_calls(link: Link, target: object) -> None:
    """Until the link is closed, which raises `ConnectionError`."""

    async def answer(number: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            link.post((number, await getattr(target, method)(*arguments), None))
        except Exception as error:
            plain = error if isinstance(error, InputError) else RuntimeError(repr(error))
            link.post((number, None, plain))

    tasks: set[asyncio.Task[None]] = set()
    try:
        while True:
            number, method, arguments = await link.receive()
            if number is None:
                getattr(target, method)(*arguments)
            else:
                tasks.add(task := asyncio.create_task(answer(number, method, arguments)))
                task.add_done_callback(tasks.discard)
    finally:
        await cancel_all(tasks)
