"""RGB or RGBA to I420, in fixed point."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ..inputs import BACKDROP, YuvMatrix
from .jit import jit_nogil
from .pixels import pack_pixels

Bytes = NDArray[np.uint8]
_ONE = 2**14  # of the fixed-point weights


def yuv(image: Bytes, matrix: YuvMatrix) -> Bytes:
    height, width, channels = image.shape
    if height % 2 or width % 2:
        image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        height, width = image.shape[:2]
    if channels == 3:
        image = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), np.uint8)
    planes = np.empty((height * 3 // 2, width), np.uint8)
    chroma = planes[height:].reshape(2, height // 2, width // 2)
    pixels = pack_pixels(np.require(image, requirements=["C", "W"]))  # one signature to compile
    _convert(pixels, _weights(matrix), planes[:height], chroma)
    return planes


@cache
def _weights(matrix: YuvMatrix) -> NDArray[np.int32]:
    """The weights (3, 3) of red, green and blue in Y, Cb and Cr."""
    luma = np.array([matrix.red, 1 - matrix.red - matrix.blue, matrix.blue])
    blue, red = ([0, 0, 1] - luma) / (1 - matrix.blue), ([1, 0, 0] - luma) / (1 - matrix.red)
    return np.rint(np.array([219 * luma, 112 * blue, 112 * red]) * _ONE / 255).astype(np.int32)


@jit_nogil
def _over_backdrop(pixel: np.uint32, shift: int) -> np.int32:
    """One channel of an RGBA word, composited over BACKDROP."""
    alpha, value = np.int32(pixel >> 24), np.int32((pixel >> shift) & 255)
    return np.int32(np.int32(value * alpha + BACKDROP * (255 - alpha)) * 257 + 32896) >> 16


@jit_nogil
def _convert(
    pixels: NDArray[np.uint32], weights: NDArray[np.int32], luma: Bytes, chroma: Bytes
) -> None:
    # Each loop is kept plain enough, and in 32 bits, for LLVM to vectorise it.
    width = pixels.shape[1]
    y_red, y_green, y_blue = weights[0, 0], weights[0, 1], weights[0, 2]
    u_red, u_green, u_blue = weights[1, 0], weights[1, 1], weights[1, 2]
    v_red, v_green, v_blue = weights[2, 0], weights[2, 1], weights[2, 2]
    full_chroma = np.empty((2, 2, width), np.int32)  # the chroma of two rows, before subsampling
    for y in range(len(pixels)):
        row, luma_row, u, v = pixels[y], luma[y], full_chroma[0, y % 2], full_chroma[1, y % 2]
        for x in range(width):
            red, green, blue = (
                _over_backdrop(row[x], 0),
                _over_backdrop(row[x], 8),
                _over_backdrop(row[x], 16),
            )
            luma_row[x] = (
                np.int32(red * y_red + green * y_green + blue * y_blue + 33 * _ONE // 2) >> 14
            )
            u[x] = red * u_red + green * u_green + blue * u_blue
            v[x] = red * v_red + green * v_green + blue * v_blue
        for plane in range(2 * (y % 2)):
            above, below, subsampled = (
                full_chroma[plane, 0],
                full_chroma[plane, 1],
                chroma[plane, y // 2],
            )
            for x in range(width // 2):
                total = above[2 * x] + above[2 * x + 1] + below[2 * x] + below[2 * x + 1]
                subsampled[x] = np.int32(total + 514 * _ONE) >> 16
