"""When a clean recording's speaker is speaking: the gate's labels."""

import numpy as np
from scipy.signal import butter, sosfilt

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK, RATE

_HOLD, _FADE = 9, 4  # frames after the last sound: lips stay busy through a short pause
_RUMBLE = butter(2, 150, "highpass", fs=RATE, output="sos")


def audible(sound: Floats) -> Floats:
    """One for each frame that is near the recording's loud parts and clear of its floor."""
    blocks = np.asarray(sosfilt(_RUMBLE, sound)).reshape(-1, BLOCK)
    decibels = 10 * np.log10((blocks**2).mean(axis=1) + 1e-12)
    floor, loud = np.percentile(decibels, [3, 95])
    return (decibels > np.clip(floor + 10, loud - 32, loud - 18)).astype(np.float32)


def speaking(heard: Floats) -> Floats:
    """The gate that follows from `audible` frames."""
    frames = np.arange(len(heard))
    last = np.maximum.accumulate(np.where(heard > 0.5, frames, -_HOLD - _FADE))
    return np.clip((_HOLD + _FADE - (frames - last)) / _FADE, 0, 1).astype(np.float32)
