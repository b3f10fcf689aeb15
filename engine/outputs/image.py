"""One image as a picture file."""

import io
import os
from pathlib import Path

from PIL import Image

from ..arrays import Pixels
from ..errors import InputError
from ..media.alpha import opaque
from .atomic import atomic_write

_FORMATS = {".png": "PNG", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"}


def check_image_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a picture's name must end in one of {', '.join(_FORMATS)}")


def keeps_alpha(path: str | os.PathLike[str]) -> bool:
    return _FORMATS[Path(path).suffix.lower()] != "JPEG"


def encode_image(image: Pixels, kind: str) -> bytes:
    """The image as PNG, WEBP or JPEG. Only the last loses detail and transparency."""
    file = io.BytesIO()
    picture = Image.fromarray(opaque(image) if kind == "JPEG" else image)
    picture.save(file, kind, quality=92, lossless=True, compress_level=3)
    return file.getvalue()


def write_image(path: str | os.PathLike[str], image: Pixels) -> None:
    """In the format that the name's suffix gives. The file appears only once it is complete."""
    check_image_name(path)
    with atomic_write(path) as file:
        file.write(encode_image(image, _FORMATS[Path(path).suffix.lower()]))
