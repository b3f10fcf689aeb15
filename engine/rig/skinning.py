"""The weights by which the mesh follows the keypoints, the head and the shoulders."""

import numpy as np

from ...kernels.inputs import Skin
from ..arrays import Floats, smoothstep
from ..face import layout
from ..face.geometry import Face
from .mesh import MESH_BOUNDS, Mesh, distance_outside

_FAINT = 1e-3  # Smaller masks are dropped.
_STEEPEST = 1.2  # the slope of the face's depth
_NECK = 0.42  # Over this share of the face's length, the head's motion fades into the body's.


def skin_mesh(face: Face, mesh: Mesh, *, loose_hair: bool) -> Skin:
    laplacian = _laplacian(mesh)
    oval = face.to_upright(face.oval)[:, :2]
    distance = distance_outside(oval, mesh.points)

    # Hair and ears lie on the skull, which falls away from the face to the depth of its centre.
    centre = face.to_upright(face.head.to_image(np.array([[0, 0, 0.7]])))[0, 2]
    depths = _harmonic(laplacian, np.where(distance > 0.5, centre, mesh.depths)[:, None])
    depths = _gentle(mesh, depths[:, 0])
    vertices = face.head.to_head(face.from_upright(np.column_stack([mesh.points, depths])))

    # A free vertex v blends the first-order motions of the tied vertices c round it, with harmonic
    # weights w: sum of w (d_c + J_c (v - c)). Both terms are linear in the keypoints' d and J.
    flat, ties = vertices[:, :2], mesh.ties
    spread = _harmonic(laplacian, np.hstack([ties, ties * flat[:, :1], ties * flat[:, 1:]]))
    weights, moment_x, moment_y = np.split(spread, 3, axis=1)
    arms = [weights * flat[:, :1] - moment_x, weights * flat[:, 1:] - moment_y]
    masks = np.stack([weights, *arms], axis=-1)
    owners, keypoints = np.nonzero(abs(weights) > _FAINT)
    return Skin(
        vertices.astype(np.float32),
        np.searchsorted(owners, np.arange(len(vertices) + 1)).astype(np.int32),
        keypoints.astype(np.int32),
        masks[owners, keypoints].astype(np.float32),
        _follows(mesh.points, oval, distance * loose_hair).astype(np.float32),
    )


def _gentle(mesh: Mesh, depths: Floats) -> Floats:
    """Depths with their cliffs sloped, but for those of the lips and lids.

    A turn stretches the picture by its angle times the slope, and the far cheek of a head that is
    already turned would smear.
    """
    climb = _STEEPEST * np.linalg.norm(mesh.points[:, None] - mesh.points, axis=-1)
    fixed = np.array([vertex for edges in mesh.openings for vertex in edges.flat], int)
    nearest = (depths[fixed] - climb[:, fixed]).max(axis=1, initial=-np.inf)
    sloped = np.clip(depths, nearest, (depths[fixed] + climb[:, fixed]).min(axis=1, initial=np.inf))
    sloped = ((sloped - climb).max(axis=1) + (sloped + climb).min(axis=1)) / 2
    sloped[fixed] = depths[fixed]
    return sloped


def _follows(points: Floats, oval: Floats, from_face: Floats) -> Floats:
    x, y = points.T
    chin = oval[:, 1].max()
    ears = np.array([[1.25, 0.38 * chin], [2.2, -0.6], [2.2, -2.4]])
    jaw = oval[oval[:, 1] > chin / 2]
    head_outline = np.vstack([jaw, ears * np.array([-1.0, 1.0]), ears[::-1]])
    head = smoothstep(max(_NECK * chin, 0.5), 0.03, distance_outside(head_outline, points))
    (left, top), (right, bottom) = MESH_BOUNDS
    moving = smoothstep(left, left + 1.4, x) * smoothstep(right, right - 1.4, x)
    moving *= smoothstep(top, top + 0.9, y) * smoothstep(bottom, bottom - 2.4, y)
    span = layout.SHOULDERS_AT_REST[1, 0]
    rightness = smoothstep(-span, span, x)
    body = 1 - head
    hair = smoothstep(0.05, 0.5, from_face) * smoothstep(-1.5, 0.5, y) * head
    shares = [head, body * (1 - rightness), body * rightness, hair]
    return moving[:, None] * np.column_stack(shares)


def _laplacian(mesh: Mesh) -> Floats:
    """The cotangent Laplacian, with every weight kept positive so that no blend overshoots."""
    count = len(mesh.points)
    edges = np.zeros((count, count))
    for turn in range(3):
        a, b, c = np.roll(mesh.triangles, turn, axis=1).T
        (x1, y1), (x2, y2) = (
            (mesh.points[b] - mesh.points[a]).T,
            (mesh.points[c] - mesh.points[a]).T,
        )
        np.add.at(edges, (b, c), (x1 * x2 + y1 * y2) / np.maximum(abs(x1 * y2 - x2 * y1), 1e-9))
    edges = np.where((edges != 0) | (edges.T != 0), np.maximum(edges + edges.T, 0.01), 0)
    return np.diag(edges.sum(axis=1)) - edges


def _harmonic(laplacian: Floats, values: Floats) -> Floats:
    """`values` (V, n) with its rows of NaN replaced by the smoothest blend of the others."""
    free = np.isnan(values[:, 0])
    filled = values.copy()
    pull = laplacian[np.ix_(free, ~free)] @ values[~free]
    filled[free] = np.linalg.solve(laplacian[np.ix_(free, free)], -pull)
    return filled
