"""Random inputs for the CPU and CUDA kernels."""

import cv2
import numpy as np
from scipy.spatial import Delaunay

from lipflap.kernels.inputs import Cels, DrawParams, Shading, Skin
from lipflap.kernels.paste import Surround

# MERGED:
# Random inputs, for the CPU's kernels and the GPU's.


GAPS = [0, 0.6, 14]
SHADING = Shading(1.5, 2.0, 0.4, 0.8, 3.0, 0.5, 0.5, 5.0, 2.0, (40, 9, 9), (150, 70, 70))


def smooth_image(rng, height, width):
    coarse = rng.integers(0, 256, (height // 6 + 2, width // 6 + 2, 4), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def random_mesh(rng, height, width):
    """It reaches past the frame and the texture, and some of its triangles are folded over."""
    texels = rng.uniform(-8, [width + 8, height + 8], (40, 2))
    points = texels + rng.normal(0, 3, texels.shape)
    return np.float32(texels), np.float32(points), np.int32(Delaunay(texels).simplices)


def random_affine(rng, scale):
    angle = rng.uniform(-0.6, 0.6)
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.float32(np.column_stack([turn, rng.uniform(-6, 6, 2)]))


def largest_difference(one, other):
    return abs(one.astype(int) - other).max()


def lips(rng, gap):
    x = np.linspace(-1, 1, 13)
    bend = rng.uniform(-4, 4) * x**2
    edges = [np.column_stack([22 * x, bend + side * gap * (1 - x**2)]) for side in (-0.3, 0.7)]
    return np.float32(np.add(edges, rng.uniform(10, 30, 2)))


def smooth_layers(rng, count):
    return np.stack([smooth_image(rng, 40, 60) for _ in range(count)])


def random_skin(rng, vertices):
    starts = np.int32(np.cumsum([0, *rng.integers(0, 5, vertices)]))
    sizes = (vertices, 3), (starts[-1], 3), (vertices, 4)
    places, masks, follows = (rng.standard_normal(size, np.float32) for size in sizes)
    return Skin(places, starts, rng.integers(0, 110, starts[-1], np.int32), masks, follows)


def random_moves(rng):
    """Some of its Jacobians are singular, and some nearly so."""
    moves = DrawParams.blank().moves
    for name in moves.dtype.names:
        moves[name] = rng.standard_normal(moves[name].shape)
    moves.motions[:20, :, 1:] = np.outer([1, 2], [3, -1]) - np.eye(2)
    moves.motions[:10, 0, 1] += 1e-6
    return moves


def random_fill(rng):
    fill = DrawParams.blank().fills[0]
    fill.to_layer, fill.opacity = random_affine(rng, rng.uniform(0.7, 1.5)), rng.uniform(0.5, 1)
    fill.shifts, fill.shading = rng.normal(0, 3, fill.shifts.shape), tuple(SHADING)
    return fill


def random_cels(rng):
    return Cels(smooth_layers(rng, 5), np.int32([0, 3, 1, 2, 0]), np.arange(5) == 1)


def random_ink(rng, gap):
    ink, edges = DrawParams.blank().inks[0], lips(rng, gap)
    ink.points, ink.to_layer = edges.shape[1], random_affine(rng, rng.uniform(0.7, 1.5))
    ink.edges[:, : ink.points], ink.moves = edges, rng.normal(0, 1.5, ink.moves.shape)
    ink.gaze, ink.opacities = rng.normal(0, 3, 2), rng.random(len(ink.opacities))
    ink.weights, ink.colour = rng.uniform(0, [4, 1]), (40, 9, 90)
    ink.reach, ink.taper, ink.softness = 6, 0.5, 1.2
    return ink


def pastings():
    """Arguments of `paste`: each kind of frame, at odd sizes, with squares shrunk and enlarged."""
    rng = np.random.default_rng(0)
    kinds = [(3, True, 0), (3, True, 2.5), (3, False, 4), (4, False, 1), (4, False, 0)]
    sizes = [(19, 19, 1), (1, 40, 0.5), (61, 33, 2.5), (27, 50, 0.6), (270, 261, 0.1)]
    for pad, (kind, (height, width, scale)) in enumerate(zip(kinds, sizes, strict=True), 1):
        person = smooth_image(rng, height + 2 * pad, width + 2 * pad)
        background = smooth_image(rng, height, width)
        square = np.float32(smooth_image(rng, 19, 19)[..., :3] / 255)
        to_square, to_rest = np.float32(np.eye(2, 3) + rng.normal(size=(2, 2, 3)) * [0.2, 0.2, 4])
        surround = Surround(person, background, background[..., 0].copy(), *kind)
        yield surround, square, scale * to_square, to_rest
