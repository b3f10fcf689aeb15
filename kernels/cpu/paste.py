"""Pastes the FOMM generator's crop into a frame. `kernels/paste.py` is the reference."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..inputs import Float32
from ..paste import PasteAssets, tap_count
from .jit import jit_nogil
from .pixels import FIXED_ONE, OPAQUE, U64, clamp01, lerp_bytes, over, pack_pixels, sample

Words = NDArray[np.uint32]


def paste(assets: PasteAssets, crop: Float32, to_crop: Float32, to_rest: Float32) -> np.ndarray:
    generated = cv2.cvtColor(cv2.convertScaleAbs(crop, alpha=255), cv2.COLOR_RGB2RGBA)
    images = (
        pack_pixels(assets.person),
        pack_pixels(assets.background),
        pack_pixels(np.asarray(generated, np.uint8)),
    )
    frame, opaque = np.empty_like(assets.background), assets.channels == 3
    options = opaque, assets.covers_background, float(assets.feather), tap_count(to_crop)
    _paste(pack_pixels(frame), *images, assets.head_weight, to_crop, to_rest, *options)
    return cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB) if opaque else frame


@jit_nogil
def _paste(
    frame: Words,
    person: Words,
    background: Words,
    crop: Words,
    head_weight: NDArray[np.uint8],
    to_crop: Float32,
    to_rest: Float32,
    opaque: bool,
    covers_background: bool,
    feather: float,
    count: int,
) -> None:
    pad, last = (len(person) - len(frame)) // 2, len(crop) - 1
    for y in range(frame.shape[0]):
        for x in range(frame.shape[1]):
            (u, v), weight = _transform(to_rest, x, y), head_weight[y, x] / 255
            u, v = x + weight * (u - x) + pad, y + weight * (v - y) + pad
            colour = sample(person, int(u * FIXED_ONE), int(v * FIXED_ONE))
            if opaque and covers_background:
                colour = over(U64(background[y, x]), colour)
            u, v = _transform(to_crop, x, y)
            opacity = clamp01((min(u, v, last - u, last - v) + 0.5) / feather) if feather else 1.0
            if opacity:
                generated = _box_filter(crop, to_crop, x, y, count) | colour & OPAQUE
                colour = lerp_bytes(colour, generated, U64(int(256 * opacity + 0.5)))
            frame[y, x] = (
                over(U64(background[y, x]), colour) if opaque and not covers_background else colour
            )


@jit_nogil
def _transform(affine: Float32, x: float, y: float) -> tuple[float, float]:
    return (
        affine[0, 0] * x + affine[0, 1] * y + affine[0, 2],
        affine[1, 0] * x + affine[1, 1] * y + affine[1, 2],
    )


@jit_nogil
def _box_filter(crop: Words, to_crop: Float32, x: int, y: int, count: int) -> np.uint64:
    """The mean of `count` x `count` samples of the crop within one pixel of the frame."""
    totals, samples = 0, count * count  # The sums are packed, 16 bits for each channel.
    for row in range(count):
        for column in range(count):
            u, v = _transform(
                to_crop, x - 0.5 + (column + 0.5) / count, y - 0.5 + (row + 0.5) / count
            )
            texel = np.int64(sample(crop, int(u * FIXED_ONE), int(v * FIXED_ONE)))
            totals += texel & 0xFF | (texel & 0xFF00) << 8 | (texel & 0xFF0000) << 16
    colour = 0
    for channel in range(3):
        colour |= int((totals >> 16 * channel & 0xFFFF) / samples + 0.5) << 8 * channel
    return U64(colour)
