"""The threads that keep sessions' work off their event loops: rendering, and camera tracking."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .arrays import Pixels
from .backends import usable_cores
from .motion import Motion
from .render.generator import Generator

Item = TypeVar("Item")
RenderInput = tuple[object, Motion]  # a scene and its motion


@dataclass(frozen=True, slots=True)
class _RenderJob:
    drive: Callable[[], RenderInput]
    image: Future[Pixels]


class Scheduler:
    """On the CPU each frame goes to a free thread. A GPU gets all that are due as one batch."""

    def __init__(self, threads: Executor) -> None:
        self._threads, self._lock = threads, threading.Lock()
        # A generator has a queue for as long as a thread is collecting its batch, or is about to.
        self._queues: dict[Generator[Any], deque[_RenderJob]] = {}

    def submit(self, generator: Generator[Any], drive: Callable[[], RenderInput]) -> Future[Pixels]:
        """Call `drive` and render its result. One thread does both, which saves a hand-over."""
        job = _RenderJob(drive, Future())
        job.image.set_running_or_notify_cancel()  # A driver's step cannot be undone.
        if generator.max_batch == 1:
            self._threads.submit(lambda: _render(generator, _drive(job)))
            return job.image
        with self._lock:
            if generator not in self._queues:
                self._threads.submit(self._collect_batch, generator)
            self._queues.setdefault(generator, deque()).append(job)
        return job.image

    def _collect_batch(self, generator: Generator[Any]) -> None:
        """Drive jobs until none is queued, then render them. Later jobs go to another thread."""
        batch: list[tuple[_RenderJob, RenderInput]] = []
        while job := self._next_job(generator, full=len(batch) == generator.max_batch):
            batch += _drive(job)
        _render(generator, batch)

    def _next_job(self, generator: Generator[Any], full: bool) -> _RenderJob | None:
        with self._lock:
            if not self._queues[generator]:
                del self._queues[generator]
            elif full:
                self._threads.submit(self._collect_batch, generator)
            else:
                return self._queues[generator].popleft()
        return None


def _drive(job: _RenderJob) -> list[tuple[_RenderJob, RenderInput]]:
    """A batch of this job, which is empty if the job's driver has failed."""
    try:
        return [(job, job.drive())]
    except Exception as error:
        job.image.set_exception(error)
        return []


def _render(generator: Generator[Any], batch: list[tuple[_RenderJob, RenderInput]]) -> None:
    if not batch:
        return
    try:
        images = generator.render([render_input for _, render_input in batch])
    except Exception as error:
        if len(batch) == 1:
            batch[0][0].image.set_exception(error)
            return
        for entry in batch:  # The fault may be one session's alone.
            _render(generator, [entry])
    else:
        for (job, _), image in zip(batch, images, strict=True):
            job.image.set_result(image)


# The pool's threads start when they are first needed.
SCHEDULER = Scheduler(ThreadPoolExecutor(usable_cores(), thread_name_prefix="lipflap-render"))


class LatestItemThread(Generic[Item]):
    """A thread that processes only the newest item, so that a fast camera builds no backlog.

    `cleanup` runs on the same thread after `close`.
    """

    def __init__(self, process: Callable[[Item], None], cleanup: Callable[[], None]) -> None:
        self._process, self._cleanup = process, cleanup
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="lipflap-track")
        self._latest: deque[Item] = deque(maxlen=1)
        self._job: Future[None] | None = None
        self._error: Exception | None = None

    def offer(self, item: Item) -> None:
        """Replace the waiting item. Raises any error from the processing of an earlier item."""
        if self._error:
            raise self._error
        self._latest.append(item)
        if self._job is None or self._job.running() or self._job.done():
            self._job = self._thread.submit(self._run)

    def close(self) -> None:
        self._thread.submit(self._cleanup)
        self._thread.shutdown(wait=False)

    def _run(self) -> None:
        try:
            if self._latest:
                self._process(self._latest.popleft())
        except Exception as error:
            self._error = error
