from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import pytest

from lipflap.engine.scheduler import Scheduler


class ManualExecutor(Executor):
    def __init__(self):
        self.work = []

    def submit(self, work, *arguments):
        self.work.append(partial(work, *arguments))

    def run(self):
        while self.work:
            self.work.pop(0)()


class FakeGenerator:
    def __init__(self, batch):
        self.max_batch, self.batches = batch, []

    def render(self, batch):
        self.batches.append("".join(scene for scene, _ in batch))
        return [f"{scene} at {6 // motion}" for scene, motion in batch]


def submit(scheduler, generator, scene, drive=lambda: 1):
    return scheduler.submit(generator, lambda: (scene, drive()))


@pytest.mark.parametrize(
    ("max_batch", "batches"), [(1, list("abcde")), (2, ["ab", "cd", "e"]), (64, ["abcde"])]
)
def test_frames_that_are_due_together_are_batched_up_to_the_generators_limit(max_batch, batches):
    threads, generator, other = ManualExecutor(), FakeGenerator(max_batch), FakeGenerator(max_batch)
    scheduler = Scheduler(threads)
    images = [submit(scheduler, other if scene == "x" else generator, scene) for scene in "abxcde"]
    threads.run()
    assert (generator.batches, other.batches) == (batches, ["x"])
    assert [image.result(0) for image in images] == [f"{scene} at 6" for scene in "abxcde"]


def test_a_frame_that_falls_due_while_others_are_being_driven_joins_their_batch():
    threads, generator = ManualExecutor(), FakeGenerator(64)
    scheduler = Scheduler(threads)
    submit(scheduler, generator, "a", lambda *_: submit(scheduler, generator, "b") and 1)
    threads.run()
    submit(scheduler, generator, "c")
    threads.run()
    assert generator.batches == ["ab", "c"]


@pytest.mark.parametrize("max_batch", [1, 64])
@pytest.mark.parametrize("fault", [lambda *_: 1 // 0, lambda *_: 0], ids=["driving", "rendering"])
def test_a_fault_harms_only_its_own_frame(fault, max_batch):
    threads, generator = ManualExecutor(), FakeGenerator(max_batch)
    scheduler = Scheduler(threads)
    first, broken = submit(scheduler, generator, "a"), submit(scheduler, generator, "b", fault)
    last = submit(scheduler, generator, "c")
    threads.run()
    assert (first.result(0), last.result(0)) == ("a at 6", "c at 6")
    with pytest.raises(ZeroDivisionError):
        broken.result(0)


def test_no_frame_is_lost_among_many_threads():
    with ThreadPoolExecutor(4) as threads, ThreadPoolExecutor(4) as sessions:
        submit_scene = partial(submit, Scheduler(threads), FakeGenerator(4))
        images = sessions.map(lambda scene: submit_scene(str(scene)).result(10), range(500))
        assert list(images) == [f"{scene} at 6" for scene in range(500)]
