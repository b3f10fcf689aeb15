"""Sampling and blending RGBA pixels, each held in one word, for the other kernels.

numba does not vectorise across a pixel's channels, so the blends are written as LLVM vectors, which
become SSE or NEON as the processor has them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..inputs import Rgba
from .jit import compiled

jit_nogil = partial(compiled, nogil=True)
jit_with_gil = partial(
    compiled, nogil=False
)  # for work that takes less time than handing over the GIL

U = np.uint64  # Unsigned indices need no check for negative ones.
FIXED = 65536  # Texel coordinates have 16 fractional bits, of which the blend uses 8.
ALPHA = U(24)  # the shift of a word's alpha; red is its lowest byte
OPAQUE = U(0xFF000000)


def words(image: Rgba) -> NDArray[np.uint32]:
    """RGBA images with each pixel as one word."""
    return image.view(np.uint32).reshape(image.shape[:-1])


@intrinsic
def _blend_bytes(_: object, one: object, other: object, share: object) -> tuple[object, object]:
    """Each of eight bytes, `share` 256ths of the way from `one` to `other`."""

    def generate(_: object, builder: Any, __: object, values: list[Any]) -> object:  # noqa: ANN401
        narrow, wide = (ir.VectorType(ir.IntType(bits), 8) for bits in (8, 16))
        start, end = (builder.zext(builder.bitcast(word, narrow), wide) for word in values[:2])
        first = ir.IntType(32)(0)
        shares = builder.insert_element(wide(None), builder.trunc(values[2], wide.element), first)
        shares = builder.shuffle_vector(shares, shares, ir.VectorType(first.type, 8)(None))
        total = builder.add(
            builder.shl(start, wide(8)), builder.mul(builder.sub(end, start), shares)
        )
        rounded = builder.lshr(builder.add(total, wide(128)), wide(8))
        return builder.bitcast(builder.trunc(rounded, narrow), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64, types.uint64), generate


blend_bytes: Callable[[np.uint64, np.uint64, np.uint64], np.uint64] = _blend_bytes  # pyright: ignore


@jit_nogil
def over(behind: np.uint64, colour: np.uint64, opacity: float = 1.0) -> np.uint64:
    """`colour` laid over `behind` by its own alpha. The result's alpha means nothing."""
    return blend_bytes(
        behind, colour, U(int(np.int64(colour >> ALPHA) * opacity * (256 / 255) + 0.5))
    )


@jit_nogil
def sample(texture: NDArray[np.uint32], u: int, v: int) -> np.uint64:
    """The bilinear sample at fixed-point coordinates, which are clamped to the texture."""
    u_end, v_end = (texture.shape[1] - 1) * FIXED, (texture.shape[0] - 1) * FIXED
    if U(u) < U(u_end) and U(v) < U(v_end):  # nearly always, and a branch costs less than clamps
        return _sample_within(texture, u, v)
    return _sample_within(texture, min(max(u, 0), u_end - 1), min(max(v, 0), v_end - 1))


@jit_nogil
def _sample_within(texture: NDArray[np.uint32], u: int, v: int) -> np.uint64:
    column, row, one, word = U(u >> 16), U(v >> 16), U(1), U(32)
    top = U(texture[row, column]) | U(texture[row, column + one]) << word
    bottom = U(texture[row + one, column]) | U(texture[row + one, column + one]) << word
    pair = blend_bytes(top, bottom, U(((v & 0xFFFF) + 128) >> 8))
    return blend_bytes(pair, pair >> word, U(((u & 0xFFFF) + 128) >> 8)) & U(0xFFFFFFFF)


@jit_nogil
def ramp(value: float) -> float:
    return min(max(value, 0.0), 1.0)
