"""Audio-visual sync: finding a video's audio offset, and stretches with another speaker's voice.

Both compare the tracked lip gap with the gap that the shipped driver predicts from the audio. Gaps
are (frames,), in eye distances, and NaN where there is no face.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, gaussian_filter1d, uniform_filter1d

from ...engine.arrays import Floats
from ...engine.media import FPS

MIN_SYNC_FRAMES = 5 * FPS // 2  # with a face; at 29 frames, one clip in twelve gets a wrong offset

_MAX_OFFSET = 12  # frames, in either direction
_MIN_CORRELATION = 0.3  # an offset with a weaker correlation is not applied
_WINDOW_FRAMES = 4 * FPS
_DUBBED_CORRELATION = 0.17  # a window with a weaker correlation has another speaker's voice
_SPEECH_STD = 0.02  # the predicted gap's standard deviation in a window with speech


def audio_delay(predicted: Floats, tracked: Floats) -> float:
    """The seconds by which the audio trails the video; 0 if the estimate is unreliable."""
    delay = lag(predicted, tracked, _MAX_OFFSET)
    agreement = correlation(shift_earlier(predicted, round(delay * FPS)), tracked)
    return delay if agreement > _MIN_CORRELATION else 0.0


def shift_earlier(values: Floats, steps: int) -> Floats:
    """`values` shifted `steps` earlier (later if negative), padded with zeros."""
    padded = np.pad(values, abs(steps))
    return padded[abs(steps) + steps :][: len(values)]


def dubbed_frames(predicted: Floats, tracked: Floats) -> NDArray[np.bool_]:
    """A mask of the frames near speech that the tracked lips do not follow."""

    def mean(values: Floats) -> Floats:
        return uniform_filter1d(values.astype(np.float64), _WINDOW_FRAMES)

    speaking = mean(predicted**2) - mean(predicted) ** 2 > _SPEECH_STD**2
    # High-pass to syllable rate, as two speakers' pauses can coincide.
    predicted, tracked = (
        gap - gaussian_filter1d(gap, 5) for gap in (predicted, np.nan_to_num(tracked))
    )
    power = np.abs(mean(predicted**2) * mean(tracked**2))
    unrelated = mean(predicted * tracked) / np.sqrt(power + 1e-9) < _DUBBED_CORRELATION
    return binary_dilation(speaking & unrelated, iterations=FPS).astype(bool)


def correlation(generated: Floats, real: Floats) -> float:
    """Pearson's r over the frames where both are finite. A constant gap scores zero."""
    generated, real = finite_pairs(generated, real)
    if len(generated) < 2 or np.ptp(generated) == 0 or np.ptp(real) == 0:
        return 0.0
    return float(np.corrcoef(generated, real)[0, 1])


def lag(generated: Floats, real: Floats, max_shift: int = 8) -> float:
    """The seconds by which `generated` trails `real`, searched over `max_shift` frames each way.

    A parabola through the cross-correlation's peak gives sub-frame precision.
    """
    shifts = np.arange(-max_shift, max_shift + 1)
    scores = [correlation(generated[max(shift, 0) :], real[max(-shift, 0) :]) for shift in shifts]
    best = int(np.argmax(scores))
    if not any(scores):
        return 0.0
    if best in (0, len(shifts) - 1):
        return float(shifts[best] / FPS)
    before, peak, after = scores[best - 1 : best + 2]
    vertex = 0.5 * (before - after) / (before - 2 * peak + after)
    return float((shifts[best] + vertex) / FPS)


def finite_pairs(generated: Floats, real: Floats) -> tuple[Floats, Floats]:
    """Both series cut to one length, without the frames where either is NaN."""
    frames = min(len(generated), len(real))
    generated, real = generated[:frames], real[:frames]
    finite = np.isfinite(generated) & np.isfinite(real)
    return generated[finite], real[finite]
