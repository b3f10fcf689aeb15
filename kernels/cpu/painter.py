"""Samples the painter's tiles from the frame, and applies the painter's output to the frame."""

import math

import numpy as np
from numpy.typing import NDArray

from ..inputs import Float32, Rgba
from .jit import jit_nogil
from .layers import frame_box
from .pixels import FIXED_ONE, U64, pack_pixels, sample

_MAX_TAPS = 32  # along a texel's side; no frame within the size limit needs more


def gather(frame: Rgba, to_frame: Float32, tile: Float32) -> None:
    _gather(pack_pixels(frame), to_frame, tile)


@jit_nogil
def _gather(frame: NDArray[np.uint32], to_frame: Float32, tile: Float32) -> None:
    taps = min(max(round(math.hypot(to_frame[0, 0], to_frame[1, 0])), 1), _MAX_TAPS)
    u_x, u_y = int(to_frame[0, 0] / taps * FIXED_ONE), int(to_frame[0, 1] / taps * FIXED_ONE)
    v_x, v_y = int(to_frame[1, 0] / taps * FIXED_ONE), int(to_frame[1, 1] / taps * FIXED_ONE)
    first = 0.5 / taps - 0.5
    u_0 = int(((to_frame[0, 0] + to_frame[0, 1]) * first + to_frame[0, 2]) * FIXED_ONE)
    v_0 = int(((to_frame[1, 0] + to_frame[1, 1]) * first + to_frame[1, 2]) * FIXED_ONE)
    scale = np.float32(1 / (255 * taps * taps))
    for row in range(tile.shape[1]):
        for column in range(tile.shape[2]):
            red = green = blue = 0
            for y in range(row * taps, (row + 1) * taps):
                for x in range(column * taps, (column + 1) * taps):
                    colour = np.int64(
                        sample(frame, u_0 + u_x * x + u_y * y, v_0 + v_x * x + v_y * y)
                    )
                    red += colour & 255
                    green += colour >> 8 & 255
                    blue += colour >> 16 & 255
            tile[0, row, column] = red * scale
            tile[1, row, column] = green * scale
            tile[2, row, column] = blue * scale


@jit_nogil
def retouch(frame: Rgba, to_tile: Float32, maps: Float32, strength: float) -> None:
    last_x, last_y = maps.shape[1] - 1, maps.shape[0] - 1
    a, b, c = to_tile[0, 0], to_tile[0, 1], to_tile[0, 2]
    d, e, f = to_tile[1, 0], to_tile[1, 1], to_tile[1, 2]
    left, top, right, bottom = frame_box(to_tile, last_x, last_y, frame.shape)
    one, full, gain = np.float32(1), np.float32(255), np.float32(strength)
    for row in range(top, bottom):
        for column in range(left, right):
            x = a * np.float32(column) + b * np.float32(row) + c
            y = d * np.float32(column) + e * np.float32(row) + f
            if not (0 <= x < last_x and 0 <= y < last_y):
                continue
            i, j = U64(int(y)), U64(int(x))
            down, along = y - np.float32(int(y)), x - np.float32(int(x))
            above, below = gain * (one - down), gain * down
            weights = above * (one - along), above * along, below * (one - along), below * along
            for channel in range(3):
                colour = np.float32(frame[U64(row), U64(column), channel])
                colour += colour * _bilinear(maps, i, j, channel, weights) + full * _bilinear(
                    maps, i, j, channel + 3, weights
                )
                colour = min(max(colour + np.float32(0.5), np.float32(0)), full)
                frame[U64(row), U64(column), channel] = int(colour)


@jit_nogil
def _bilinear(
    maps: Float32, i: np.uint64, j: np.uint64, channel: int, weights: tuple[np.float32, ...]
) -> np.float32:
    below, beside = i + U64(1), j + U64(1)
    top = maps[i, j, channel] * weights[0] + maps[i, beside, channel] * weights[1]
    return top + maps[below, j, channel] * weights[2] + maps[below, beside, channel] * weights[3]
