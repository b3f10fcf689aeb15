from concurrent.futures import Executor
from types import SimpleNamespace

import pytest

from lipflap.engine.scheduler import Scheduler


class Later(Executor):
    def __init__(self):
        self.work = []

    def submit(self, work):
        self.work.append(work)


class Echo:
    def __init__(self):
        self.batches = []

    def render(self, batch):
        self.batches.append(batch)
        return [f"{scene} at {motion}" for scene, motion in batch]


def test_frames_that_are_due_together_are_one_batch_and_a_fault_harms_only_its_own():
    workers, generator = Later(), Echo()
    scheduler = Scheduler(workers)
    puppets = [
        SimpleNamespace(generator=generator, scene=scene, move=lambda _, ahead: 6 // ahead)
        for scene in "abc"
    ]
    first, broken, last = (
        scheduler.submit(puppet, [], ahead)
        for puppet, ahead in zip(puppets, [1, 0, 2], strict=True)
    )
    for work in workers.work:
        work()
    assert generator.batches == [[("a", 6), ("c", 3)]]
    assert (first.result(), last.result()) == ("a at 6", "c at 3")
    with pytest.raises(ZeroDivisionError):
        broken.result()
