"""Sparse optical flow (Lucas-Kanade), and the trackers of the rigid head and the shoulders.

Features are matched against the frame in which they were found, so errors do not accumulate.
"""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..media.affine import compose, crop_transform, inverse, resample, transform
from . import layout
from .head import HeadTransform, rotation

_CROP_DENSITY = 32  # pixels per eye distance, in a crop
_MAX_FEATURES = 60

# Lengths are in eye distances, from the point between the eyes.
_HEAD_CORNER, _HEAD_EXTENT = np.array([-1.8, -1.9]), np.array([3.6, 3.2])  # the head crop
_RIGID_BOTTOM = 0.8  # Below this the jaw moves the skin, and hair rests on the shoulders.
_HEAD_CAUCHY_SCALE = 0.015  # the residual at which a feature's Cauchy weight is one half
_PRIOR_WEIGHT = 0.5 * np.eye(6)  # The mesh's own pose weighs as much as half a feature.
_HEAD_WEIGHT_RAMP = (0.15, 0.35)  # the mean feature weight over which the correction fades in
_SCALE_ERROR = 0.06  # Expression changes the log scale of mediapipe's mesh by up to this much.

_CHEST_CORNER, _CHEST_EXTENT = np.array([-3.0, 0.6]), np.array([6.0, 3.2])  # the chest crop
_CHEST_POLYGON = np.array([[-2.4, 1.2], [-1.1, 1.2], [-0.5, 1.8], [0.5, 1.8], [1.1, 1.2],
                           [2.4, 1.2], [2.4, 3.4], [-2.4, 3.4]])  # fmt: skip
_MIN_CHEST_FEATURES = 3
_CHEST_CAUCHY_SCALE = 0.02  # the residual at which a feature's Cauchy weight is one half
_MIN_CHEST_INLIERS = 0.3  # With a smaller fraction of inliers, the shoulders count as lost.


class FeatureTracker:
    """Tracks Shi-Tomasi corners of `first`, within `mask`, into grey images of the same size."""

    def __init__(self, first: Pixels, mask: Pixels, spacing: float = _CROP_DENSITY / 10) -> None:
        self._first = _high_pass(first)
        found = cv2.goodFeaturesToTrack(self._first, _MAX_FEATURES, 0.001, spacing, mask=mask)
        self.points: Floats = np.asarray([] if found is None else found, np.float32).reshape(-1, 2)

    def track(self, crop: Pixels, initial: Floats) -> tuple[Floats, Floats]:
        """Each feature's position (n, 2), searched from `initial`, and 1 (n,) if it was found."""
        found, status, _ = cv2.calcOpticalFlowPyrLK(
            self._first,
            _high_pass(crop),
            self.points,
            initial.astype(np.float32),
            winSize=(15, 15),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return np.asarray(found, np.float32), np.asarray(status, np.float32).ravel()


def _high_pass(crop: Pixels) -> Pixels:
    """Remove the low frequencies, which a camera's auto-exposure keeps changing."""
    return np.asarray(cv2.addWeighted(crop, 1, cv2.blur(crop, (21, 21)), -1, 128), np.uint8)


class RigidHeadTracker:
    """Refines the head pose by optical flow on the hair, ears and upper face.

    The pose of mediapipe's mesh drifts with the expression. `person` is the first frame's mask.
    """

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        self._start = head = HeadTransform.of(mesh)
        to_crop = _to_crop(head)
        mask = np.asarray(cv2.erode(_crop(person, to_crop), np.ones((3, 3))) > 127, np.uint8)
        mask[round((_RIGID_BOTTOM - _HEAD_CORNER[1]) * _CROP_DENSITY) :] = 0
        mesh_points = transform(to_crop, mesh[:, :2])
        for eye, brow in zip(layout.EYES, layout.BROWS, strict=True):
            corners = mesh_points[np.take(layout.MESH_OF_KEYPOINT, np.append(eye, brow))]
            cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(corners).astype(np.int32)), (0,))
        self._features = FeatureTracker(_crop(grey, to_crop), mask)

        # As in the rig, the depth of hair falls from the face's to that of the skull's centre.
        distances = (
            np.linalg.norm(self._features.points[:, None] - mesh_points, axis=-1) / _CROP_DENSITY
        )
        off_face = np.clip(2 * distances.min(axis=1) - 0.1, 0, 1)
        face_depth = mesh[distances.argmin(axis=1), 2]
        skull_depth = head.to_image(layout.SKULL_CENTRE[None])[0, 2]
        positions = transform(inverse(to_crop), self._features.points)
        self._head_points = head.to_head(
            np.column_stack([positions, face_depth + off_face * (skull_depth - face_depth)])
        )

    def __call__(self, grey: Pixels, stabilisation: Floats, mesh: Floats) -> HeadTransform:
        """Fit the pose by iteratively reweighted least squares.

        `stabilisation` (2, 3) removes the camera's motion from `grey`; `mesh` is already
        stabilised.
        """
        head = damp_scale(HeadTransform.of(mesh), self._start)
        if not len(self._head_points):
            return head
        to_crop, points = _to_crop(head), head.to_image(self._head_points)
        crop = _crop(grey, compose(to_crop, stabilisation))
        found, status = self._features.track(crop, transform(to_crop, points[:, :2]))
        residuals = (transform(inverse(to_crop), found) - points[:, :2]) / head.eye_distance
        x, y, z = ((points - head.origin) / head.eye_distance).T
        zero, one = np.zeros_like(x), np.ones_like(x)
        # (2, 6, n): each feature's x and y by pitch, yaw, roll, log scale and shift
        jacobian = np.array([[zero, z, -y, x, one, zero], [-z, zero, x, y, zero, one]])
        correction, weights = np.zeros(6), status
        for annealing in (3, 2, 1, 1):
            errors = ((residuals.T - correction @ jacobian) ** 2).sum(axis=0)
            weights = status / (1 + errors / (annealing * _HEAD_CAUCHY_SCALE) ** 2)
            weighted = jacobian * weights
            normal_matrix = (weighted @ jacobian.swapaxes(1, 2)).sum(axis=0) + _PRIOR_WEIGHT
            correction = np.linalg.solve(normal_matrix, np.einsum("akn,na->k", weighted, residuals))
        correction *= np.interp(weights.mean(), _HEAD_WEIGHT_RAMP, [0, 1])
        origin = head.origin + np.append(correction[4:], 0) * head.eye_distance
        return HeadTransform(
            rotation(*correction[:3]) @ head.axes, origin, head.eye_distance * np.exp(correction[3])
        )


