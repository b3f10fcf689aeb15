"""The mouth's and the eyes' layers."""

import math

import numpy as np
from numpy.typing import NDArray

from ..inputs import Cels, Float32, Int32, Record, Rgba
from .pixels import FIXED, OPAQUE, U, blend_bytes, jit_nogil, over, ramp, sample, words

# MERGED:
# Where a kernel has work to do: the edges of an opening, and a tile's box in the frame.


@jit_nogil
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


@jit_nogil
def height_at(lines: Float32, side: int, segment: int, x: float) -> tuple[int, float]:
    """A traced edge's segment at `x`, searched from a guess, and its height there."""
    while segment > 0 and x <= lines[side, segment, 0]:
        segment -= 1
    while segment < lines.shape[1] - 2 and x > lines[side, segment + 1, 0]:
        segment += 1
    return segment, lines[side, segment, 1] + lines[side, segment, 2] * (
        x - lines[side, segment, 0]
    )


@jit_nogil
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


# MERGED:
# What shows between a photo's lips or lids.


def opening(frame: Rgba, edges: Float32, layers: NDArray[np.uint8], fill: Record) -> None:
    _paint(frame, edges, words(layers), fill)


@jit_nogil
def _paint(frame: Rgba, edges: Float32, layers: NDArray[np.uint32], fill: Record) -> None:
    to_layer, shifts, shading, opacity = fill.to_layer, fill.shifts, fill.shading, fill.opacity
    lines = trace(edges, to_layer)
    low_x = low_y = math.inf
    high_x = high_y = -math.inf
    for side in range(2):
        for i in range(edges.shape[1]):
            low_x, high_x = min(low_x, edges[side, i, 0]), max(high_x, edges[side, i, 0])
            low_y, high_y = min(low_y, edges[side, i, 1]), max(high_y, edges[side, i, 1])
    left, right = lines[0, 0, 0], lines[0, -1, 0]
    reach = max(shading.rim_width, shading.softness / 2)
    margin = 1 + 2 * reach / math.hypot(to_layer[1, 0], to_layer[1, 1])
    if not high_x - low_x + high_y - low_y + margin < 1e6:
        return
    dark, lining = shading.dark, shading.lining

    for row in range(max(int(low_y - margin), 0), min(int(high_y + margin) + 1, frame.shape[0])):
        i = j = 0
        for column in range(
            max(int(low_x - margin), 0), min(int(high_x + margin) + 1, frame.shape[1])
        ):
            x = to_layer[0, 0] * column + to_layer[0, 1] * row + to_layer[0, 2]
            y = to_layer[1, 0] * column + to_layer[1, 1] * row + to_layer[1, 2]
            across = abs(2 * x - left - right) / max(right - left, 1e-3)
            if across >= 1:
                continue
            i, top = height_at(lines, 0, i, x)
            j, bottom = height_at(lines, 1, j, x)
            below, above = (y - top) * lines[0, i, 3], (bottom - y) * lines[1, j, 3]
            if min(below, above) < -reach:
                continue
            cover = ramp(below / shading.softness + 0.5) + ramp(above / shading.softness + 0.5)
            cover = ramp(cover - 1) * opacity
            rim = ramp(1 + min(below, above) / shading.rim_width) ** 2
            narrow = ramp(1 - (bottom - top) / shading.full_gap)
            rim *= shading.rim + (shading.seam - shading.rim) * narrow
            rim *= ramp(6 * (1 - across)) * opacity

            light = 1 - shading.corners * across**2
            light *= 1 - shading.shadow * ramp(1 - below / shading.shadow_depth) ** 2
            light *= 1 - narrow**2

            lined = ramp(1 - max(above, 0) / shading.lining_depth) * (1 - narrow)

            inside = U(0)
            for layer in range(len(layers) if cover > 0 else 0):
                u, v = int((x - shifts[layer, 0]) * FIXED), int((y - shifts[layer, 1]) * FIXED)
                inside = over(inside, sample(layers[layer], u, v))
            for channel in range(3):
                lit = np.float64((inside >> U(8 * channel)) & U(255))
                lit += (lining[channel] - lit) * lined
                lit = dark[channel] + (lit - dark[channel]) * light
                edge = dark[channel] + (lining[channel] - dark[channel]) * lined * light
                value = frame[row, column, channel] * (1 - rim) + edge * rim
                frame[row, column, channel] = int(value + (lit - value) * cover + 0.5)


