import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from skimage import data

from lipflap.engine.errors import InputError
from lipflap.engine.rig.picture import read_picture

PHOTO = Image.fromarray(data.astronaut()[:96, 150:278])


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def read(content):
    return read_picture(io.BytesIO(content), "me.png")


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PHOTO.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
AS_PEOPLE_SAVE_IT = {
    "turned by EXIF": turned_by_exif(),
    "CMYK": saved(PHOTO.convert("CMYK"), "JPEG", quality=95),
    "WebP": saved(PHOTO, "WEBP", quality=95),
    "AVIF": saved(PHOTO, "AVIF", quality=95),
    "palette": saved(PHOTO.quantize(), "GIF"),
    "opaque alpha": saved(PHOTO.convert("RGBA"), "PNG"),
    "a profile": saved(PHOTO, "PNG", icc_profile=SRGB),
    "a broken profile": saved(PHOTO, "PNG", icc_profile=b"junk"),
}


@pytest.mark.parametrize("kind", AS_PEOPLE_SAVE_IT)
def test_a_picture_reads_the_same_however_it_was_saved(kind):
    pixels = read(AS_PEOPLE_SAVE_IT[kind])
    assert pixels.shape == (96, 128, 3)
    assert abs(pixels.astype(int) - np.asarray(PHOTO)).mean() < 3


def test_sixteen_bit_grey_keeps_its_brightness():
    grey = np.asarray(PHOTO.convert("L"))
    pixels = read(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"))
    np.testing.assert_array_equal(pixels, np.dstack([grey] * 3))


def test_transparency_is_kept():
    image = PHOTO.convert("RGBA")
    image.putpixel((3, 2), (9, 9, 9, 77))
    assert read(saved(image, "PNG"))[2, 3, 3] == 77


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    content = bytearray(saved(PHOTO, "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match=r"me\.png: .* over 100 megapixels"):
        read(content)


@pytest.mark.parametrize("content", [b"", b"hello", saved(PHOTO, "PNG")[:900]], ids=len)
def test_an_unreadable_picture_is_named(content):
    with pytest.raises(InputError, match=r"me\.png: (not a picture|the picture is damaged)"):
        read(content)
