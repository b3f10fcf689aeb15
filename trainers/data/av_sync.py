"""Checking a video's sound against its lips, by the lips that the shipped driver makes from it."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, gaussian_filter1d, uniform_filter1d

from ...engine.arrays import Floats
from ...engine.media import FPS

MIN_SYNC_FRAMES = 5 * FPS // 2  # frames of a face; at 29, one clip in twelve would be moved wrongly

_MAX_OFFSET = 12  # frames of offset that are looked for, either way
_MIN_CORRELATION = 0.3  # the correlation under which an offset is a guess, and is not applied
_WINDOW = 4 * FPS
_UNRELATED = 0.17  # the correlation over a window under which the voice is someone else's
_SPEAKING = 0.02  # the deviation of the heard gap over a window, with speech in it


def audio_delay(heard: Floats, seen: Floats) -> float:
    """The seconds by which the sound trails the picture, from the lip gaps that each gives."""
    delay = lag(heard, seen, _MAX_OFFSET)
    agreement = correlation(shift_earlier(heard, round(delay * FPS)), seen)
    return delay if agreement > _MIN_CORRELATION else 0.0


def shift_earlier(values: Floats, steps: int) -> Floats:
    """`values`, that many steps sooner, with zeros where they run out."""
    padded = np.pad(values, abs(steps))
    return padded[abs(steps) + steps :][: len(values)]


def dubbed_frames(heard: Floats, seen: Floats) -> NDArray[np.bool_]:
    """The frames near which there is speech that the lips in the picture do not follow."""

    def mean(values: Floats) -> Floats:
        return uniform_filter1d(values.astype(np.float64), _WINDOW)

    speaking = mean(heard**2) - mean(heard) ** 2 > _SPEAKING**2
    # Only syllables count: two people's pauses can coincide.
    heard, seen = (gap - gaussian_filter1d(gap, 5) for gap in (heard, np.nan_to_num(seen)))
    agreement = mean(heard * seen) / np.sqrt(np.abs(mean(heard**2) * mean(seen**2)) + 1e-9)
    return binary_dilation(speaking & (agreement < _UNRELATED), iterations=FPS).astype(bool)


def correlation(made: Floats, real: Floats) -> float:
    """Pearson's r over the frames where both are known. A gap that never moves scores zero."""
    made, real = finite_pairs(made, real)
    if len(made) < 2 or np.ptp(made) == 0 or np.ptp(real) == 0:
        return 0.0
    return float(np.corrcoef(made, real)[0, 1])


def lag(made: Floats, real: Floats, reach: int = 8) -> float:
    """The seconds by which `made` trails `real`, to within a frame, up to `reach` frames."""
    shifts = np.arange(-reach, reach + 1)
    scores = [correlation(made[max(shift, 0) :], real[max(-shift, 0) :]) for shift in shifts]
    best = int(np.argmax(scores))
    if not any(scores):
        return 0.0
    if best in (0, len(shifts) - 1):
        return float(shifts[best] / FPS)
    before, peak, after = scores[best - 1 : best + 2]
    vertex = 0.5 * (before - after) / (before - 2 * peak + after)
    return float((shifts[best] + vertex) / FPS)


def finite_pairs(made: Floats, real: Floats) -> tuple[Floats, Floats]:
    frames = min(len(made), len(real))
    made, real = made[:frames], real[:frames]
    known = np.isfinite(made) & np.isfinite(real)
    return made[known], real[known]
