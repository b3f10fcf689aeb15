"""The benchmarks that measure delays in a real Chromium."""

import os

import pytest

from lipflap.benchmarks.latency import measure_latency
from lipflap.benchmarks.overlay_sync import ADVICE_SECONDS, measure_sync
from lipflap.testing.browser import NO_CHROMIUM, find_chromium

pytestmark = pytest.mark.skipif(
    not find_chromium() and os.environ.get("CI") != "true", reason=NO_CHROMIUM
)


def test_the_latency_benchmark_finds_no_frame_shown_before_its_look_ahead_was_spoken(avatar):
    latency = measure_latency(avatar, seconds=3)
    assert 70 < latency.median <= latency.p95
    assert latency.estimate > 80
    assert 0 < latency.shown <= 1


def test_the_advised_sync_offset_is_the_overlays_true_delay_on_a_slow_network(character):
    # Three readings: on a busy machine, the first can still hold the backlog of the call's start.
    sync = measure_sync(character, size=128, round_trip_ms=300, seconds=3 * ADVICE_SECONDS)
    # Both are medians of the same frames, so load lengthens both.
    # Counting the network twice would add over a quarter.
    assert sync.measured_ms > 380 and sync.advised_ms == pytest.approx(sync.measured_ms, rel=0.2)
