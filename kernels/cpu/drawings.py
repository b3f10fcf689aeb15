"""Redrawing a drawn mouth or eye."""

import math

import numpy as np
from numpy.typing import NDArray

from ..inputs import Cels, Float32, Int32, Pen, Rgba
from .bounds import frame_box, height_at, trace
from .pixels import FIXED, OPAQUE, U, blend_bytes, kernel, over, ramp, sample, words

_IDENTITY = np.eye(2, 3, dtype=np.float32)


def redraw(
    frame: Rgba,
    edges: Float32,
    to_layer: Float32,
    cels: Cels,
    shifts: Float32,
    opacities: Float32,
    pen: Pen,
) -> None:
    lines, layers = trace(edges, _IDENTITY), words(cels.layers)
    _redraw(
        words(frame),
        edges,
        lines,
        to_layer,
        layers,
        cels.rides,
        cels.inside,
        shifts,
        opacities,
        pen,
    )


@kernel
def _redraw(
    frame: NDArray[np.uint32],
    edges: Float32,
    lines: Float32,
    to_layer: Float32,
    layers: NDArray[np.uint32],
    rides: Int32,
    inside: NDArray[np.bool_],
    shifts: Float32,
    opacities: Float32,
    pen: Pen,
) -> None:
    last_x, last_y = layers.shape[2] - 1, layers.shape[1] - 1
    box = frame_box(to_layer, last_x, last_y, frame.shape)
    left, right = edges[0, 0, 0], edges[0, -1, 0]
    near = max(pen.upper, pen.lower) / 2 + pen.softness  # Further segments cannot touch a pixel.
    ink = U(int(pen.ink[0] + 0.5) | int(pen.ink[1] + 0.5) << 8 | int(pen.ink[2] + 0.5) << 16)
    low_x = low_y = math.inf
    high_x = high_y = -math.inf
    for side in range(2):
        for i in range(edges.shape[1]):
            low_x, high_x = (
                min(low_x, edges[side, i, 0] - near),
                max(high_x, edges[side, i, 0] + near),
            )
            low_y, high_y = (
                min(low_y, edges[side, i, 1] - near),
                max(high_y, edges[side, i, 1] + near),
            )

    for row in range(box[1], box[3]):
        i = j = 0
        for column in range(box[0], box[2]):
            x = to_layer[0, 0] * column + to_layer[0, 1] * row + to_layer[0, 2]
            y = to_layer[1, 0] * column + to_layer[1, 1] * row + to_layer[1, 2]
            if not (0 <= x < last_x and 0 <= y < last_y):
                continue
            cover = line = 0.0
            if low_x < x < high_x and low_y < y < high_y:
                across = min(abs(2 * x - left - right) / max(right - left, 1e-3), 1.0)
                i, top = height_at(lines, 0, i, x)
                j, bottom = height_at(lines, 1, j, x)
                upper, lower = _distance(edges, 0, x, y, near), _distance(edges, 1, x, y, near)
                sign = 1.0 if top < y < bottom and across < 1 else -1.0
                cover = ramp(0.5 + sign * min(upper, lower) / pen.softness)
                cover *= ramp((bottom - top) / pen.softness)
                thinning = (1 - pen.taper * across**2) / 2 / pen.softness
                for distance, half in (
                    (upper, pen.upper * thinning),
                    (lower, pen.lower * thinning),
                ):
                    line = max(line, min(ramp(0.5 + half - distance / pen.softness), 2 * half))

            word = U(frame[row, column])
            painted, k, along = word, int(x), x - int(x)
            for layer in range(len(layers)):
                if layer == len(layers) - 1 and line > 0:
                    painted = blend_bytes(painted, ink, U(int(line * 256 + 0.5)))
                opacity = opacities[layer] * (cover if inside[layer] else 1.0)
                if not opacity > 0:
                    continue
                ride = rides[layer]
                u = x - shifts[ride, k, 0] * (1 - along) - shifts[ride, k + 1, 0] * along
                v = y - shifts[ride, k, 1] * (1 - along) - shifts[ride, k + 1, 1] * along
                colour = sample(layers[layer], int(u * FIXED), int(v * FIXED))
                painted = over(painted, colour, opacity)
            frame[row, column] = painted & U(0xFFFFFF) | word & OPAQUE


@kernel
def _distance(edges: Float32, side: int, x: float, y: float, near: float) -> float:
    """From one edge, or `near` if that is less."""
    least = near * near
    for i in range(edges.shape[1] - 1):
        from_x, step_x = x - edges[side, i, 0], edges[side, i + 1, 0] - edges[side, i, 0]
        if from_x < min(step_x, 0) - near or from_x > max(step_x, 0) + near:
            continue
        from_y, step_y = y - edges[side, i, 1], edges[side, i + 1, 1] - edges[side, i, 1]
        along = ramp((from_x * step_x + from_y * step_y) / max(step_x**2 + step_y**2, 1e-6))
        least = min(least, (from_x - along * step_x) ** 2 + (from_y - along * step_y) ** 2)
    return math.sqrt(least)
