"""Makes the images of all sessions in the process, away from their event loops."""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .arrays import Pixels
from .audio.blocks import Block
from .generators.generator import Generator
from .motion import Motion
from .puppet import Puppet

_BATCH = 8  # no image is handed over until its whole batch is done


@dataclass(frozen=True, slots=True)
class _Job:
    puppet: Puppet
    sound: Sequence[Block]
    ahead: Block
    image: Future[Pixels]


class Scheduler:
    """A free worker takes the jobs that are due and renders them as one batch."""

    def __init__(self, workers: Executor) -> None:
        self._workers = workers
        self._due: deque[_Job] = deque()

    def submit(self, puppet: Puppet, sound: Sequence[Block], ahead: Block) -> Future[Pixels]:
        """The image of `puppet.move(sound, ahead)`. A puppet may have one job at a time."""
        job = _Job(puppet, sound, ahead, Future())
        job.image.set_running_or_notify_cancel()  # a driver cannot take back a step
        self._due.append(job)
        self._workers.submit(self._work)
        return job.image

    def _work(self) -> None:
        batches: defaultdict[Generator[Any], list[tuple[_Job, Motion]]] = defaultdict(list)
        for job in self._take():
            try:
                batches[job.puppet.generator].append((job, job.puppet.move(job.sound, job.ahead)))
            except Exception as error:
                job.image.set_exception(error)
        for generator, batch in batches.items():
            try:
                images = generator.render([(job.puppet.scene, motion) for job, motion in batch])
            except Exception as error:
                for job, _ in batch:
                    job.image.set_exception(error)
            else:
                for (job, _), image in zip(batch, images, strict=True):
                    job.image.set_result(image)

    def _take(self) -> list[_Job]:
        jobs = []
        with suppress(IndexError):  # other workers take from the same queue
            while len(jobs) < _BATCH:
                jobs.append(self._due.popleft())
        return jobs


# Its threads start when they are first needed.
SCHEDULER = Scheduler(ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lipflap-render"))
