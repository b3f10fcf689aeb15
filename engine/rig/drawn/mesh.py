"""The mesh of a drawing. It has no cuts, and it keeps mouth and eyes rigid: they are redrawn."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...face import layout
from ...face.geometry import DRAWN_DEPTH, Face
from ...face.landmarks import subdivision
from ..mesh import Mesh, MeshBuilder, distance_outside, grid
from .parts import DrawnPart

_BROWS = 0.6  # of their motion: a fringe often lies over them, and moves too
_SLOPE = 1.0  # of the head's depth, from the flat middle of the face to its outline


def drawn_mesh(face: Face, features: Sequence[DrawnPart]) -> Mesh:
    outlines = [feature.extent for feature in features]
    flat = cv2.convexHull(np.vstack(outlines).astype(np.float32))[:, 0]
    keypoints, each = face.points[:, :2], np.eye(layout.KEYPOINTS)
    builder, still = MeshBuilder(), np.zeros(layout.KEYPOINTS)

    def add(points: np.ndarray, ties: np.ndarray | None, clearance: float) -> None:
        depths = DRAWN_DEPTH + _SLOPE * np.maximum(distance_outside(flat, points), 0)
        builder.scatter(np.column_stack([points, np.minimum(depths, 0.5)]), ties, clearance)

    def clear_of_features(points: np.ndarray) -> np.ndarray:
        return np.min([distance_outside(outline, points) for outline in outlines], axis=0) > 0.02

    for outline in outlines:
        add(outline, still, 0.03)
    for row, share in ((layout.CONTOUR, 1.0), *((brow, _BROWS) for brow in layout.BROWS)):
        ties = subdivision(len(row), 2) @ each[row]
        ties = ties[clear_of_features(ties @ keypoints)]
        add(ties @ keypoints, share * ties, 0.04)
    oval = face.to_upright(face.oval)[:, :2]
    add(oval, still, 0.15)
    skin = grid(np.array([oval.min(axis=0), oval.max(axis=0)]), 0.14)
    add(skin[(distance_outside(oval, skin) < 0) & clear_of_features(skin)], None, 0.07)
    builder.surround(oval)
    return builder.finish(())
