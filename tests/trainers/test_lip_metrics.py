import numpy as np
import pytest

from lipflap.trainers import lip_metrics
from lipflap.trainers.data.av_sync import correlation, lag

REAL = np.array([0.1, 0.1, 0.1, 0.05, 0.01, 0.0, 0.05, 0.1, 0.1, 0.1, 0.01, 0.1, 0.1, 0.0, 0.0])


def syllables(delay):
    time = np.arange(300) / 25 - delay
    return np.sin(2 * np.pi * 2.1 * time) + np.sin(2 * np.pi * 3.4 * time) + np.sin(5 * time)


def test_correlation_passes_over_frames_with_no_face_and_scores_a_still_mouth_zero():
    assert correlation(np.array([1, 2, np.nan, 3]), np.array([2, 4, 9, 6])) == 1
    assert correlation(np.zeros(len(REAL)), REAL) == 0


@pytest.mark.parametrize("delay", [-0.13, 0, 0.02, 0.2])
def test_lag_is_found_to_within_a_few_milliseconds(delay):
    assert lag(syllables(delay), syllables(0)) == pytest.approx(delay, abs=0.004)


def test_a_closure_needs_an_opening_on_both_sides():
    assert lip_metrics.count_closures(REAL, REAL) == (2, 2)
    assert lip_metrics.count_closures(np.zeros(len(REAL)), REAL) == (0, 2)
    assert lip_metrics.count_closures(REAL + 0.03, REAL) == (0, 2)


def test_a_closure_may_be_one_frame_off_but_not_two():
    real, predicted = np.full(11, 0.1), np.full((2, 11), 0.1)
    real[5] = predicted[0, 6] = predicted[1, 7] = 0
    assert [lip_metrics.count_closures(gaps, real) for gaps in predicted] == [(1, 1), (0, 1)]


def test_range_and_open_fraction():
    assert lip_metrics.range_ratio(REAL / 2 + 1, REAL) == pytest.approx(0.5)
    assert lip_metrics.open_fraction(np.array([0.1] * 14 + [0.02] * 9)) == pytest.approx(0.1)
