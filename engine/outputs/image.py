"""Encoding one image as PNG, WebP or JPEG."""

import io
from pathlib import Path

from PIL import Image

from ..arrays import Pixels
from ..errors import InputError
from ..media.alpha import opaque
from ..media.spooling import FilePath
from .atomic import atomic_write

_FORMATS = {".png": "PNG", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"}


def check_image_name(path: FilePath) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a picture's name must end in one of {', '.join(_FORMATS)}")


def keeps_alpha(path: FilePath) -> bool:
    return _FORMATS[Path(path).suffix.lower()] != "JPEG"


def encode_image(image: Pixels, file_format: str) -> bytes:
    """The file's bytes, for "PNG", "WEBP" or "JPEG". Only JPEG loses detail and transparency."""
    file = io.BytesIO()
    pil_image = Image.fromarray(opaque(image) if file_format == "JPEG" else image)
    pil_image.save(file, file_format, quality=92, lossless=True, compress_level=3)
    return file.getvalue()


def write_image(path: FilePath, image: Pixels) -> None:
    """Write atomically, in the format that the name's suffix gives."""
    check_image_name(path)
    with atomic_write(path) as file:
        file.write(encode_image(image, _FORMATS[Path(path).suffix.lower()]))
