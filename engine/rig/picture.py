"""Reading a picture as its viewer would show it."""

import io
import warnings
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps

from ..arrays import Pixels
from ..errors import InputError

MAX_MEGAPIXELS = 100
# Others that Pillow reads start outside programs (EPS) or are not met as portraits.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")


def read_picture(file: IO[bytes], name: str) -> Pixels:
    """Upright sRGB pixels, with a fourth channel only where some of them are transparent."""
    too_large = InputError(
        f"{name}: the picture has over {MAX_MEGAPIXELS} megapixels; scale it down"
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                raise too_large
            ImageOps.exif_transpose(image, in_place=True)
            pixels = np.asarray(_in_srgb(image))
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{name}: not a picture that can be read ({', '.join(_FORMATS)})"
        ) from None
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{name}: the picture is damaged ({error})") from None
    if pixels.shape[2] == 4 and pixels[..., 3].min() == 255:
        return np.ascontiguousarray(pixels[..., :3])
    return pixels


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
    if profile:
        srgb = ImageCms.createProfile("sRGB")
        # A viewer ignores a profile that is broken or does not suit the pixels.
        with suppress(ImageCms.PyCMSError):
            colours = (
                ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB")
                or colours
            )
    colours = colours.convert("RGB")
    if alpha:
        colours.putalpha(alpha)
    return colours
