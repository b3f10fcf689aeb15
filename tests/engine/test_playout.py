import math

import numpy as np
import pytest

from lipflap.engine import Settings
from lipflap.engine.face.layout import lip_gap
from lipflap.engine.pipeline import Pipeline
from lipflap.engine.playout import LivePlayout, PacedPlayout, SilenceTimer

RATE, BLOCK = 16000, 640


def push(playout, samples, now):
    playout.push(np.ones(samples, np.int16), RATE, now)


@pytest.mark.parametrize("playout_type", [PacedPlayout, LivePlayout])
def test_ending_an_utterance_gives_the_index_of_its_last_frame(playout_type):
    playout = playout_type()
    assert playout.end_utterance() == -1
    push(playout, 2 * BLOCK + 5, now=0)
    assert playout.end_utterance() == playout.end_utterance() == 2
    ticks = [playout.poll(index / 25) for index in range(3)]
    assert [tick.audio[-1].ends_utterance for tick in ticks] == [False, False, True]


def test_a_live_frame_is_due_when_its_look_ahead_arrives_however_late_it_is_polled():
    playout = LivePlayout()
    push(playout, BLOCK, now=10)
    assert playout.poll(10.01) == math.inf
    push(playout, BLOCK, now=10.04)
    push(playout, BLOCK, now=10.08)
    assert playout.poll(10.1).due == 10.04
    assert playout.poll(10.2).due == 10.1  # The second frame had to wait for the first.
    push(playout, BLOCK, now=11)
    assert playout.poll(11.5).due == 11


def test_a_paced_frame_is_due_at_its_deadline_and_an_underrun_moves_the_deadlines():
    playout = PacedPlayout()
    push(playout, 5 * BLOCK, now=0)
    assert playout.poll(100).due == 100
    assert playout.poll(100.01) == pytest.approx(100.04)
    late = playout.poll(100.17)
    assert (late.index, late.due) == (3, pytest.approx(100.04))
    assert playout.poll(100.17) == pytest.approx(100.67)
    push(playout, 2 * BLOCK, now=100.3)
    assert playout.poll(100.3).due == 100.3
    assert playout.poll(100.35).due == pytest.approx(100.34)


def test_a_live_block_is_dated_by_its_first_sample_whatever_chunks_it_came_in():
    playout, now = LivePlayout(), 100.0
    for samples in (160, 160, 1700, 640):
        push(playout, samples, now := now + samples / RATE)
    times = [playout.poll(now).audio[0].captured_at for _ in range(3)]
    assert times == pytest.approx([100, 100.04, 100.08])


def test_silence_starts_after_the_timeout_comes_at_25_fps_and_does_not_burst():
    timer = SilenceTimer(0.25)
    timer.reset(10)
    due = [now for now in np.arange(10.001, 10.4, 0.01) if timer.poll(now)]
    assert due == pytest.approx([10.251, 10.291, 10.331, 10.371])
    assert 1 <= sum(timer.poll(20) for _ in range(10)) <= 2
    timer.reset(20)
    assert not timer.poll(20.2)


def test_an_interrupted_mouth_is_silent_at_once_and_shuts_by_way_of_half_open(avatar, speech):
    def gaps(frames, interrupted_at=math.inf):
        pipeline = Pipeline(avatar, Settings(), seed=0, weights=None, backend="cpu")
        playout = PacedPlayout()
        playout.push(*speech, 0)
        for index in range(frames):
            if index == interrupted_at:
                playout.interrupt()
            tick = playout.poll(index / 25)
            assert index < interrupted_at or not tick.audio[0].input_samples
            yield lip_gap(pipeline.step(tick.audio, tick.lookahead, avatar, Settings()).keypoints)

    spoken = np.array(list(gaps(125)))
    widest = spoken.argmax()
    wide, halfway, *shut = list(gaps(widest + 5, widest + 1))[widest:]
    assert 0.2 * wide < halfway < 0.8 * wide
    assert max(shut) < 0.01
