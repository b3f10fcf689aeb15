"""A drawing's mesh: uncut, and rigid over the mouth and eyes, which are redrawn instead."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...face import layout
from ...face.geometry import DRAWN_DEPTH, Face
from ...face.landmarks import subdivision
from ..mesh import Mesh, MeshBuilder, distance_outside, grid
from .parts import DrawnPart

_BROW_WEIGHT = 0.6  # Brows move less than their keypoints, as a fringe over them moves too.
_SLOPE = 1.0  # of the head's depth, from the flat middle of the face to its outline


def drawn_mesh(face: Face, parts: Sequence[DrawnPart]) -> Mesh:
    outlines = [part.outline for part in parts]
    flat = cv2.convexHull(np.vstack(outlines).astype(np.float32))[:, 0]
    keypoints, identity = face.points[:, :2], np.eye(layout.KEYPOINTS)
    builder, still = MeshBuilder(), np.zeros(layout.KEYPOINTS)

    def add(points: np.ndarray, bindings: np.ndarray | None, clearance: float) -> None:
        depths = DRAWN_DEPTH + _SLOPE * np.maximum(distance_outside(flat, points), 0)
        builder.add_points(np.column_stack([points, np.minimum(depths, 0.5)]), bindings, clearance)

    def clear_of_parts(points: np.ndarray) -> np.ndarray:
        return np.min([distance_outside(outline, points) for outline in outlines], axis=0) > 0.02

    for outline in outlines:
        add(outline, still, 0.03)
    for row, weight in ((layout.CONTOUR, 1.0), *((brow, _BROW_WEIGHT) for brow in layout.BROWS)):
        bindings = subdivision(len(row), 2) @ identity[row]
        bindings = bindings[clear_of_parts(bindings @ keypoints)]
        add(bindings @ keypoints, weight * bindings, 0.04)
    oval = face.to_upright(face.oval)[:, :2]
    add(oval, still, 0.15)
    skin = grid(np.array([oval.min(axis=0), oval.max(axis=0)]), 0.14)
    add(skin[(distance_outside(oval, skin) < 0) & clear_of_parts(skin)], None, 0.07)
    builder.add_surroundings(oval)
    return builder.triangulate(())
