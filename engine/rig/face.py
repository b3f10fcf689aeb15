"""One picture's face: its keypoints in three dimensions, and flat views of it."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..face.head import Head
from ..resampling import inverse, transform


@dataclass(frozen=True)
class Face:
    mesh: Floats  # (478, 3), picture space
    head: Head
    points: Floats  # (KEYPOINTS, 3), head space

    @classmethod
    def of(cls, mesh: Floats) -> "Face":
        head = Head.of(mesh)
        seen = mesh[layout.MESH_OF_KEYPOINT]
        points = head.to_head(seen)
        # Points that meet when lips or lids shut get one depth, so that they meet in any pose.
        # They slide along the line of sight, which leaves them where they are in the picture.
        sight = head.axes[2]
        for loop in (layout.INNER_LIPS, *layout.EYES):
            pair = np.stack([layout.upper(loop), layout.lower(loop)])
            depths = points[pair, 2]
            points[pair] += ((depths.mean(axis=0) - depths) / sight[2])[..., None] * sight
        shoulders = np.column_stack([layout.SHOULDERS_AT_REST, np.full(2, layout.NECK_PIVOT[2])])
        return cls(mesh, head, np.concatenate([points, shoulders]))

    @property
    def unit(self) -> float:
        return float(self.head.unit)

    @property
    def projection(self) -> Floats:
        """The map (2, 4) from head space to the picture."""
        return np.column_stack([self.head.axes[:2] * self.unit, self.head.origin[:2]])

    def plane(self, depth: float) -> Floats:
        """The map (2, 3) from head space's x and y, at one depth, to the picture."""
        x, y, z, origin = self.projection.T
        return np.column_stack([x, y, origin + depth * z])

    def on_plane(self, points: Floats, depth: float) -> Floats:
        """Where head-space points (..., 3) appear on that plane, seen from the camera."""
        return transform(inverse(self.plane(depth)), self.head.to_picture(points)[..., :2])

    @property
    def upright(self) -> Floats:
        """The map (2, 3) from the upright view to the picture.

        That view has head space's origin and unit and level eyes, but is only a rotation of the
        picture, so hair and shoulders have a place in it.
        """
        x, y = self.head.axes[:2, 0] / np.linalg.norm(self.head.axes[:2, 0]) * self.unit
        return np.column_stack([[x, y], [-y, x], self.head.origin[:2]])

    def to_upright(self, points: Floats) -> Floats:
        """Picture-space points (..., 3) in the upright view, with their depth in its unit."""
        depth = (points[..., 2:] - self.head.origin[2]) / self.unit
        return np.concatenate([transform(inverse(self.upright), points[..., :2]), depth], axis=-1)

    def from_upright(self, points: Floats) -> Floats:
        depth = points[..., 2:] * self.unit + self.head.origin[2]
        return np.concatenate([transform(self.upright, points[..., :2]), depth], axis=-1)


def is_riggable(mesh: Floats) -> bool:
    """Whether a mesh has the parts of a face in their places, and is not seen from the side."""
    with np.errstate(all="ignore"):
        head = Head.of(mesh)
        keypoints, extent = head.keypoints(mesh), abs(head.to_head(mesh)).max()
    top_down = [layout.BROWS[0], layout.EYES[0], layout.NOSE, layout.OUTER_LIPS, [layout.CHIN]]
    in_order = (np.diff([keypoints[part, 1].mean() for part in top_down]) > 0).all()
    mouth = np.ptp(keypoints[layout.OUTER_LIPS], axis=0)
    facing = head.axes[2, 2] > 0.45
    return bool(in_order and facing and extent < 3 and 0.2 < mouth[0] < 1.2 and mouth[1] < 1.2)


def spline(count: int, steps: int) -> Floats:
    """The matrix that cuts each span of a row of `count` points into `steps` (Catmull-Rom)."""
    points = np.eye(count)
    padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
    a, b, c, d = (padded[i : i + count - 1, None] for i in range(4))
    t = (np.arange(steps) / steps)[:, None]
    spans = b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
    return np.vstack([spans.reshape(-1, count), points[-1]])
