"""The kernels tuned for one CPU core. `reference` says what each computes."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .inputs import Float32, Int32, Rgba, Shading, Skin

_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "nsz"})

# Four channels are blended at once, each in 16 bits of one 64-bit integer.
_U = np.uint64
_LANES = _U(0x00FF00FF00FF00FF)
_HALF = _U(0x0080008000800080)
_LOW = _U(0xFFFFFFFF)
_OPAQUE = _U(0xFF000000)
_FIXED = 65536  # Texel coordinates have 16 fractional bits, of which the blend uses 8.


@_kernel
def flow(skin: Skin, motions: Float32, rest: Float32, posed: Float32, body: Float32) -> Float32:
    vertices, starts, keypoints, masks, follows = skin
    landed = np.empty((len(vertices), 2), np.float32)
    for v in range(len(vertices)):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        for entry in range(starts[v], starts[v + 1]):
            e, k = _U(entry), _U(keypoints[entry])
            weight, arm_x, arm_y = masks[e, 0], masks[e, 1], masks[e, 2]
            x += motions[k, 0, 0] * weight + motions[k, 0, 1] * arm_x + motions[k, 0, 2] * arm_y
            y += motions[k, 1, 0] * weight + motions[k, 1, 1] * arm_x + motions[k, 1, 2] * arm_y
        for i in range(2):
            still = rest[i, 0] * x + rest[i, 1] * y + rest[i, 2] * z + rest[i, 3]
            turned = posed[i, 0] * x + posed[i, 1] * y + posed[i, 2] * z + posed[i, 3]
            carried = follows[v, 1] * body[0, i] + follows[v, 2] * body[1, i]
            landed[v, i] = still + follows[v, 0] * (turned - still) + carried
    return landed


def warp(
    background: Rgba, texture: Rgba, texels: Float32, points: Float32, triangles: Int32, blend: bool
) -> Rgba:
    frame = background.copy()
    _rasterise(_words(frame), _words(background), _words(texture), texels, points, triangles, blend)
    return frame


def _words(image: Rgba) -> NDArray[np.uint32]:
    return image.view(np.uint32)[..., 0].reshape(image.shape[:2])


@_kernel
def _rasterise(
    frame: NDArray[np.uint32],
    background: NDArray[np.uint32],
    texture: NDArray[np.uint32],
    texels: Float32,
    points: Float32,
    triangles: Int32,
    blend: bool,
) -> None:
    height, width = frame.shape
    last_u, last_v = (texture.shape[1] - 1) * _FIXED - 1, (texture.shape[0] - 1) * _FIXED - 1
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        ax, ay = np.float64(points[a, 0]), np.float64(points[a, 1])
        bx, by = points[b, 0] - ax, points[b, 1] - ay
        cx, cy = points[c, 0] - ax, points[c, 1] - ay
        area = bx * cy - cx * by
        if not 1e-6 < area < 1e12:
            continue
        au, av = np.float64(texels[a, 0]), np.float64(texels[a, 1])
        bu, bv, cu, cv = texels[b, 0] - au, texels[b, 1] - av, texels[c, 0] - au, texels[c, 1] - av
        u_x, u_y = (bu * cy - cu * by) / area, (cu * bx - bu * cx) / area
        v_x, v_y = (bv * cy - cv * by) / area, (cv * bx - bv * cx) / area
        u_step, v_step = int(u_x * _FIXED), int(v_x * _FIXED)

        # Neighbours walk a shared edge from the same end, so that no pixel falls between them.
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        if points[b, 1] > points[c, 1]:
            b, c = c, b
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        x0, y0 = np.float64(points[a, 0]), np.float64(points[a, 1])
        x1, y1 = np.float64(points[b, 0]), np.float64(points[b, 1])
        x2, y2 = np.float64(points[c, 0]), np.float64(points[c, 1])
        long, first, second = (x2 - x0) / (y2 - y0), (x1 - x0) / (y1 - y0), (x2 - x1) / (y2 - y1)

        for y in range(max(math.ceil(y0), 0), min(math.ceil(y2), height)):
            one = x0 + (y - y0) * long
            other = x0 + (y - y0) * first if y < y1 else x1 + (y - y1) * second
            start = max(math.ceil(min(one, other)), 0)
            stop = min(math.ceil(max(one, other)), width)
            u = int((au + u_x * (start - ax) + u_y * (y - ay)) * _FIXED)
            v = int((av + v_x * (start - ax) + v_y * (y - ay)) * _FIXED)
            for x in range(start, stop):
                colour = _sample(texture, _U(min(max(u, 0), last_u)), _U(min(max(v, 0), last_v)))
                alpha = colour >> _U(48)
                if blend and alpha != _U(255):
                    behind = _spread(_U(background[_U(y), _U(x)]))
                    colour = _mix(behind, colour, alpha + (alpha >> _U(7))) | (_OPAQUE << _U(24))
                frame[_U(y), _U(x)] = (colour | (colour >> _U(24))) & _LOW
                u += u_step
                v += v_step


@_kernel
def _spread(word: np.uint64) -> np.uint64:
    """One RGBA word as the lanes R, B, G, A."""
    return (word | (word << _U(24))) & _LANES


@_kernel
def _mix(one: np.uint64, other: np.uint64, share: np.uint64) -> np.uint64:
    """`share` 256ths of the way from `one` to `other` in every lane."""
    return (((one << _U(8)) + (other - one) * share + _HALF) >> _U(8)) & _LANES


@_kernel
def _sample(texture: NDArray[np.uint32], u: np.uint64, v: np.uint64) -> np.uint64:
    """The bilinear sample at fixed-point coordinates short of the last row and column."""
    column, row, one = u >> _U(16), v >> _U(16), _U(1)
    right = ((u & _U(0xFFFF)) + _U(128)) >> _U(8)
    down = ((v & _U(0xFFFF)) + _U(128)) >> _U(8)
    top = _mix(_spread(_U(texture[row, column])), _spread(_U(texture[row, column + one])), right)
    row += one
    bottom = _mix(_spread(_U(texture[row, column])), _spread(_U(texture[row, column + one])), right)
    return _mix(top, bottom, down)


def opening(
    frame: Rgba,
    edges: Float32,
    to_layer: Float32,
    layers: NDArray[np.uint8],
    shifts: Float32,
    shading: Shading,
    opacity: float,
) -> None:
    words = layers.view(np.uint32).reshape(layers.shape[:3])
    _paint(frame, edges, to_layer, words, shifts, shading, opacity)


@_kernel
def _paint(
    frame: Rgba,
    edges: Float32,
    to_layer: Float32,
    layers: NDArray[np.uint32],
    shifts: Float32,
    shading: Shading,
    opacity: float,
) -> None:
    count = edges.shape[1]
    lines = np.empty((2, count, 4))  # each point's x and y, then its segment's slope and cosine
    low_x = low_y = math.inf
    high_x = high_y = -math.inf
    for side in range(2):
        along = -math.inf
        for i in range(count):
            x, y = edges[side, i, 0], edges[side, i, 1]
            low_x, high_x, low_y, high_y = (
                min(low_x, x),
                max(high_x, x),
                min(low_y, y),
                max(high_y, y),
            )
            along = max(along, to_layer[0, 0] * x + to_layer[0, 1] * y + to_layer[0, 2])
            lines[side, i, 0] = along
            lines[side, i, 1] = to_layer[1, 0] * x + to_layer[1, 1] * y + to_layer[1, 2]
            if i > 0:
                run = max(along - lines[side, i - 1, 0], 1e-3)
                slope = (lines[side, i, 1] - lines[side, i - 1, 1]) / run
                lines[side, i - 1, 2] = slope
                lines[side, i - 1, 3] = 1 / math.sqrt(1 + slope * slope)
    left, right = lines[0, 0, 0], lines[0, count - 1, 0]
    reach = max(shading.rim_width, shading.softness / 2)
    margin = 1 + 2 * reach / math.hypot(to_layer[1, 0], to_layer[1, 1])
    if not high_x - low_x + high_y - low_y + margin < 1e6:
        return
    last_u, last_v = (layers.shape[2] - 1) * _FIXED - 1, (layers.shape[1] - 1) * _FIXED - 1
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
            i, j = _segment(lines, 0, i, x), _segment(lines, 1, j, x)
            top = lines[0, i, 1] + lines[0, i, 2] * (x - lines[0, i, 0])
            bottom = lines[1, j, 1] + lines[1, j, 2] * (x - lines[1, j, 0])
            below, above = (y - top) * lines[0, i, 3], (bottom - y) * lines[1, j, 3]
            if min(below, above) < -reach:
                continue
            cover = _ramp(below / shading.softness + 0.5) + _ramp(above / shading.softness + 0.5)
            cover = _ramp(cover - 1) * opacity
            rim = _ramp(1 + min(below, above) / shading.rim_width) ** 2
            narrow = _ramp(1 - (bottom - top) / shading.full_gap)
            rim *= shading.rim + (shading.seam - shading.rim) * narrow
            rim *= _ramp(6 * (1 - across)) * opacity

            light = 1 - shading.corners * across**2
            light *= 1 - shading.shadow * _ramp(1 - below / shading.shadow_depth) ** 2
            light *= 1 - narrow**2

            lined = _ramp(1 - max(above, 0) / shading.lining_depth) * (1 - narrow)

            inside = _U(0)
            for layer in range(len(layers) if cover > 0 else 0):
                u = min(max(int((x - shifts[layer, 0]) * _FIXED), 0), last_u)
                v = min(max(int((y - shifts[layer, 1]) * _FIXED), 0), last_v)
                colour = _sample(layers[layer], _U(u), _U(v))
                alpha = colour >> _U(48)
                inside = _mix(inside, colour, alpha + (alpha >> _U(7)))
            inside |= inside >> _U(24)
            for channel in range(3):
                lit = np.float64((inside >> _U(8 * channel)) & _U(255))
                lit += (lining[channel] - lit) * lined
                lit = dark[channel] + (lit - dark[channel]) * light
                edge = dark[channel] + (lining[channel] - dark[channel]) * lined * light
                value = frame[row, column, channel] * (1 - rim) + edge * rim
                frame[row, column, channel] = int(value + (lit - value) * cover + 0.5)


@_kernel
def _segment(lines: NDArray[np.float64], side: int, guess: int, x: float) -> int:
    while guess > 0 and x <= lines[side, guess, 0]:
        guess -= 1
    while guess < lines.shape[1] - 2 and x > lines[side, guess + 1, 0]:
        guess += 1
    return guess


@_kernel
def _ramp(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def gather(frame: Rgba, to_frame: Float32, tile: Float32) -> None:
    _gather(_words(frame), to_frame, tile)


@_kernel
def _gather(frame: NDArray[np.uint32], to_frame: Float32, tile: Float32) -> None:
    count = min(max(round(math.hypot(to_frame[0, 0], to_frame[1, 0])), 1), 16)  # lanes hold 256
    last_u, last_v = (frame.shape[1] - 1) * _FIXED - 1, (frame.shape[0] - 1) * _FIXED - 1
    u_x, u_y = int(to_frame[0, 0] / count * _FIXED), int(to_frame[0, 1] / count * _FIXED)
    v_x, v_y = int(to_frame[1, 0] / count * _FIXED), int(to_frame[1, 1] / count * _FIXED)
    first = 0.5 / count - 0.5
    u_0 = int(((to_frame[0, 0] + to_frame[0, 1]) * first + to_frame[0, 2]) * _FIXED)
    v_0 = int(((to_frame[1, 0] + to_frame[1, 1]) * first + to_frame[1, 2]) * _FIXED)
    scale = np.float32(1 / (255 * count * count))
    for row in range(tile.shape[1]):
        for column in range(tile.shape[2]):
            total = _U(0)
            for y in range(row * count, (row + 1) * count):
                for x in range(column * count, (column + 1) * count):
                    u = min(max(u_0 + u_x * x + u_y * y, 0), last_u)
                    v = min(max(v_0 + v_x * x + v_y * y, 0), last_v)
                    total += _sample(frame, _U(u), _U(v))
            tile[0, row, column] = np.int32(total & _U(0xFFFF)) * scale
            tile[1, row, column] = np.int32((total >> _U(32)) & _U(0xFFFF)) * scale
            tile[2, row, column] = np.int32((total >> _U(16)) & _U(0xFFFF)) * scale


@_kernel
def retouch(frame: Rgba, to_tile: Float32, maps: Float32, strength: float) -> None:
    last_x, last_y = maps.shape[1] - 1, maps.shape[0] - 1
    a, b, c = to_tile[0, 0], to_tile[0, 1], to_tile[0, 2]
    d, e, f = to_tile[1, 0], to_tile[1, 1], to_tile[1, 2]
    area = a * e - b * d
    centre_x = (e * (last_x / 2 - c) - b * (last_y / 2 - f)) / area
    centre_y = (a * (last_y / 2 - f) - d * (last_x / 2 - c)) / area
    reach_x = (abs(e) * last_x + abs(b) * last_y) / abs(area) / 2 + 1
    reach_y = (abs(d) * last_x + abs(a) * last_y) / abs(area) / 2 + 1
    if not abs(centre_x) + abs(centre_y) + reach_x + reach_y < 1e6:
        return
    one, full, share = np.float32(1), np.float32(255), np.float32(strength)
    for row in range(max(int(centre_y - reach_y), 0), min(int(centre_y + reach_y), len(frame))):
        start, stop = max(int(centre_x - reach_x), 0), min(int(centre_x + reach_x), frame.shape[1])
        for column in range(start, stop):
            x = a * np.float32(column) + b * np.float32(row) + c
            y = d * np.float32(column) + e * np.float32(row) + f
            if not (0 <= x < last_x and 0 <= y < last_y):
                continue
            i, j = _U(int(y)), _U(int(x))
            down, right = y - np.float32(int(y)), x - np.float32(int(x))
            top, bottom = share * (one - down), share * down
            weights = top * (one - right), top * right, bottom * (one - right), bottom * right
            for channel in range(3):
                colour = np.float32(frame[_U(row), _U(column), channel])
                colour += colour * _blend(maps, i, j, channel, weights) + full * _blend(
                    maps, i, j, channel + 3, weights
                )
                colour = min(max(colour + np.float32(0.5), np.float32(0)), full)
                frame[_U(row), _U(column), channel] = int(colour)


@_kernel
def _blend(
    maps: Float32, i: np.uint64, j: np.uint64, channel: int, weights: tuple[np.float32, ...]
) -> np.float32:
    below, beside = i + _U(1), j + _U(1)
    top = maps[i, j, channel] * weights[0] + maps[i, beside, channel] * weights[1]
    return top + maps[below, j, channel] * weights[2] + maps[below, beside, channel] * weights[3]
