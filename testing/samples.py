"""Sample inputs for benchmarks and tests: speech, a photo and webcam footage."""

from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np
import soxr

from ..engine import Animator, Avatar
from ..engine.arrays import Floats, Pixels
from ..engine.audio.reading import read_sound
from ..engine.performances import spoken

SPEECH_FILE = Path(__file__).with_name("speech.opus")  # three espeak-ng sentences, 0.8 s apart


def sample_photo() -> Path:
    """scikit-image's astronaut. Needs the `measure` extra."""
    return Path(str(files("skimage.data") / "astronaut.png"))


def load_speech(rate: int) -> Floats:
    """float32 mono at `rate`, with 0.4 s of silence before the speech and 0.8 s after."""
    chunks, rates = zip(*read_sound(SPEECH_FILE), strict=True)
    return soxr.resample(np.concatenate(chunks), rates[0], rate)


def talking_footage(person: Avatar, frames: int) -> list[Pixels]:
    """Simulated 640x480 webcam images of a photo avatar that speaks the sample speech."""
    generated = spoken(Animator(person, size=480), [(load_speech(16_000), 16_000)])
    padding = ((0, 0), (80, 80), (0, 0))
    return [
        np.pad(frame.image, padding, constant_values=128) for frame in islice(generated, frames)
    ]
