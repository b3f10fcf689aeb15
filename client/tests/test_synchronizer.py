"""On a simulated clock that ticks in milliseconds. An image here is just its number, from 1."""

import numpy as np
import pytest

from lipflap_client.synchronizer import AvSynchronizer, SyncedFrame

RATE, BLOCK = 8000, 320
SPEECH = np.arange(1, 20 * BLOCK + 101, dtype=np.int16).tobytes()  # 20 blocks and a bit
COVERED = [BLOCK] * 20 + [100]


@pytest.fixture
def synchronizer():
    synchronizer = AvSynchronizer(RATE)
    synchronizer.connect()
    synchronizer.add_image("rest", 0, 0)
    synchronizer.poll(0)
    synchronizer.push(SPEECH, 0)
    synchronizer.end_utterance()
    return synchronizer


def run(synchronizer, arrivals, start=0, stop=3000):
    """`arrivals` are (time, samples covered). Returns each (time, frame)."""
    frames = []
    for now in range(start, stop):
        for image, (time, spoken) in enumerate(arrivals, 1):
            if time == now:
                synchronizer.add_image(image, spoken, now / 1000)
        while isinstance(frame := synchronizer.poll(now / 1000), SyncedFrame):
            frames.append((now, frame))
    return frames


def on_time(covered=COVERED):
    return [(60 + 40 * index, spoken) for index, spoken in enumerate(covered)]


def assert_whole_and_without_a_gap(frames):
    spoken = [(time, frame) for time, frame in frames if frame.speech]
    assert b"".join(frame.speech for _, frame in spoken) == SPEECH
    assert [frame for _, frame in frames if frame.ends_utterance] == [spoken[-1][1]]
    runs_dry = spoken[0][0] + 1
    for time, frame in spoken:
        assert time <= runs_dry
        runs_dry += len(frame.speech) / 2 / RATE * 1000


def test_each_image_goes_with_the_speech_that_it_shows(synchronizer):
    frames = run(synchronizer, on_time())
    assert_whole_and_without_a_gap(frames)
    assert [(frame.image, len(frame.speech) // 2) for _, frame in frames] == list(
        enumerate(COVERED, 1)
    )


def test_a_stall_costs_images_but_no_speech_and_then_they_are_in_step_again(synchronizer):
    arrivals = [(620 if 200 < time < 620 else time, spoken) for time, spoken in on_time()]
    frames = run(synchronizer, arrivals)
    assert_whole_and_without_a_gap(frames)
    assert [frame.image for _, frame in frames] == [1, 2, 3, *[4] * 11, *range(15, 22)]


def test_jitter_leaves_no_gap(synchronizer):
    times = np.maximum.accumulate([t + np.random.default_rng(t).integers(70) for t, _ in on_time()])
    assert_whole_and_without_a_gap(run(synchronizer, list(zip(times, COVERED, strict=True))))


def test_skipped_images_still_give_one_frame_for_each_40_ms(synchronizer):
    frames = run(synchronizer, [(60, BLOCK), (100, 19 * BLOCK + 100)])
    assert [len(frame.speech) // 2 for _, frame in frames] == COVERED


def test_a_paused_consumer_gets_all_the_speech_and_no_stale_idling(synchronizer):
    for index, spoken in enumerate([0, 0, *COVERED, 0, 0]):
        synchronizer.add_image(index, spoken, index / 25)
    frames = run(synchronizer, [], 5000, 6000)
    assert [frame.image for _, frame in frames] == list(range(2, 23))
    assert [frame.pts for _, frame in frames] == pytest.approx(5 + np.arange(21) / 25)
    assert [time for time, _ in frames[1:]] == pytest.approx(5000 + 40 * np.arange(20), abs=1.1)


def test_with_no_connection_the_speech_and_the_idling_go_on_at_25_fps(synchronizer):
    frames = run(synchronizer, on_time()[:5], stop=230)
    synchronizer.disconnect("rest")
    frames += run(synchronizer, [], 230, 3000)
    assert_whole_and_without_a_gap(frames)
    assert {frame.image for _, frame in frames[5:]} == {"rest"}
    assert np.diff([frame.pts for _, frame in frames]) == pytest.approx(0.04)
    assert frames[-1][0] > 2950


def test_a_new_connection_is_sent_all_the_speech_if_that_has_not_begun(synchronizer):
    synchronizer.push(b"next", 0)
    synchronizer.disconnect("rest")
    assert synchronizer.connect() == [SPEECH, None, b"next"]


def test_a_new_connection_is_sent_running_speech_from_200_ms_ahead(synchronizer):
    run(synchronizer, on_time()[:5], stop=230)
    synchronizer.disconnect("rest")
    assert synchronizer.connect() == [SPEECH[10 * BLOCK * 2 :], None, b""]


def test_after_a_dropped_connection_the_queued_images_come_before_the_resting_one(synchronizer):
    for image in 1, 2, 3:
        synchronizer.add_image(image, BLOCK, 0)
    synchronizer.disconnect("rest")
    assert [frame.image for _, frame in run(synchronizer, [], stop=200)] == [
        1,
        2,
        3,
        "rest",
        "rest",
    ]


@pytest.mark.parametrize(("interval", "needed"), [(0, False), (40, True)])
def test_late_images_need_a_seek_if_they_come_in_real_time_and_not_in_a_burst(
    synchronizer, interval, needed
):
    run(
        synchronizer,
        [(1000 + interval * index, BLOCK) for index in range(10)],
        stop=1001 + 9 * interval,
    )
    assert synchronizer.needs_seek(1.4) == needed


def test_an_interruption_tells_how_much_was_played_and_drops_the_rest(synchronizer):
    run(synchronizer, on_time()[:5], stop=230)
    synchronizer.add_image("waiting", BLOCK, 0.23)
    assert synchronizer.interrupt() == 5 * BLOCK
    assert run(synchronizer, [(300, 0)], 230) == [(300, SyncedFrame(1, b"", False, 0.3))]


def test_an_end_that_comes_after_its_speech_has_played_marks_the_next_frame(synchronizer):
    synchronizer.interrupt()
    synchronizer.push(SPEECH, 0)
    assert not any(frame.ends_utterance for _, frame in run(synchronizer, on_time()))
    assert synchronizer.end_utterance() and not synchronizer.end_utterance()
    assert run(synchronizer, [(3000, 0)], 3000, 3100) == [(3000, SyncedFrame(1, b"", True, 3.0))]