# MERGED:
# Redrawing a drawn mouth or eye.


_IDENTITY = np.eye(2, 3, dtype=np.float32)


def redraw(frame: Rgba, cels: Cels, ink: Record) -> None:
    _redraw(words(frame), words(cels.layers), cels.rides, cels.inside, ink)


@jit_nogil
def _redraw(
    frame: NDArray[np.uint32],
    layers: NDArray[np.uint32],
    rides: Int32,
    inside: NDArray[np.bool_],
    ink: Record,
) -> None:
    edges, to_layer, opacities = ink.edges[:, : ink.points].copy(), ink.to_layer, ink.opacities
    lines, shifts = trace(edges, _IDENTITY), np.zeros((4, 2))
    moves, gaze, (upper_weight, lower_weight) = ink.moves, ink.gaze, ink.weights
    softness, taper, reach, end = ink.softness, ink.taper, ink.reach, lines[0, -1, 0]
    last_x, last_y = layers.shape[2] - 1, layers.shape[1] - 1
    box = frame_box(to_layer, last_x, last_y, frame.shape)
    left, right = edges[0, 0, 0], edges[0, -1, 0]
    near = max(upper_weight, lower_weight) / 2 + softness  # Further segments cannot touch a pixel.
    red, green, blue = ink.colour
    pen = U(int(red + 0.5) | int(green + 0.5) << 8 | int(blue + 0.5) << 16)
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
            i, top = height_at(lines, 0, i, x)
            j, bottom = height_at(lines, 1, j, x)
            inward = min(x - left, end - x)
            for side, k in ((0, i), (1, j)):
                start = lines[side, k, 0]
                share = ramp((x - start) / max(lines[side, k + 1, 0] - start, 1e-3))
                for axis in range(2):
                    move = moves[side, k, axis]
                    shifts[1 + side, axis] = move + (moves[side, k + 1, axis] - move) * share
                shifts[1 + side, 0] *= ramp(1 + inward / reach)
                shifts[3, side] = gaze[side] * ramp(4 * inward / max(end - left, 1e-3))

            cover = line = 0.0
            if low_x < x < high_x and low_y < y < high_y:
                across = min(abs(2 * x - left - right) / max(right - left, 1e-3), 1.0)
                upper, lower = _distance(edges, 0, x, y, near), _distance(edges, 1, x, y, near)
                sign = 1.0 if top < y < bottom and across < 1 else -1.0
                cover = ramp(0.5 + sign * min(upper, lower) / softness)
                cover *= ramp((bottom - top) / softness)
                thinning = (1 - taper * across**2) / 2 / softness
                for distance, half in (
                    (upper, upper_weight * thinning),
                    (lower, lower_weight * thinning),
                ):
                    line = max(line, min(ramp(0.5 + half - distance / softness), 2 * half))

            painted = word = U(frame[row, column])
            for layer in range(len(layers)):
                if layer == len(layers) - 1 and line > 0:
                    painted = blend_bytes(painted, pen, U(int(line * 256 + 0.5)))
                opacity = opacities[layer] * (cover if inside[layer] else 1.0)
                if not opacity > 0:
                    continue
                u, v = x - shifts[rides[layer], 0], y - shifts[rides[layer], 1]
                colour = sample(layers[layer], int(u * FIXED), int(v * FIXED))
                painted = over(painted, colour, opacity)
            frame[row, column] = painted & U(0xFFFFFF) | word & OPAQUE


@jit_nogil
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
