"""Head pose: separates a face mesh into rigid motion and expression."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from . import layout


@dataclass(frozen=True)
class HeadTransform:
    """The similarity transform from head space to image space.

    The fields may have leading axes, such as time.
    """

    axes: Floats  # (..., 3, 3): the columns are head space's x, y and z
    origin: Floats  # (..., 3), pixels
    eye_distance: Floats  # (...), pixels

    @classmethod
    def of(cls, mesh: Floats) -> "HeadTransform":
        """From meshes (..., 478, 3). Each axis averages many rigid points, which reduces jitter."""

        def centre(points: list[int]) -> Floats:
            return mesh[..., points, :].mean(axis=-2)

        x = _unit_vectors(centre(layout.MESH_RIGID_RIGHT) - centre(layout.MESH_RIGID_LEFT))
        down = centre(layout.MESH_RIGID_BOTTOM) - centre(layout.MESH_RIGID_TOP)
        z = _unit_vectors(np.cross(x, down))
        axes = np.stack([x, np.cross(z, x), z], axis=-1) @ _PITCH_OFFSET
        return cls(axes, centre(layout.MESH_EYE_CORNERS), layout.eye_distance(mesh))

    @property
    def upright_transform(self) -> Floats:
        """The map (2, 3) to the image from the upright frame, in which the eyes are level."""
        x, y = self.axes[:2, 0] / np.linalg.norm(self.axes[:2, 0]) * self.eye_distance
        return np.column_stack([[x, y], [-y, x], self.origin[:2]])

    def to_head(self, points: Floats) -> Floats:
        """Image space (..., n, 3) to head space."""
        scale = np.asarray(self.eye_distance)[..., None, None]
        return (points - self.origin[..., None, :]) @ self.axes / scale

    def to_image(self, points: Floats) -> Floats:
        """Head space (..., n, 3) to image space."""
        scale = np.asarray(self.eye_distance)[..., None, None]
        return points @ self.axes.swapaxes(-1, -2) * scale + self.origin[..., None, :]

    def keypoints(self, mesh: Floats) -> Floats:
        """The frontalised keypoints (..., KEYPOINTS, 2) of meshes, with the shoulders at rest."""
        face = self.to_head(mesh[..., layout.MESH_OF_KEYPOINT, :])[..., :2]
        shoulders = np.broadcast_to(layout.SHOULDERS_AT_REST, (*face.shape[:-2], 2, 2))
        return np.concatenate([face, shoulders], axis=-2).astype(np.float32)

    def pose_from(self, start: "HeadTransform") -> Floats:
        """The poses (..., 6) that take `start` to this head. See `Motion.pose`."""
        relative = start.axes.swapaxes(-1, -2) @ self.axes
        pitch = np.arctan2(relative[..., 2, 1], relative[..., 2, 2])
        yaw = -np.arcsin(np.clip(relative[..., 2, 0], -1, 1))
        roll = np.arctan2(relative[..., 1, 0], relative[..., 0, 0])
        pivot = layout.NECK_PIVOT[None]
        shift = (self.to_image(pivot) - start.to_image(pivot))[..., 0, :]
        x, y = shift[..., 0] / start.eye_distance, shift[..., 1] / start.eye_distance
        pose = [pitch, yaw, roll, np.log(self.eye_distance / start.eye_distance), x, y]
        return np.stack(pose, axis=-1).astype(np.float32)


def apply_pose(
    projection: Floats, eye_distance: float, pose: Floats, pivot: Floats = layout.NECK_PIVOT
) -> Floats:
    """Apply a pose (6,) to a projection (2, 4) of head space. `eye_distance` is in pixels."""
    pitch, yaw, roll, log_scale, *shift = pose.tolist()
    axes, origin = projection[:, :3], projection[:, 3]
    posed = np.empty_like(projection)
    posed[:, :3] = rotated_axes = axes @ rotation(pitch, yaw, roll) * math.exp(log_scale)
    posed[:, 3] = origin + (axes - rotated_axes) @ pivot + np.multiply(shift, eye_distance)
    return posed


def rotation(pitch: float, yaw: float, roll: float) -> Floats:
    """The matrix that rotates about x by `pitch`, then y by `yaw`, then z by `roll`, in radians."""
    (cx, cy, cz), (sx, sy, sz) = (
        map(function, (pitch, yaw, roll)) for function in (math.cos, math.sin)
    )
    return np.array(
        [
            [cz * cy, cz * sy * sx - sz * cx, cz * sy * cx + sz * sx],
            [sz * cy, sz * sy * sx + cz * cx, sz * sy * cx - cz * sx],
            [-sy, cy * sx, cy * cx],
        ]
    )


def _unit_vectors(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


# The line from the top rigid points to the bottom ones is not vertical in a level head. This
# rotation gives such a head a pitch of 0.
_PITCH_OFFSET = rotation(-0.3, 0.0, 0.0)
