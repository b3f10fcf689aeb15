from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from lipflap.engine.scheduler import Scheduler


class Later(Executor):
    def __init__(self):
        self.work = []

    def submit(self, work, *arguments):
        self.work.append(partial(work, *arguments))

    def run(self):
        while self.work:
            self.work.pop(0)()


class Echo:
    def __init__(self, batch):
        self.max_batch, self.batches = batch, []

    def render(self, batch):
        self.batches.append("".join(scene for scene, _ in batch))
        return [f"{scene} at {6 // motion}" for scene, motion in batch]


def submit(scheduler, generator, scene, move=lambda *_: 1):
    return scheduler.submit(SimpleNamespace(generator=generator, scene=scene, move=move), [], None)


@pytest.mark.parametrize(
    ("most", "batches"), [(1, list("abcde")), (2, ["ab", "cd", "e"]), (64, ["abcde"])]
)
def test_frames_that_are_due_together_are_batched_as_the_generator_likes(most, batches):
    workers, generator, other = Later(), Echo(most), Echo(most)
    scheduler = Scheduler(workers)
    images = [submit(scheduler, other if scene == "x" else generator, scene) for scene in "abxcde"]
    workers.run()
    assert (generator.batches, other.batches) == (batches, ["x"])
    assert [image.result(0) for image in images] == [f"{scene} at 6" for scene in "abxcde"]


def test_a_frame_that_falls_due_while_others_are_being_moved_joins_their_batch():
    workers, generator = Later(), Echo(64)
    scheduler = Scheduler(workers)
    submit(scheduler, generator, "a", lambda *_: submit(scheduler, generator, "b") and 1)
    workers.run()
    submit(scheduler, generator, "c")
    workers.run()
    assert generator.batches == ["ab", "c"]


@pytest.mark.parametrize("most", [1, 64])
@pytest.mark.parametrize("fault", [lambda *_: 1 // 0, lambda *_: 0], ids=["moving", "drawing"])
def test_a_fault_harms_only_its_own_frame(fault, most):
    workers, generator = Later(), Echo(most)
    scheduler = Scheduler(workers)
    first, broken = submit(scheduler, generator, "a"), submit(scheduler, generator, "b", fault)
    last = submit(scheduler, generator, "c")
    workers.run()
    assert (first.result(0), last.result(0)) == ("a at 6", "c at 6")
    with pytest.raises(ZeroDivisionError):
        broken.result(0)


def test_no_frame_is_lost_among_many_threads():
    with ThreadPoolExecutor(4) as workers, ThreadPoolExecutor(4) as sessions:
        ask = partial(submit, Scheduler(workers), Echo(4))
        images = sessions.map(lambda scene: ask(str(scene)).result(10), range(500))
        assert list(images) == [f"{scene} at 6" for scene in range(500)]
