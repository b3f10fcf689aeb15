"""The voice that benchmarks and tests use: three sentences by espeak-ng, 0.8 s apart."""

from itertools import islice
from pathlib import Path

import numpy as np
import soxr

from ..engine import Animator, Avatar
from ..engine.arrays import Floats, Pixels
from ..engine.audio.reading import read_sound
from ..engine.performances import spoken

SPEECH_FILE = Path(__file__).with_name("speech.opus")


def load_speech(rate: int) -> Floats:
    """float32 mono at `rate`. It begins with 0.4 s of silence and ends with 0.8 s."""
    chunks, rates = zip(*read_sound(SPEECH_FILE), strict=True)
    return soxr.resample(np.concatenate(chunks), rates[0], rate)


def talking_footage(person: Avatar, frames: int) -> list[Pixels]:
    """What a 640x480 webcam would see of a photographed person who speaks the test voice."""
    made = spoken(Animator(person, size=480), [(load_speech(16_000), 16_000)])
    sides = ((0, 0), (80, 80), (0, 0))
    return [np.pad(frame.image, sides, constant_values=128) for frame in islice(made, frames)]
