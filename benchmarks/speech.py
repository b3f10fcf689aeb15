"""The voice that benchmarks and tests use: three sentences by espeak-ng, 0.8 s apart."""

from pathlib import Path

import numpy as np
import soxr

from ..engine.arrays import Floats
from ..engine.audio.reading import read_sound

SPEECH_FILE = Path(__file__).with_name("speech.opus")


def load_speech(rate: int) -> Floats:
    """float32 mono at `rate`. It begins with 0.4 s of silence and ends with 0.8 s."""
    chunks, rates = zip(*read_sound(SPEECH_FILE), strict=True)
    return soxr.resample(np.concatenate(chunks), rates[0], rate)
