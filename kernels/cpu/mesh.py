"""Moving the mesh, and drawing the picture through it."""

import math

import numpy as np
from numpy.typing import NDArray

from ..inputs import Float32, Int32, Record, Rgba, Skin
from .pixels import ALPHA, FIXED, OPAQUE, U, jit_nogil, over, sample, words

_BAND = 2**16  # pixels that are drawn at a time, so that triangles find their rows in the cache


@jit_nogil
def flow(skin: Skin, moves: Record) -> Float32:
    motions, rest, posed, body = moves.motions, moves.rest, moves.posed, moves.body
    vertices, starts, keypoints, masks, follows = skin
    landed = np.empty((len(vertices), 2), np.float32)
    for v in range(len(vertices)):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        for entry in range(starts[v], starts[v + 1]):
            e, k = U(entry), U(keypoints[entry])
            weight, arm_x, arm_y = masks[e, 0], masks[e, 1], masks[e, 2]
            x += motions[k, 0, 0] * weight + motions[k, 0, 1] * arm_x + motions[k, 0, 2] * arm_y
            y += motions[k, 1, 0] * weight + motions[k, 1, 1] * arm_x + motions[k, 1, 2] * arm_y
        for i in range(2):
            still = rest[i, 0] * x + rest[i, 1] * y + rest[i, 2] * z + rest[i, 3]
            turned = posed[i, 0] * x + posed[i, 1] * y + posed[i, 2] * z + posed[i, 3]
            carried = follows[v, 1] * body[0, i] + follows[v, 2] * body[1, i]
            carried += follows[v, 3] * body[2, i]
            landed[v, i] = still + follows[v, 0] * (turned - still) + carried
    return landed


def warp(
    background: Rgba, texture: Rgba, texels: Float32, points: Float32, triangles: Int32, blend: bool
) -> Rgba:
    frame = np.empty_like(background)
    images = words(frame), words(background), words(texture)
    rows = max(_BAND // frame.shape[1], 1)
    for top in range(0, len(frame), rows):
        frame[top : top + rows] = background[top : top + rows]
        _rasterise(*images, texels, points, triangles, blend, top, min(top + rows, len(frame)))
    return frame


@jit_nogil
def _rasterise(
    frame: NDArray[np.uint32],
    background: NDArray[np.uint32],
    texture: NDArray[np.uint32],
    texels: Float32,
    points: Float32,
    triangles: Int32,
    blend: bool,
    top: int,
    bottom: int,
) -> None:
    width = frame.shape[1]
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        heights = points[a, 1], points[b, 1], points[c, 1]
        if max(heights) < top or min(heights) >= bottom:
            continue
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
        u_step, v_step = int(u_x * FIXED), int(v_x * FIXED)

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

        for y in range(max(math.ceil(y0), top), min(math.ceil(y2), bottom)):
            one = x0 + (y - y0) * long
            other = x0 + (y - y0) * first if y < y1 else x1 + (y - y1) * second
            start = max(math.ceil(min(one, other)), 0)
            stop = min(math.ceil(max(one, other)), width)
            u = int((au + u_x * (start - ax) + u_y * (y - ay)) * FIXED)
            v = int((av + v_x * (start - ax) + v_y * (y - ay)) * FIXED)
            for x in range(start, stop):
                colour = sample(texture, u, v)
                if blend and colour >> ALPHA != U(255):
                    colour = over(U(background[U(y), U(x)]), colour) | OPAQUE
                frame[U(y), U(x)] = colour
                u += u_step
                v += v_step
