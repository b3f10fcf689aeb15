"""Skinning weights: how each vertex follows the keypoints, the head and the shoulders."""

from collections.abc import Sequence

import numpy as np

from ...kernels.inputs import Skin
from ..arrays import Floats, Ints, smoothstep
from ..face import layout
from ..face.geometry import Face
from .mesh import MESH_BOUNDS, RigMesh, distance_outside

_MIN_WEIGHT = 1e-3  # Smaller weights are dropped.
_MAX_SLOPE = 1.2  # of the face's depth
_NECK_FADE = 0.42  # the fraction of the face's length over which head motion fades into the body's


def skin_mesh(face: Face, mesh: RigMesh, *, loose_hair: bool) -> Skin:
    laplacian = _laplacian(mesh)
    oval = face.to_upright(face.oval)[:, :2]
    distance = distance_outside(oval, mesh.points)

    # Hair and ears lie on the skull, which falls away from the face to the depth of its centre.
    skull_depth = face.to_upright(face.head.to_image(layout.SKULL_CENTRE[None]))[0, 2]
    depths = _harmonic_interpolate(
        laplacian, np.where(distance > 0.5, skull_depth, mesh.depths)[:, None]
    )
    depths = _limit_slope(mesh, depths[:, 0])
    vertices = face.head.to_head(face.from_upright(np.column_stack([mesh.points, depths])))

    # A free vertex v blends the first-order motions of the bound vertices c round it, with
    # harmonic weights w: sum of w (d_c + J_c (v - c)), for displacement d and Jacobian J. Both
    # terms are linear in the keypoints' d and J.
    xy, bindings = vertices[:, :2], mesh.bindings
    interpolated = _harmonic_interpolate(
        laplacian, np.hstack([bindings, bindings * xy[:, :1], bindings * xy[:, 1:]])
    )
    weights, moment_x, moment_y = np.split(interpolated, 3, axis=1)
    lever_arms = [weights * xy[:, :1] - moment_x, weights * xy[:, 1:] - moment_y]
    coefficients = np.stack([weights, *lever_arms], axis=-1)
    vertex_indices, keypoints = np.nonzero(abs(weights) > _MIN_WEIGHT)
    return Skin(
        vertices.astype(np.float32),
        np.searchsorted(vertex_indices, np.arange(len(vertices) + 1)).astype(np.int32),
        keypoints.astype(np.int32),
        coefficients[vertex_indices, keypoints].astype(np.float32),
        _body_weights(mesh.points, oval, distance * loose_hair).astype(np.float32),
    )


def select_vertices(skin: Skin, indices: Ints) -> Skin:
    """The skin of the vertices at these ascending `indices`."""
    counts = np.diff(skin.starts)
    kept = np.repeat(np.isin(np.arange(len(counts)), indices), counts)
    return Skin(
        skin.vertices[indices],
        np.append(0, np.cumsum(counts[indices])).astype(np.int32),
        skin.keypoints[kept],
        skin.weights[kept],
        skin.rigid_weights[indices],
    )


def join_skins(skins: Sequence[Skin]) -> Skin:
    """One skin with the vertices of all `skins`, in order."""
    joined = Skin(*map(np.concatenate, zip(*skins, strict=True)))
    counts = np.concatenate([np.diff(skin.starts) for skin in skins])
    return joined._replace(starts=np.append(0, np.cumsum(counts)).astype(np.int32))


def _limit_slope(mesh: RigMesh, depths: Floats) -> Floats:
    """Limit the depth's slope (a Lipschitz envelope), keeping the depths of lips and lids.

    A head turn stretches the image by its angle times the slope, so the far cheek of a head that is
    already turned would smear.
    """
    max_rise = _MAX_SLOPE * np.linalg.norm(mesh.points[:, None] - mesh.points, axis=-1)
    fixed = np.array([vertex for edges in mesh.openings for vertex in edges.flat], int)
    lower_bound = (depths[fixed] - max_rise[:, fixed]).max(axis=1, initial=-np.inf)
    limited = np.clip(
        depths, lower_bound, (depths[fixed] + max_rise[:, fixed]).min(axis=1, initial=np.inf)
    )
    limited = ((limited - max_rise).max(axis=1) + (limited + max_rise).min(axis=1)) / 2
    limited[fixed] = depths[fixed]
    return limited


def _body_weights(points: Floats, oval: Floats, from_face: Floats) -> Floats:
    """Each vertex's weights (V, 4) for the head, the two shoulders and loose hair.

    `from_face` (V,) is the distance outside the face's oval, or zero where hair is not loose.
    """
    x, y = points.T
    chin = oval[:, 1].max()
    side_outline = np.array([[1.25, 0.38 * chin], [2.2, -0.6], [2.2, -2.4]])
    jaw = oval[oval[:, 1] > chin / 2]
    head_outline = np.vstack([jaw, side_outline * np.array([-1.0, 1.0]), side_outline[::-1]])
    head = smoothstep(max(_NECK_FADE * chin, 0.5), 0.03, distance_outside(head_outline, points))
    (left, top), (right, bottom) = MESH_BOUNDS
    # All weights fade to zero at the mesh's bounds, so that no edge of the mesh shows.
    falloff = smoothstep(left, left + 1.4, x) * smoothstep(right, right - 1.4, x)
    falloff *= smoothstep(top, top + 0.9, y) * smoothstep(bottom, bottom - 2.4, y)
    half_width = layout.SHOULDERS_AT_REST[1, 0]
    right_weight = smoothstep(-half_width, half_width, x)
    body = 1 - head
    hair = smoothstep(0.05, 0.5, from_face) * smoothstep(-1.5, 0.5, y) * head
    weights = [head, body * (1 - right_weight), body * right_weight, hair]
    return falloff[:, None] * np.column_stack(weights)


def _laplacian(mesh: RigMesh) -> Floats:
    """The cotangent Laplacian, with every weight kept positive so that no blend overshoots."""
    count = len(mesh.points)
    weights = np.zeros((count, count))
    for corner in range(3):
        a, b, c = np.roll(mesh.triangles, corner, axis=1).T
        (x1, y1), (x2, y2) = (
            (mesh.points[b] - mesh.points[a]).T,
            (mesh.points[c] - mesh.points[a]).T,
        )
        np.add.at(weights, (b, c), (x1 * x2 + y1 * y2) / np.maximum(abs(x1 * y2 - x2 * y1), 1e-9))
    weights = np.where((weights != 0) | (weights.T != 0), np.maximum(weights + weights.T, 0.01), 0)
    return np.diag(weights.sum(axis=1)) - weights


def _harmonic_interpolate(laplacian: Floats, values: Floats) -> Floats:
    """Solve Laplace's equation for the NaN rows of `values` (V, n), with the other rows fixed."""
    free = np.isnan(values[:, 0])
    filled = values.copy()
    boundary_term = laplacian[np.ix_(free, ~free)] @ values[~free]
    filled[free] = np.linalg.solve(laplacian[np.ix_(free, free)], -boundary_term)
    return filled
