"""Sample inputs for benchmarks and tests: speech, photos and videos of a talking face."""

import wave
from importlib.resources import files
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import soxr
from PIL import ExifTags, Image

from ..engine import Animator, Avatar
from ..engine.arrays import Floats, Pixels
from ..engine.audio.pcm import Samples
from ..engine.audio.reading import read_sound
from ..engine.media import FPS
from ..engine.performances import spoken

SPEECH_FILE = Path(__file__).with_name("speech.opus")  # three espeak-ng sentences, 0.8 s apart
_PHONE_FPS = 60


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


def write_phone_photo(path: Path) -> Path:
    """48 megapixels with sensor noise, stored sideways with an EXIF orientation as phones do."""
    upright = Image.open(sample_photo()).crop((100, 0, 355, 340))
    pixels = cv2.resize(np.asarray(upright.transpose(Image.Transpose.ROTATE_90)), (8064, 6048))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(cv2.add(pixels, _sensor_noise(pixels.shape, 0))).save(
        path, quality=92, exif=exif
    )
    return path


def write_phone_video(path: Path, seconds: int) -> Path:
    """1080p at 60 fps and 16 Mbit/s, of someone talking."""
    footage = talking_footage(Avatar.load(sample_photo()), seconds * FPS)
    noises = [_sensor_noise((1080, 1920, 3), seed) for seed in range(4)]
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", _PHONE_FPS, options={"preset": "superfast"})
        video.width, video.height, video.bit_rate = 1920, 1080, 16_000_000
        for index in range(seconds * _PHONE_FPS):
            crop = footage[index * FPS // _PHONE_FPS % len(footage)][60:420]
            image = cv2.add(cv2.resize(crop, (1920, 1080)), noises[index % len(noises)])
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.asarray(image, np.uint8))))
        container.mux(video.encode(None))
    return path


def _sensor_noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 8, shape, np.uint8)
