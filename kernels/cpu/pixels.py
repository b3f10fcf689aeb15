"""Sampling and blending RGBA pixels, for the other kernels."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..inputs import Rgba

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "nsz"})

# Four channels are blended at once, each in 16 bits of one 64-bit integer.
U = np.uint64
_LANES = U(0x00FF00FF00FF00FF)
_HALF = U(0x0080008000800080)
LOW = U(0xFFFFFFFF)
OPAQUE = U(0xFF000000)
FIXED = 65536  # Texel coordinates have 16 fractional bits, of which the blend uses 8.


def words(image: Rgba) -> NDArray[np.uint32]:
    """RGBA images with each pixel as one word."""
    return image.view(np.uint32).reshape(image.shape[:-1])


@kernel
def spread(word: np.uint64) -> np.uint64:
    """One RGBA word as the lanes R, B, G, A."""
    return (word | (word << U(24))) & _LANES


@kernel
def mix(one: np.uint64, other: np.uint64, share: np.uint64) -> np.uint64:
    """`share` 256ths of the way from `one` to `other` in every lane."""
    return (((one << U(8)) + (other - one) * share + _HALF) >> U(8)) & _LANES


@kernel
def sample(texture: NDArray[np.uint32], u: np.uint64, v: np.uint64) -> np.uint64:
    """The bilinear sample at fixed-point coordinates short of the last row and column."""
    column, row, one = u >> U(16), v >> U(16), U(1)
    right = ((u & U(0xFFFF)) + U(128)) >> U(8)
    down = ((v & U(0xFFFF)) + U(128)) >> U(8)
    top = mix(spread(U(texture[row, column])), spread(U(texture[row, column + one])), right)
    row += one
    bottom = mix(spread(U(texture[row, column])), spread(U(texture[row, column + one])), right)
    return mix(top, bottom, down)


@kernel
def ramp(value: float) -> float:
    return min(max(value, 0.0), 1.0)
