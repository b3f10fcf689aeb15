"""Head space: splitting a tracked mesh into where the head is and what the face does."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from . import layout


@dataclass(frozen=True)
class Head:
    """Where head space lies in picture space. The fields may have leading axes, such as time."""

    axes: Floats  # (..., 3, 3): the columns are head space's x, y and z
    origin: Floats  # (..., 3), pixels
    unit: Floats  # (...), pixels per eye distance

    @classmethod
    def of(cls, mesh: Floats) -> "Head":
        """From meshes (..., 478, 3). Each axis averages many points, which keeps it steady."""

        def centre(points: list[int]) -> Floats:
            return mesh[..., points, :].mean(axis=-2)

        x = _normalised(centre(layout.MESH_RIGID_RIGHT) - centre(layout.MESH_RIGID_LEFT))
        down = centre(layout.MESH_RIGID_BOTTOM) - centre(layout.MESH_RIGID_TOP)
        z = _normalised(np.cross(x, down))
        axes = np.stack([x, np.cross(z, x), z], axis=-1) @ _UPRIGHT
        return cls(axes, centre(layout.MESH_EYE_CORNERS), layout.eye_distance(mesh))

    @property
    def upright(self) -> Floats:
        """The map (2, 3) to the picture from a view that is turned until the eyes are level."""
        x, y = self.axes[:2, 0] / np.linalg.norm(self.axes[:2, 0]) * self.unit
        return np.column_stack([[x, y], [-y, x], self.origin[:2]])

    def to_head(self, points: Floats) -> Floats:
        """Picture space (..., n, 3) to head space."""
        unit = np.asarray(self.unit)[..., None, None]
        return (points - self.origin[..., None, :]) @ self.axes / unit

    def to_image(self, points: Floats) -> Floats:
        """Head space (..., n, 3) to picture space."""
        unit = np.asarray(self.unit)[..., None, None]
        return points @ self.axes.swapaxes(-1, -2) * unit + self.origin[..., None, :]

    def keypoints(self, mesh: Floats) -> Floats:
        """The keypoints (..., KEYPOINTS, 2) of meshes: the face as if seen from the front."""
        face = self.to_head(mesh[..., layout.MESH_OF_KEYPOINT, :])[..., :2]
        shoulders = np.broadcast_to(layout.SHOULDERS_AT_REST, (*face.shape[:-2], 2, 2))
        return np.concatenate([face, shoulders], axis=-2).astype(np.float32)

    def pose_from(self, start: "Head") -> Floats:
        """The poses (..., 6) that take `start` to this head. See `Motion.pose`."""
        turn = start.axes.swapaxes(-1, -2) @ self.axes
        pitch = np.arctan2(turn[..., 2, 1], turn[..., 2, 2])
        yaw = -np.arcsin(np.clip(turn[..., 2, 0], -1, 1))
        roll = np.arctan2(turn[..., 1, 0], turn[..., 0, 0])
        pivot = layout.NECK_PIVOT[None]
        shift = (self.to_image(pivot) - start.to_image(pivot))[..., 0, :]
        x, y = shift[..., 0] / start.unit, shift[..., 1] / start.unit
        pose = [pitch, yaw, roll, np.log(self.unit / start.unit), x, y]
        return np.stack(pose, axis=-1).astype(np.float32)


def apply_pose(projection: Floats, unit: float, pose: Floats) -> Floats:
    """A projection (2, 4) of head space, with `unit` pixels an eye distance, after the pose."""
    pitch, yaw, roll, log_scale, *shift = pose.tolist()
    axes, origin = projection[:, :3], projection[:, 3]
    after = np.empty_like(projection)
    after[:, :3] = turned = axes @ rotation(pitch, yaw, roll) * math.exp(log_scale)
    after[:, 3] = origin + (axes - turned) @ layout.NECK_PIVOT + np.multiply(shift, unit)
    return after


def rotation(pitch: float, yaw: float, roll: float) -> Floats:
    """The matrix that turns about x by `pitch`, then about y by `yaw`, then about z by `roll`."""
    (cx, cy, cz), (sx, sy, sz) = (map(wave, (pitch, yaw, roll)) for wave in (math.cos, math.sin))
    return np.array(
        [
            [cz * cy, cz * sy * sx - sz * cx, cz * sy * cx + sz * sx],
            [sz * cy, sz * sy * sx + cz * cx, sz * sy * cx - cz * sx],
            [-sy, cy * sx, cy * cx],
        ]
    )


def _normalised(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


# The line from the forehead to the other rigid points leans back; this sets a level gaze to zero.
_UPRIGHT = rotation(-0.3, 0.0, 0.0)
