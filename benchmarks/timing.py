"""Timing, and the CPU reference that makes times comparable between machines."""

import time
from collections.abc import Callable

import numpy as np


def median_ms(
    work: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The median time of `work` in milliseconds, after one warm-up run."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return 1000 * float(np.median(times))


def cpu_reference_ms() -> float:
    """The CPU reference: milliseconds for numpy to multiply two 1024x1024 FP32 matrices."""
    matrix = np.random.default_rng(0).random((1024, 1024), np.float32)
    other = matrix.copy()
    return median_ms(lambda: matrix @ other, 15)
