"""Keeping the eyes and the mouth in a tight frame, as a camera that follows the face would."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..face.head import apply_pose
from ..framing import frame_transform
from ..media.affine import inverse, transform
from ..motion import SHIFT_X, Motion, soft_limit
from ..settings import ViewSettings

if TYPE_CHECKING:
    from ..avatar import Avatar

# Lengths are in eye distances.
_JAW_DROP = 0.15  # of the lower lip, in speech
_MIN_MARGIN = 0.03
# Two margins, and the pose's gain at each. With a small margin, a turn shows the image's edge.
_GAIN_RAMP = (_MIN_MARGIN, 0.2), (0.5, 1)
_KNEE = 0.6  # the share of the margin within which the limiter is linear
_EYES_AND_LIPS = np.concatenate([*layout.EYES, layout.OUTER_LIPS])


class TravelLimiter:
    """Limits how far the face travels. Rotation is kept, and a pan cancels excess travel.

    The eyes and the mouth stay in the frame. The face also moves no further than it lies from the
    image's edge, past which the texture's reflected border would show.
    """

    def __init__(self, avatar: "Avatar", view: ViewSettings) -> None:
        face, (to_frame, width, height) = avatar.face, frame_transform(avatar, view)
        corners = transform(inverse(to_frame), np.array([[0, 0], [width - 1, height - 1]]))
        points = face.head.to_image(face.keypoints[_EYES_AND_LIPS])[:, :2]
        dropped = points + np.array([0, _JAW_DROP * face.eye_distance])
        in_frame = _margin(np.vstack([points, dropped]), corners)
        in_image = _margin(face.oval[:, :2], np.array([(0, 0), avatar.picture.shape[1::-1]]))
        self._margin = np.maximum(np.minimum(in_frame, in_image) / face.eye_distance, _MIN_MARGIN)
        self._gain = np.float32(np.interp(self._margin.min(), *_GAIN_RAMP))
        self._projection = face.projection / face.eye_distance
        self._shoulders = avatar.neutral.keypoints[layout.SHOULDERS]
        self._mouth = np.append(face.keypoints[layout.OUTER_LIPS].mean(axis=0), 1)
        # No part of a pose moves the mouth further than its distance from the neck's pivot does.
        lever = max(float(np.linalg.norm(self._mouth[:3] - layout.NECK_PIVOT)), 1)
        self._max_linear_pose = _KNEE * float(self._margin.min()) / lever

    def __call__(self, motion: Motion) -> Motion:
        if self._gain == 1 and abs(motion.pose).sum() < self._max_linear_pose:
            return motion
        pose, keypoints = motion.pose * self._gain, motion.keypoints.copy()
        travel = (apply_pose(self._projection, 1, pose) - self._projection) @ self._mouth
        pan = (soft_limit(travel, _KNEE * self._margin, self._margin) - travel).astype(np.float32)
        pose[SHIFT_X:] += pan
        shoulder_offsets = keypoints[layout.SHOULDERS] - self._shoulders
        keypoints[layout.SHOULDERS] = self._shoulders + self._gain * shoulder_offsets + pan
        return replace(motion, pose=pose, keypoints=keypoints)


def _margin(points: Floats, corners: Floats) -> Floats:
    """How far points (n, 2) can go along x and y, either way, inside a box with these corners."""
    return np.minimum(points.min(0) - corners.min(0), corners.max(0) - points.max(0))
