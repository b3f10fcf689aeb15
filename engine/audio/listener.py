"""From a stream's blocks, at any sample rate, to the networks' inputs."""

from functools import lru_cache

import numpy as np
from scipy.fft import irfft, rfft

from ..arrays import Floats
from .features import BLOCK, COEFFICIENTS, ROWS, WINDOW_ROWS, Analyser


class Listener:
    def __init__(self) -> None:
        self._analyser = Analyser()
        self._before = np.zeros(0, np.float32)
        self._window = np.zeros((WINDOW_ROWS, COEFFICIENTS), np.float32)

    def hear(self, block: Floats) -> tuple[Floats, Floats]:
        """The MFCC window (WINDOW_ROWS, COEFFICIENTS) and cues (CUES,) that end with this 40 ms."""
        rows, cues = self._analyser(resampled(self._before, block))
        self._before = block.copy()
        self._window = np.concatenate([self._window[ROWS:], rows])
        return self._window, cues[0]


def resampled(before: Floats, block: Floats) -> Floats:
    """A block as BLOCK samples, using no sound past its end.

    A streaming resampler holds samples back, which would add to the look-ahead. This one takes
    the past from the block `before`, and the future from the block's own mirror image.
    """
    size = len(block)
    if size == BLOCK:
        return block
    past = np.zeros(size // 2, np.float32)
    known = min(len(before), len(past))
    past[len(past) - known :] = before[len(before) - known :]
    future = 2 * block[-1] - block[-2 : -2 - (size - len(past)) : -1]
    fade_out, band = _tapers(size)
    spectrum = np.asarray(rfft(np.concatenate([block, future * fade_out, past])))
    return np.asarray(irfft(spectrum[: len(band)] * band, 2 * BLOCK))[:BLOCK]


@lru_cache(maxsize=16)
def _tapers(size: int) -> tuple[Floats, Floats]:
    """The fade of the mirror image, and the gain of each frequency that both rates can hold."""
    fade_out = np.cos(np.linspace(0, np.pi / 2, size - size // 2)) ** 2
    edge = np.clip(np.linspace(20, 0, min(size, BLOCK) + 1), 0, 1)
    band = np.sin(np.pi / 2 * edge) ** 2 * BLOCK / size
    return fade_out.astype(np.float32), band.astype(np.float32)
