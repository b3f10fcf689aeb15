"""The landmark driver: a tracked face moves an avatar."""

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..face.head import Head
from ..face.layout import lower, upper
from ..motion import JacobianFit, Motion
from ..rig.neutral import neutral_keypoints
from .eyes import shut_lids
from .head import Shoulders

# The tracker's noise. A change of this size is half taken at once, and a large one wholly.
_POSE_NOISE = np.array([0.012, 0.009, 0.005, 0.008, 0.008, 0.01], np.float32)
_KEYPOINT_NOISE = 0.004
# The tracker never sees lids meet. Between these shares of its open height, an eye is shutting.
_EYE_SHUT, _EYE_OPEN = 0.35, 0.85


class TrackedDriver:
    """The head moves from where it is in the `first` mesh. Lips open as far as the driver's do."""

    def __init__(self, neutral: Motion, first: Floats) -> None:
        self._neutral = neutral.keypoints
        self._jacobians = JacobianFit(neutral.keypoints)
        self._start = Head.of(first)
        self._seen = self._start.keypoints(first)
        self._rest = neutral_keypoints(self._seen)
        self._pose = np.zeros(6, np.float32)
        self._shoulders = Shoulders(
            neutral.keypoints[layout.SHOULDERS], 0, np.random.default_rng(0)
        )

    def step(self, mesh: Floats | None) -> Motion:
        """The motion for the next frame's mesh (478, 3). With none, the face holds still."""
        if mesh is not None:
            head = Head.of(mesh)
            self._pose = _followed(self._pose, head.pose_from(self._start), _POSE_NOISE)
            self._seen = _followed(self._seen, head.keypoints(mesh), _KEYPOINT_NOISE)
        keypoints = self._neutral + self._seen - self._rest
        eyes = np.concatenate(layout.EYES)
        keypoints[eyes] = self._neutral[eyes]
        height = eye_height(self._seen) / eye_height(self._rest)
        shut_lids(keypoints, float(np.interp(height, [_EYE_SHUT, _EYE_OPEN], [1, 0])))
        keypoints[layout.SHOULDERS] += self._shoulders.step(self._pose)
        return face_motion(self._jacobians, self._pose, keypoints)


def face_motion(jacobians: JacobianFit, pose: Floats, keypoints: Floats) -> Motion:
    """The motion that puts an avatar's keypoints at `keypoints`, with no lip or lid crossed."""
    keypoints = np.array(keypoints, np.float32)
    for loop in (layout.INNER_LIPS, *layout.EYES):
        top, bottom = upper(loop), lower(loop)
        keypoints[bottom, 1] = np.maximum(keypoints[bottom, 1], keypoints[top, 1])
    return Motion(pose, keypoints, jacobians(keypoints))


def eye_height(keypoints: Floats) -> Floats:
    """The mean distance between the lids' middles, of keypoints (..., KEYPOINTS, 2)."""
    top, bottom = ([layout.middle(lid(eye)) for eye in layout.EYES] for lid in (upper, lower))
    return (keypoints[..., bottom, 1] - keypoints[..., top, 1]).mean(axis=-1)


def _followed(before: Floats, now: Floats, noise: Floats | float) -> Floats:
    """Smooths what is no larger than noise, and follows real motion with no lag."""
    change = now - before
    return before + change * (1 - 0.85 / (1 + 0.7 * (change / noise) ** 2))
