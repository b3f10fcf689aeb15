"""The triangle mesh over a face, its hair and its shoulders. A photo's is cut at lips and lids."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.spatial import Delaunay

from ..arrays import Floats, Ints
from ..face import layout
from ..face.geometry import Face
from ..face.landmarks import subdivision
from ..face.layout import lower, upper

# Lengths are in eye distances, in the upright view.
MESH_BOUNDS = np.array([[-3.6, -3.3], [3.6, 4.8]])  # the corners of all that can move
_LIP_STEPS = 3
_LASHES = 0.024  # This much of a lid moves with its edge; the skin beyond it stretches.
_LID = 0.085


@dataclass(frozen=True)
class Mesh:
    points: Floats  # (V, 2), in the upright view
    depths: Floats  # (V,); NaN beyond the face
    ties: (
        Floats  # (V, KEYPOINTS): a vertex's displacement as a sum of keypoints'; NaN if it is free
    )
    triangles: Ints  # (T, 3), clockwise
    openings: tuple[Ints, ...]  # (2, n): the top and bottom of the mouth, then of each lid and eye


def photo_mesh(face: Face) -> Mesh:
    keypoints = face.to_upright(face.head.to_image(face.points))
    surface = face.to_upright(face.surface)
    builder = MeshBuilder()
    openings = [_add_mouth(builder, keypoints)]
    for eye, brow in zip(layout.EYES, layout.BROWS, strict=True):
        openings.extend(_add_eye(builder, keypoints, eye, brow))

    each = np.eye(layout.KEYPOINTS)
    for row in (layout.CONTOUR, *layout.BROWS):
        ties = subdivision(len(row), 2) @ each[row]
        builder.scatter(ties @ keypoints, ties, clearance=0.035)
    single = np.concatenate([layout.NOSE, layout.CHEEKS])
    builder.scatter(keypoints[single], each[single], clearance=0.035)

    oval = face.to_upright(face.oval)
    builder.scatter(oval, np.zeros(layout.KEYPOINTS), clearance=0.12)
    skin = grid(np.array([oval.min(axis=0), oval.max(axis=0)])[:, :2], 0.1)
    skin = skin[distance_outside(oval[:, :2], skin) < 0]
    builder.scatter(np.column_stack([skin, _depths(surface, skin)]), None, clearance=0.055)
    builder.surround(oval[:, :2])
    return builder.finish(tuple(openings))


def distance_outside(outline: np.ndarray, points: Floats) -> Floats:
    """Each point's distance from a closed outline, negative inside it."""
    outline = outline.astype(np.float32)
    return -np.array([cv2.pointPolygonTest(outline, point, True) for point in points.tolist()])


def grid(corners: Floats, spacing: float) -> Floats:
    x, y = (np.linspace(low, high, round((high - low) / spacing) + 1) for low, high in corners.T)
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)


def _depths(surface: Floats, points: Floats) -> Floats:
    """The tracked depth at `points`, smoothed, so that a turn bends no glasses."""
    weights = (
        np.exp(-((points[:, None] - surface[:, :2]) ** 2).sum(axis=-1) / (2 * 0.07**2)) + 1e-30
    )
    return weights @ surface[:, 2] / weights.sum(axis=1)


def _loop_ties(loop: Ints, steps: int) -> Floats:
    """The ties of a smooth loop with `steps` vertices to each of its keypoints."""
    each = np.eye(layout.KEYPOINTS)
    curve = subdivision(len(upper(loop)), steps)
    return np.vstack([curve @ each[upper(loop)], (curve @ each[lower(loop)])[-2:0:-1]])


def _add_mouth(builder: "MeshBuilder", keypoints: Floats) -> Ints:
    ties = [_loop_ties(lips, _LIP_STEPS) for lips in (layout.INNER_LIPS, layout.OUTER_LIPS)]
    return _edges(builder.rings([(ring @ keypoints, ring) for ring in ties])[0])