def damp_scale(head: HeadTransform, start: HeadTransform) -> HeadTransform:
    """Undo most of a small change of scale, which is more often expression than motion."""
    scale_error = _SCALE_ERROR * np.tanh(
        np.log(head.eye_distance / start.eye_distance) / _SCALE_ERROR
    )
    return HeadTransform(head.axes, head.origin, head.eye_distance * np.exp(-0.8 * scale_error))


def _to_crop(head: HeadTransform) -> Floats:
    """Crops have level eyes and a fixed scale, so that features keep their appearance."""
    return compose(crop_transform(_HEAD_CORNER, _CROP_DENSITY), inverse(head.upright_transform))


def _crop(grey: Pixels, to_crop: Floats) -> Pixels:
    return resample(grey, to_crop, *np.rint(_HEAD_EXTENT * _CROP_DENSITY).astype(int).tolist())


class ShoulderTracker:
    """Tracks features on the clothes. `person` is the first frame's mask, 255 on the person."""

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        head = HeadTransform.of(mesh)
        eye_distance = float(head.eye_distance)
        self._to_crop = crop_transform(
            head.origin[:2] + _CHEST_CORNER * eye_distance, _CROP_DENSITY / eye_distance
        )
        person = self._crop(person, np.eye(2, 3), cv2.BORDER_CONSTANT)
        outline = np.rint((_CHEST_POLYGON - _CHEST_CORNER) * _CROP_DENSITY).astype(np.int32)
        chest = cv2.fillPoly(np.zeros_like(person), [outline], (255,))
        self._features = FeatureTracker(
            self._crop(grey, np.eye(2, 3)), np.where(person > 127, chest, 0)
        )
        half_width = layout.SHOULDERS_AT_REST[1, 0]
        x = self._features.points[:, 0] / _CROP_DENSITY + _CHEST_CORNER[0]
        right_weight = np.clip((x + half_width) / (2 * half_width), 0, 1)
        self._side_weights = np.column_stack([1 - right_weight, right_weight])
        self._shifts = np.zeros((2, 2))

    def __call__(self, grey: Pixels, stabilisation: Floats) -> Floats | None:
        """Each shoulder's shift (2, 2) in eye distances, or None if tracking is lost.

        `stabilisation` (2, 3) removes the camera's motion from `grey`.
        """
        if len(self._features.points) < _MIN_CHEST_FEATURES:
            return None
        points = self._features.points
        found, status = self._features.track(
            self._crop(grey, stabilisation),
            points + self._side_weights @ self._shifts * _CROP_DENSITY,
        )
        flow = (found - points) / _CROP_DENSITY
        shifts, weights = np.tile(np.median(flow, axis=0), (2, 1)), status
        # Iteratively reweighted least squares: hands, hair and room are outliers.
        for _ in range(4):
            errors = ((flow - self._side_weights @ shifts) ** 2).sum(axis=1)
            weights = status / (1 + errors / _CHEST_CAUCHY_SCALE**2)
            weighted = self._side_weights.T * weights
            coupling = 0.1 * np.array([[1.01, -1], [-1, 1.01]])  # regularises a featureless side
            shifts = np.linalg.solve(weighted @ self._side_weights + coupling, weighted @ flow)
        if np.mean(weights > 0.3) < _MIN_CHEST_INLIERS:
            self._shifts *= 0.8
            return None
        self._shifts = shifts
        return shifts.astype(np.float32)

    def _crop(
        self, grey: Pixels, stabilisation: Floats, border: int = cv2.BORDER_REPLICATE
    ) -> Pixels:
        width, height = np.rint(_CHEST_EXTENT * _CROP_DENSITY).astype(int).tolist()
        return resample(grey, compose(self._to_crop, stabilisation), width, height, border)
