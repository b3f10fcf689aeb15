"""Makes the images of all sessions in the process, away from their event loops."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .arrays import Pixels
from .backends import usable_cores
from .motion import Motion
from .render.generator import Generator

if TYPE_CHECKING:
    from .audio.pcm import AudioBlock
    from .pipeline import Pipeline


@dataclass(frozen=True, slots=True)
class _Job:
    puppet: "Pipeline"
    sound: Sequence["AudioBlock"]
    ahead: "AudioBlock"
    image: Future[Pixels]


class Scheduler:
    """On the CPU each frame goes to a free worker. A GPU gets all that are due as one batch."""

    def __init__(self, workers: Executor) -> None:
        self._workers, self._lock = workers, threading.Lock()
        # A generator is here for as long as a worker is gathering its jobs, or is about to.
        self._due: dict[Generator[Any], deque[_Job]] = {}

    def submit(
        self, puppet: "Pipeline", sound: Sequence["AudioBlock"], ahead: "AudioBlock"
    ) -> Future[Pixels]:
        """The image of `puppet.move(sound, ahead)`. A puppet may have one job at a time."""
        job, generator = _Job(puppet, sound, ahead, Future()), puppet.generator
        job.image.set_running_or_notify_cancel()  # a driver cannot take back a step
        if generator.max_batch == 1:
            self._workers.submit(lambda: _render(generator, _moved(job)))
            return job.image
        with self._lock:
            if generator not in self._due:
                self._workers.submit(self._gather, generator)
            self._due.setdefault(generator, deque()).append(job)
        return job.image

    def _gather(self, generator: Generator[Any]) -> None:
        """Move puppets until none is due, and leave any that come later to another worker."""
        batch: list[tuple[_Job, Motion]] = []
        while job := self._next(generator, full=len(batch) == generator.max_batch):
            batch += _moved(job)
        _render(generator, batch)

    def _next(self, generator: Generator[Any], full: bool) -> _Job | None:
        with self._lock:
            if not self._due[generator]:
                del self._due[generator]
            elif full:
                self._workers.submit(self._gather, generator)
            else:
                return self._due[generator].popleft()
        return None


def _moved(job: _Job) -> list[tuple[_Job, Motion]]:
    """The job with its motion, or nothing if its driver has failed."""
    try:
        return [(job, job.puppet.step(job.sound, job.ahead))]
    except Exception as error:
        job.image.set_exception(error)
        return []


def _render(generator: Generator[Any], batch: list[tuple[_Job, Motion]]) -> None:
    if not batch:
        return
    try:
        images = generator.render([(job.puppet.scene, motion) for job, motion in batch])
    except Exception as error:
        if len(batch) == 1:
            batch[0][0].image.set_exception(error)
            return
        for one in batch:  # The fault may be one session's alone.
            _render(generator, [one])
    else:
        for (job, _), image in zip(batch, images, strict=True):
            job.image.set_result(image)


# Its threads start when they are first needed.
SCHEDULER = Scheduler(ThreadPoolExecutor(usable_cores(), thread_name_prefix="lipflap-render"))