def _add_eye(builder: "MeshBuilder", keypoints: Floats, eye: Ints, brow: Ints) -> list[Ints]:
    ties = _loop_ties(eye, 1)
    edge = keypoints[eye]
    angles = np.linspace(0, 2 * np.pi, len(eye), endpoint=False)
    outwards = np.column_stack([-np.cos(angles), -np.sin(angles), np.zeros(len(eye))])
    room = edge[:, 1].min() - keypoints[layout.middle(brow), 1]
    lid = float(np.clip(0.42 * room, 2 * _LASHES, _LID))
    on_top = (outwards[:, 1:2] < 0) * np.array([0, 1.0, 0])
    lashes = edge + outwards * (_LASHES / 2) * (1 + on_top)
    socket = edge + outwards * (0.05 + (lid - 0.05) * on_top)
    loops = builder.rings([(edge, ties), (lashes, ties), (socket, 0 * ties)])
    return [np.stack([upper(loops[2]), upper(loops[1])]), _edges(loops[0])]


def _edges(loop: Ints) -> Ints:
    return np.stack([upper(loop), lower(loop)])


class MeshBuilder:
    """Gathers rings, which are joined as given, and loose vertices, which Delaunay joins."""

    def __init__(self) -> None:
        self._vertices = np.empty((0, 3))
        self._ties = np.empty((0, layout.KEYPOINTS))
        self._loose = np.empty(0, int)
        self._holes: list[Ints] = []
        self._triangles: list[Ints] = []

    def rings(self, rings: list[tuple[Floats, Floats]]) -> list[Ints]:
        """Add loops from the innermost outwards, and return their vertices."""
        loops = [self._add(vertices, ties) for vertices, ties in rings]
        self._join(upper(loops[0]), lower(loops[0]))
        for inner, outer in pairwise(loops):
            self._join(np.append(outer, outer[0]), np.append(inner, inner[0]))
        self._holes.append(loops[-1])
        self._loose = np.append(self._loose, loops[-1])
        return loops

    def scatter(self, vertices: Floats, ties: Floats | None, clearance: float) -> None:
        """Add those of `vertices` that keep clear of all earlier ones."""
        points = vertices[:, :2]
        apart = np.linalg.norm(points[:, None] - self._vertices[self._loose, :2], axis=-1)
        clear = (apart.min(axis=1, initial=np.inf) > clearance) & self._clear_of_holes(
            points, clearance
        )
        ties = np.broadcast_to(np.nan if ties is None else ties, (len(points), layout.KEYPOINTS))
        self._loose = np.append(self._loose, self._add(vertices[clear], ties[clear]))

    def surround(self, oval: Floats) -> None:
        """Add all beyond the face. The neck gives way to the jaw; the rest keeps its shape."""
        for corners, spacing in ((np.array([[-1.8, -1.7], [1.8, 2.7]]), 0.2), (MESH_BOUNDS, 0.45)):
            around = grid(corners, spacing)
            distance = distance_outside(oval, around)
            around = np.column_stack([around, np.full(len(around), np.nan)])
            self.scatter(around[(distance > 0) & (distance < 0.4)], None, spacing / 2)
            self.scatter(around[distance >= 0.4], np.zeros(layout.KEYPOINTS), spacing * 0.6)

    def finish(self, openings: tuple[Ints, ...]) -> Mesh:
        points, depths = self._vertices[:, :2], self._vertices[:, 2]
        between = self._loose[Delaunay(points[self._loose]).simplices]
        for hole in self._holes:
            spanning = np.flatnonzero(np.isin(between, hole).all(axis=1))
            inside = distance_outside(points[hole], points[between[spanning]].mean(axis=1)) <= 0
            between = np.delete(between, spanning[inside], axis=0)
        return Mesh(points, depths, self._ties, np.vstack([between, *self._triangles]), openings)

    def _add(self, vertices: Floats, ties: Floats) -> Ints:
        first = len(self._vertices)
        self._vertices = np.vstack([self._vertices, vertices])
        self._ties = np.vstack([self._ties, ties])
        return first + np.arange(len(vertices))

    def _join(self, above: Ints, below: Ints) -> None:
        self._triangles.append(np.column_stack([above[:-1], above[1:], below[:-1]]))
        self._triangles.append(np.column_stack([above[1:], below[1:], below[:-1]]))

    def _clear_of_holes(self, points: Floats, clearance: float) -> np.ndarray:
        distances = [distance_outside(self._vertices[hole, :2], points) for hole in self._holes]
        return np.min(distances, axis=0, initial=np.inf) > clearance
