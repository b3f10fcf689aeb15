"""Landmarks as targets: the motion that puts an avatar's own on given places in its picture."""

from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, smoothstep
from ..errors import InputError
from ..face import layout
from ..face.geometry import is_riggable
from ..face.head import apply_pose
from ..face.landmarks import LANDMARK_COUNT, landmarks_to_keypoints
from ..face.layout import lower, upper
from ..media.affine import transform
from ..motion import PITCH, SCALE, YAW, JacobianFit, Motion
from .retargeting import passive_shoulders

if TYPE_CHECKING:
    from ..avatar import Avatar

_ROUNDING = 0.006  # pixels: files hold two decimals
# Lengths are in eye distances.
_STRAY = 0.02  # A rigid point this far from the fit has moved by itself.
_POSED = (0.01, 0.03)  # Rigid points that have come less far are only placed differently.
_STIFFNESS = 0.03  # against turns, which flat points hardly tell from a change of shape
_WIDEST_TURN, _FARTHEST = 0.8, 4
_RIGID = np.isin(
    layout.LANDMARKS, [*np.setdiff1d(layout.CONTOUR, layout.JAW), *layout.EYE_CORNERS.flat]
)
_RIGID[layout.LANDMARK_NOSE] = True
# How far apart two placings of the same part can lie. A fringe often hides the brows.
_VAGUE = (
    (np.append(layout.LANDMARK_CONTOUR, layout.LANDMARK_NOSE), 0.03),
    *((brow, 0.06) for brow in layout.LANDMARK_BROWS),
    *(
        (np.append(eye, pupil), 0.02)
        for eye, pupil in zip(layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, strict=True)
    ),
)


class LandmarkDriver:
    """It keeps no state. `head` scales the pose that the targets imply."""

    def __init__(self, avatar: "Avatar", head: float = 1.0) -> None:
        self._source, self._own, self._liveliness = avatar.source, avatar.portrait.landmarks, head
        self._given, self._from_given = avatar.landmarks, avatar.portrait.from_original
        self._drawn = avatar.kind == "drawing"
        self._points = avatar.face.points[layout.LANDMARKS]
        self._projection = avatar.face.projection
        self._unit = avatar.face.unit
        # A drawing's parts are redrawn, and the skin round them does not stretch.
        self._jacobians = JacobianFit(avatar.neutral.keypoints) if avatar.kind == "photo" else None
        self._body = passive_shoulders(avatar.neutral)

    def __call__(self, targets: Floats) -> Motion:
        """For landmarks (60, 2) in the pixels of the picture as it was given."""
        if np.shape(targets) != (LANDMARK_COUNT, 2) or not is_riggable(targets):
            raise InputError("the landmarks are not a face's")
        if abs(targets - self._given).max() < _ROUNDING:
            return self._source
        targets = self._steadied(transform(self._from_given, targets))
        pose = self._pose(targets)
        projection = apply_pose(self._projection, self._unit, pose)
        level = targets - projection[:, 3] - self._points[:, 2:] * projection[:, 2]
        keypoints = self._keypoints(np.linalg.solve(projection[:, :2], level.T).T)
        if abs(keypoints).max() > _FARTHEST or abs(pose[SCALE:]).max() > _FARTHEST:
            raise InputError("the landmarks lie too far from the picture's face")
        pose = (pose * self._liveliness).astype(np.float32)
        keypoints[layout.SHOULDERS] += self._body.step(pose)
        jacobians = self._jacobians(keypoints) if self._jacobians else self._source.jacobians
        return Motion(pose, keypoints, jacobians)

    def _steadied(self, targets: Floats) -> Floats:
        """On a drawing, a part that has hardly moved stays put: lines show the least wobble."""
        targets = targets.copy()
        for part, doubt in _VAGUE if self._drawn else ():
            moves = targets[part] - self._own[part]
            travel = np.linalg.norm(moves, axis=-1).mean() / self._unit
            targets[part] = self._own[part] + smoothstep(doubt, 1.5 * doubt, travel) * moves
        return targets

    def _pose(self, targets: Floats) -> Floats:
        travel = np.median(np.linalg.norm(targets - self._own, axis=1)[_RIGID]) / self._unit
        if not (share := smoothstep(*_POSED, travel)):
            return np.zeros(6)

        from scipy.optimize import least_squares  # slow to import, and speech does not need it

        def misses(pose: Floats) -> Floats:
            projection = apply_pose(self._projection, self._unit, pose)
            landed = self._points[_RIGID] @ projection[:, :3].T + projection[:, 3]
            apart = (landed - targets[_RIGID]) / self._unit
            return np.append(apart, _STIFFNESS * pose[[PITCH, YAW]])

        reach = np.array([_WIDEST_TURN, _WIDEST_TURN, np.pi, 1.5, np.inf, np.inf])
        fit = least_squares(
            misses, np.zeros(6), bounds=(-reach, reach), loss="soft_l1", f_scale=_STRAY, ftol=1e-3
        )
        return share * fit.x

    def _keypoints(self, landmarks: Floats) -> Floats:
        """Those between the landmarks keep their own offsets, which fade as an opening shuts."""
        keypoints = self._source.keypoints.copy()
        before, after = (
            landmarks_to_keypoints(keypoints[layout.LANDMARKS]),
            landmarks_to_keypoints(landmarks),
        )
        offsets = keypoints[: len(before)] - before
        for loop in (layout.INNER_LIPS, *layout.EYES):
            was, now = ((k[lower(loop), 1] - k[upper(loop), 1]).max() for k in (before, after))
            offsets[loop] *= np.clip(now / was, 0, 1) if was > 0 else 1
        keypoints[: len(after)] = after + offsets
        return keypoints
