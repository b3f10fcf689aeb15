"""Spreads calls over processes, as the threads of one cannot use much more than a core.

The server's own process carries the first few. Workers start as they are about to be needed.
"""

import asyncio
import logging
import multiprocessing
import socket
from contextlib import AsyncExitStack, suppress

from ...engine import InputError
from ...engine.rig.portrait import Portrait
from ..avatar_service import AvatarService
from ..call import CallRequest, run_call
from ..capacity import CALLS_PER_CORE, Capacity, Slot
from ..protocol import ApiError
from ..stage.session import Wanted
from ..stage.stage import Subscription
from ..tasks import run_until_first
from ..transport.websocket import MessageStream
from .ipc import answer_calls, linked
from .worker import work

RETIREMENT = 120  # seconds for which a worker is kept with no call
_BUSY = CALLS_PER_CORE - 1  # the load on every process at which one more is started
_PARTING = 3  # seconds

_log = logging.getLogger(__name__)


class WorkerPool:
    def __init__(self, service: AvatarService, capacity: Capacity, processes: int) -> None:
        self._service, self._capacity, self._processes = service, capacity, processes
        self._seats: dict[_Worker | None, set[Slot]] = {None: set()}  # None is this process
        self._tasks: set[asyncio.Task[None]] = set()

    async def carry(
        self, order: CallRequest, booking: Subscription, wire: MessageStream | None
    ) -> InputError | None:
        worker = None if booking.seat.reserved else self._choose()
        (seats := self._seats[worker]).add(booking.seat)
        try:
            if not booking.seat.reserved:
                self._hire_ahead()
            if worker:
                return await worker.carry(order, booking, wire)
            return await run_call(order, booking, wire, self._service.session_factory)
        finally:
            seats.remove(booking.seat)

    async def close(self) -> None:
        for worker in filter(None, self._seats):
            worker.dismiss()
        await asyncio.gather(*self._tasks)

    def _load(self, worker: "_Worker | None") -> float:
        return self._capacity.load(self._seats[worker])

    def _choose(self) -> "_Worker | None":
        """The least loaded, but none that is still starting while another has room."""

        def rank(worker: _Worker | None) -> tuple[bool, bool, float]:
            load = self._load(worker)
            return load >= CALLS_PER_CORE, worker is not None and not worker.is_ready(), load

        return min(self._serving(), key=rank)

    def _serving(self) -> "list[_Worker | None]":
        """A worker that has died is listed for a moment longer, until that is noticed."""
        return [
            each for each in self._seats if not each or (each.is_alive() and not each.dismissed)
        ]

    def _hire_ahead(self) -> None:
        serving = self._serving()
        if len(serving) < self._processes and min(map(self._load, serving)) >= _BUSY:
            self._seats[worker := _Worker(self._service)] = set()
            self._tasks.add(task := asyncio.create_task(self._employ(worker)))
            task.add_done_callback(self._tasks.discard)

    async def _employ(self, worker: "_Worker") -> None:
        loop = asyncio.get_running_loop()
        needed_at = loop.time()
        while worker.is_alive() and not worker.dismissed and loop.time() < needed_at + RETIREMENT:
            others = (self._load(each) for each in self._seats if each is not worker)
            if self._seats[worker] or min(others) >= _BUSY:
                needed_at = loop.time()
            await asyncio.sleep(0.25)
        if not worker.is_alive() and not worker.dismissed:
            _log.warning("a worker process has died, and its calls with it")
        worker.dismiss()
        await worker.end()
        del self._seats[worker]


class _Worker:
    def __init__(self, service: AvatarService) -> None:
        context = multiprocessing.get_context("spawn")  # the one way that every system has
        self._orders, theirs = context.Pipe()
        self._process = context.Process(target=work, args=(theirs, service.session_factory))
        with theirs:
            self._process.start()
        self.is_alive = self._process.is_alive
        self.dismissed, self._ended = False, asyncio.Event()

    def is_ready(self) -> bool:
        """It says so by a message that is left unread."""
        with suppress(OSError):
            return self._orders.poll()
        return False

    async def carry(
        self, order: CallRequest, booking: Subscription, wire: MessageStream | None
    ) -> InputError | None:
        agent = _Agent(order, booking)
        async with AsyncExitStack() as stack:
            pairs = [socket.socketpair() for _ in range(2 if wire else 1)]
            for end in (end for pair in pairs for end in pair):
                stack.enter_context(end)
            control, *data = [await stack.enter_async_context(linked(ours)) for ours, _ in pairs]
            with suppress(OSError):
                self._orders.send([theirs for _, theirs in pairs])
                for _, theirs in pairs:
                    theirs.close()
                jobs = [answer_calls(control, agent), agent.ended.wait(), self._ended.wait()]
                if wire:
                    jobs += [_pump(data[0], wire), _pump(wire, data[0])]
                await run_until_first(*jobs)
        return agent.failure

    def dismiss(self) -> None:
        self.dismissed = True
        self._orders.close()

    async def end(self) -> None:
        await asyncio.to_thread(self._process.join, _PARTING)
        self._process.kill()
        await asyncio.to_thread(self._process.join)
        self._ended.set()


class _Agent:
    """A booking, with what a worker needs beside it."""

    def __init__(self, order: CallRequest, booking: Subscription) -> None:
        self._order, self._booking, self.ended = order, booking, asyncio.Event()
        # What the client is told if the link breaks. If it has itself gone, it hears nothing.
        self.failure: InputError | None = ApiError("internal", "The call's process has ended.")

    def __getattr__(self, name: str) -> object:
        return getattr(self._booking, name)

    async def order(self) -> CallRequest:
        return self._order

    async def avatar_key(self) -> tuple[str, Wanted]:
        return self._booking.character.cache_key, self._booking.wanted

    async def portrait(self) -> tuple[str, Portrait, Wanted]:
        character = self._booking.character
        return character.cache_key, character.avatar.portrait, self._booking.wanted

    async def end(self, failure: InputError | None) -> None:
        self.failure = failure
        self.ended.set()


async def _pump(source: MessageStream, sink: MessageStream) -> None:
    while True:
        await sink.send(await source.receive())
