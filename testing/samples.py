"""Sample inputs for benchmarks and tests: speech, a photo and webcam footage."""

import wave
from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np
import soxr

from ..engine import Animator, Avatar
from ..engine.arrays import Floats, Pixels
from ..engine.audio.pcm import Samples
from ..engine.audio.reading import read_sound
from ..engine.media import FPS
from ..engine.performances import spoken

SPEECH_FILE = Path(__file__).with_name("speech.opus")  # three espeak-ng sentences, 0.8 s apart


def sample_photo() -> Path:
    """scikit-image's astronaut. Needs the `measure` extra."""
    return Path(str(files("skimage.data") / "astronaut.png"))


def load_speech(rate: int) -> Floats:
    """float32 mono at `rate`, with 0.4 s of silence before the speech and 0.8 s after."""
    chunks, rates = zip(*read_sound(SPEECH_FILE), strict=True)
    return soxr.resample(np.concatenate(chunks), rates[0], rate)


def load_speech_int16(rate: int) -> Samples:
    return (load_speech(rate) * 32767).astype(np.int16)


def split_into_blocks(samples: Samples, rate: int) -> np.ndarray:
    """(frames, samples a frame): one 40 ms block per video frame. The remainder is dropped."""
    length = rate // FPS
    return samples[: len(samples) // length * length].reshape(-1, length)


def write_speech_wav(path: Path, rate: int, seconds: int | None = None) -> Path:
    """Writes the sample speech once, or else looped or cut to this length."""
    samples = load_speech_int16(rate)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.resize(samples, seconds * rate if seconds else len(samples)).tobytes())
    return path


def talking_footage(person: Avatar, frames: int) -> list[Pixels]:
    """Simulated 640x480 webcam images of a photo avatar that speaks the sample speech."""
    generated = spoken(Animator(person, size=480), [(load_speech(16_000), 16_000)])
    padding = ((0, 0), (80, 80), (0, 0))
    return [
        np.pad(frame.image, padding, constant_values=128) for frame in islice(generated, frames)
    ]
