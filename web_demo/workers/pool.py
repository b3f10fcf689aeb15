"""Spreads independent calls over processes, as the GIL holds each process to about one core.

The main process runs the first few calls. A worker is spawned shortly before it is needed.
"""

import asyncio
import logging
import multiprocessing
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from ...engine import InputError
from ..avatar_service import AvatarService, SessionFactory
from ..call import IndependentCall
from ..capacity import CALLS_PER_CORE, Capacity, Slot
from ..protocol import ApiError
from ..stage.independent import CallHost
from ..tasks import run_until_first
from ..transport.websocket import MessageStream
from .ipc import open_channel, serve_rpc
from .worker import run_worker

IDLE_TIMEOUT = 120  # seconds for which a worker is kept with no call
_SPAWN_LOAD = CALLS_PER_CORE - 1  # the load on every process at which one more is spawned
_EXIT_TIMEOUT = 3  # seconds, after which a stopped worker is killed
_POLL_INTERVAL = 0.25  # seconds

_log = logging.getLogger(__name__)


class WorkerPool:
    """In this class, None in place of a worker stands for the main process."""

    def __init__(
        self,
        service: AvatarService,
        capacity: Capacity,
        processes: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._service, self._capacity, self._processes = service, capacity, processes
        self._clock = clock
        self._workers: dict[_Worker, asyncio.Task[None]] = {}  # each with its supervisor

    async def run(
        self, call: IndependentCall, host: CallHost, stream: MessageStream | None
    ) -> InputError | None:
        """As `IndependentCall.run`, in the least loaded process."""
        worker = self._choose()
        (slots := self._slots(worker)).add(host.slot)
        try:
            self.spawn_if_busy()
            if worker:
                return await worker.run(call, host, stream)
            return await call.run(host, stream, self._service.session_factory)
        finally:
            slots.discard(host.slot)

    def spawn_if_busy(self) -> None:
        available = self._available()
        if len(available) < self._processes and min(map(self._load, available)) >= _SPAWN_LOAD:
            worker = _Worker(self._service.session_factory)
            self._workers[worker] = asyncio.create_task(self._supervise(worker))

    async def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        await asyncio.gather(*self._workers.values())

    def _slots(self, worker: "_Worker | None") -> set[Slot]:
        return worker.slots if worker else self._capacity.main_slots

    def _load(self, worker: "_Worker | None") -> float:
        return self._capacity.load(self._slots(worker))

    def _available(self) -> "list[_Worker | None]":
        return [None, *(worker for worker in self._workers if worker.is_running())]

    def _choose(self) -> "_Worker | None":
        """The least loaded process, but no worker that is still starting while another has room."""

        def rank(worker: _Worker | None) -> tuple[bool, bool, float]:
            load = self._load(worker)
            return load >= CALLS_PER_CORE, worker is not None and not worker.is_ready(), load

        return min(self._available(), key=rank)

    async def _supervise(self, worker: "_Worker") -> None:
        """Stop the worker once it has been unneeded for `IDLE_TIMEOUT`, and reap its process."""
        needed_at = self._clock()
        while worker.is_running():
            others = (self._load(each) for each in self._available() if each is not worker)
            if worker.slots or min(others) >= _SPAWN_LOAD:
                needed_at = self._clock()
            elif self._clock() > needed_at + IDLE_TIMEOUT:
                worker.stop()
            await asyncio.sleep(_POLL_INTERVAL)
        if not worker.stopped:
            _log.warning("a worker process has died, and its calls with it")
            worker.stop()
        await worker.join()
        del self._workers[worker]


class _Worker:
    """The main process's handle on one worker process."""

    def __init__(self, session_factory: SessionFactory) -> None:
        context = multiprocessing.get_context("spawn")  # the only method that every system has
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=run_worker, args=(child_pipe, session_factory))
        with child_pipe:
            self._process.start()
        self.slots: set[Slot] = set()
        self.stopped, self._exited = False, asyncio.Event()

    def is_running(self) -> bool:
        return not self.stopped and self._process.is_alive()

    def is_ready(self) -> bool:
        """A worker that has warmed up sends one message, which is left unread."""
        with suppress(OSError):
            return self._pipe.poll()
        return False

    async def run(
        self, call: IndependentCall, host: CallHost, stream: MessageStream | None
    ) -> InputError | None:
        # A broken channel is the worker's failure, or else the client has left and hears nothing.
        failure: InputError | None = ApiError("internal", "The call's process has ended.")

        async def serve_host() -> None:
            nonlocal failure
            control.post(call)
            failure = await serve_rpc(control, host)

        async with AsyncExitStack() as stack:
            pairs = [socket.socketpair() for _ in range(2 if stream else 1)]
            for end in (end for pair in pairs for end in pair):
                stack.enter_context(end)
            control, *data = [await stack.enter_async_context(open_channel(a)) for a, _ in pairs]
            with suppress(OSError):
                self._pipe.send([child_end for _, child_end in pairs])
                for _, child_end in pairs:
                    child_end.close()
                jobs = [serve_host(), self._exited.wait()]
                if stream:
                    jobs += [_forward(data[0], stream), _forward(stream, data[0])]
                await run_until_first(*jobs)
        return failure

    def stop(self) -> None:
        self.stopped = True
        self._pipe.close()

    async def join(self) -> None:
        await asyncio.to_thread(self._process.join, _EXIT_TIMEOUT)
        self._process.kill()
        await asyncio.to_thread(self._process.join)
        self._exited.set()


async def _forward(source: MessageStream, sink: MessageStream) -> None:
    while True:
        await sink.send(await source.receive())
