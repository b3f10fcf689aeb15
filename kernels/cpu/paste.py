"""The square that the papers' generator paints, laid into a frame. `paste.py` is the reference."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..inputs import Float32
from ..paste import Surround, taps
from .pixels import FIXED, OPAQUE, U, blend_bytes, jit_nogil, over, ramp, sample, words

Words = NDArray[np.uint32]


def paste(surround: Surround, square: Float32, to_square: Float32, to_rest: Float32) -> np.ndarray:
    painted = cv2.cvtColor(cv2.convertScaleAbs(square, alpha=255), cv2.COLOR_RGB2RGBA)
    images = (
        words(surround.person),
        words(surround.background),
        words(np.asarray(painted, np.uint8)),
    )
    frame, solid = np.empty_like(surround.background), surround.channels == 3
    look = solid, surround.covers, float(surround.feather), taps(to_square)
    _paste(words(frame), *images, surround.head, to_square, to_rest, *look)
    return cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB) if solid else frame


@jit_nogil
def _paste(
    frame: Words,
    person: Words,
    background: Words,
    square: Words,
    head: NDArray[np.uint8],
    to_square: Float32,
    to_rest: Float32,
    solid: bool,
    covers: bool,
    feather: float,
    count: int,
) -> None:
    pad, last = (len(person) - len(frame)) // 2, len(square) - 1
    for y in range(frame.shape[0]):
        for x in range(frame.shape[1]):
            (u, v), follows = _mapped(to_rest, x, y), head[y, x] / 255
            u, v = x + follows * (u - x) + pad, y + follows * (v - y) + pad
            colour = sample(person, int(u * FIXED), int(v * FIXED))
            if solid and covers:
                colour = over(U(background[y, x]), colour)
            u, v = _mapped(to_square, x, y)
            share = ramp((min(u, v, last - u, last - v) + 0.5) / feather) if feather else 1.0
            if share:
                painted = _mean(square, to_square, x, y, count) | colour & OPAQUE
                colour = blend_bytes(colour, painted, U(int(256 * share + 0.5)))
            frame[y, x] = over(U(background[y, x]), colour) if solid and not covers else colour


@jit_nogil
def _mapped(affine: Float32, x: float, y: float) -> tuple[float, float]:
    return (
        affine[0, 0] * x + affine[0, 1] * y + affine[0, 2],
        affine[1, 0] * x + affine[1, 1] * y + affine[1, 2],
    )


@jit_nogil
def _mean(square: Words, to_square: Float32, x: int, y: int, count: int) -> np.uint64:
    """The colour of a frame's pixel, from `count` samples along each of its sides."""
    totals, samples = 0, count * count  # 16 bits a colour
    for row in range(count):
        for column in range(count):
            u, v = _mapped(
                to_square, x - 0.5 + (column + 0.5) / count, y - 0.5 + (row + 0.5) / count
            )
            texel = np.int64(sample(square, int(u * FIXED), int(v * FIXED)))
            totals += texel & 0xFF | (texel & 0xFF00) << 8 | (texel & 0xFF0000) << 16
    colour = 0
    for channel in range(3):
        colour |= int((totals >> 16 * channel & 0xFFFF) / samples + 0.5) << 8 * channel
    return U(colour)
