"""Generated input files, of the sizes that phones produce."""

from pathlib import Path

import av
import cv2
import numpy as np
from PIL import ExifTags, Image

from ..engine import Avatar
from ..engine.media import FPS
from ..testing.samples import sample_photo, talking_footage

_PHONE_FPS = 60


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
