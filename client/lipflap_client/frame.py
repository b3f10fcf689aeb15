"""A frame of video with its audio, and an image as the server encodes it."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FPS = 25

Samples = NDArray[np.int16]


@dataclass(frozen=True, slots=True)
class Frame:
    """One image and its 40 ms of audio. The caller owns the arrays, and may change them."""

    image: NDArray[np.uint8]  # (height, width, 3) RGB, or 4 with RGBA in a call with `alpha`
    speech: Samples  # (samples,): empty while the avatar idles, under 40 ms as an utterance ends
    sample_rate: int
    ends_utterance: bool
    pts: float  # presentation time of both, on `time.monotonic()`

    @property
    def audio(self) -> Samples:
        """The speech, padded to 40 ms with silence."""
        return np.pad(self.speech, (0, self.sample_rate // FPS - len(self.speech)))


@dataclass(frozen=True, slots=True)
class EncodedImage:
    jpeg: bytes
    alpha: bytes  # a PNG, or empty for an opaque image

    def decode(self) -> NDArray[np.uint8]:
        image = Image.open(io.BytesIO(self.jpeg))
        if self.alpha:
            image.putalpha(Image.open(io.BytesIO(self.alpha)).convert("RGBA").getchannel("A"))
        return np.array(image)
