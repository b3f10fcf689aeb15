"""Where a kernel has work to do: the edges of an opening, and a tile's box in the frame."""

import math

import numpy as np

from ..inputs import Float32
from .pixels import kernel


@kernel
def trace(edges: Float32, affine: Float32) -> Float32:
    """Edges (2, n, 2) through a map, as (2, n, 4): x that never falls, y, slope and its cosine."""
    lines = np.empty((2, edges.shape[1], 4), np.float32)
    for side in range(2):
        along = -math.inf
        for i in range(edges.shape[1]):
            x, y = edges[side, i, 0], edges[side, i, 1]
            along = max(along, affine[0, 0] * x + affine[0, 1] * y + affine[0, 2])
            lines[side, i, 0] = along
            lines[side, i, 1] = affine[1, 0] * x + affine[1, 1] * y + affine[1, 2]
            if i > 0:
                run = max(along - lines[side, i - 1, 0], 1e-3)
                slope = (lines[side, i, 1] - lines[side, i - 1, 1]) / run
                lines[side, i - 1, 2] = slope
                lines[side, i - 1, 3] = 1 / math.sqrt(1 + slope * slope)
    return lines


@kernel
def height_at(lines: Float32, side: int, segment: int, x: float) -> tuple[int, float]:
    """A traced edge's segment at `x`, searched from a guess, and its height there."""
    while segment > 0 and x <= lines[side, segment, 0]:
        segment -= 1
    while segment < lines.shape[1] - 2 and x > lines[side, segment + 1, 0]:
        segment += 1
    return segment, lines[side, segment, 1] + lines[side, segment, 2] * (
        x - lines[side, segment, 0]
    )


@kernel
def frame_box(
    to_tile: Float32, last_x: int, last_y: int, frame_shape: tuple[int, ...]
) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the pixels that can map into a tile."""
    a, b, c = to_tile[0, 0], to_tile[0, 1], to_tile[0, 2]
    d, e, f = to_tile[1, 0], to_tile[1, 1], to_tile[1, 2]
    area = a * e - b * d
    x = (e * (last_x / 2 - c) - b * (last_y / 2 - f)) / area
    y = (a * (last_y / 2 - f) - d * (last_x / 2 - c)) / area
    reach_x = (abs(e) * last_x + abs(b) * last_y) / abs(area) / 2 + 1
    reach_y = (abs(d) * last_x + abs(a) * last_y) / abs(area) / 2 + 1
    if not abs(x) + abs(y) + reach_x + reach_y < 1e6:
        return 0, 0, 0, 0
    right, bottom = min(int(x + reach_x), frame_shape[1]), min(int(y + reach_y), frame_shape[0])
    return max(int(x - reach_x), 0), max(int(y - reach_y), 0), right, bottom
