"""Sparse optical flow (Lucas-Kanade) for the rigid head and the shoulders."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..media.affine import compose, crop_transform, inverse, resample, transform
from . import layout
from .head import Head, rotation

# MERGED:
# Finding spots of a first view again in later ones, so that no error adds up.


DETAIL = 32  # pixels per eye distance, in a view
_SPOTS = 60


class FeatureTracker:
    """Views are grey images of one size."""

    def __init__(self, first: Pixels, mask: Pixels, spacing: float = DETAIL / 10) -> None:
        self._first = _unshaded(first)
        found = cv2.goodFeaturesToTrack(self._first, _SPOTS, 0.001, spacing, mask=mask)
        self.places: Floats = np.asarray([] if found is None else found, np.float32).reshape(-1, 2)

    def find(self, view: Pixels, guesses: Floats) -> tuple[Floats, Floats]:
        """Where each spot is now, and 1 for those that were found."""
        found, seen, _ = cv2.calcOpticalFlowPyrLK(
            self._first,
            _unshaded(view),
            self.places,
            guesses.astype(np.float32),
            winSize=(15, 15),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return np.asarray(found, np.float32), np.asarray(seen, np.float32).ravel()


def _unshaded(view: Pixels) -> Pixels:
    """Without its broad shading, which a camera's exposure keeps changing."""
    return np.asarray(cv2.addWeighted(view, 1, cv2.blur(view, (21, 21)), -1, 128), np.uint8)


# MERGED:
# Following the rigid part of a head. The face tracker's pose sways with the expression.


# Lengths are in eye distances, from between the eyes.
_HEAD_CORNER, _HEAD_EXTENT = (
    np.array([-1.8, -1.9]),
    np.array([3.6, 3.2]),
)  # the part that is looked at
_LOWEST = 0.8  # Below this the jaw moves the skin, and hair rests on the shoulders.
_CENTRE = np.array([[0, 0, 0.7]])
_HEAD_RESIDUAL = 0.015  # A spot this far from the fit counts half.
_TRUST = 0.5 * np.eye(6)  # The tracker's own pose counts for half a spot.
_HEAD_SUPPORT = (0.15, 0.35)  # the spots' mean weight over which they come to be believed
_SWELLING = 0.06  # The tracker's face swells and shrinks by up to this much with expression.


class RigidHeadTracker:
    """Corrects each mesh's head by spots of the first image's hair, ears and upper face."""

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        self._start = head = Head.of(mesh)
        into_view = _into_view(head)
        mask = np.asarray(cv2.erode(_view(person, into_view), np.ones((3, 3))) > 127, np.uint8)
        mask[round((_LOWEST - _HEAD_CORNER[1]) * DETAIL) :] = 0
        skin = transform(into_view, mesh[:, :2])
        for eye, brow in zip(layout.EYES, layout.BROWS, strict=True):
            corners = skin[np.take(layout.MESH_OF_KEYPOINT, np.append(eye, brow))]
            cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(corners).astype(np.int32)), (0,))
        self._spots = FeatureTracker(_view(grey, into_view), mask)

        # As in the rig, hair falls away from the face to the depth of the skull's centre.
        apart = np.linalg.norm(self._spots.places[:, None] - skin, axis=-1) / DETAIL
        beyond = np.clip(2 * apart.min(axis=1) - 0.1, 0, 1)
        near, far = mesh[apart.argmin(axis=1), 2], head.to_image(_CENTRE)[0, 2]
        places = transform(inverse(into_view), self._spots.places)
        self._points = head.to_head(np.column_stack([places, near + beyond * (far - near)]))

    def __call__(self, grey: Pixels, steady: Floats, mesh: Floats) -> Head:
        """`steady` takes the camera's motion out of `grey`. `mesh` has been through it."""
        head = damp_scale(Head.of(mesh), self._start)
        if not len(self._points):
            return head
        into_view, points = _into_view(head), head.to_image(self._points)
        view = _view(grey, compose(into_view, steady))
        found, seen = self._spots.find(view, transform(into_view, points[:, :2]))
        misses = (transform(inverse(into_view), found) - points[:, :2]) / head.unit
        x, y, z = ((points - head.origin) / head.unit).T
        none, one = np.zeros_like(x), np.ones_like(x)
        # How each spot moves with a small pitch, yaw, roll, scale and shift.
        slopes = np.array([[none, z, -y, x, one, none], [-z, none, x, y, none, one]])
        change, weights = np.zeros(6), seen
        for stray in (3 * _HEAD_RESIDUAL, 2 * _HEAD_RESIDUAL, _HEAD_RESIDUAL, _HEAD_RESIDUAL):
            errors = ((misses.T - change @ slopes) ** 2).sum(axis=0)
            weights = seen / (1 + errors / stray**2)
            weighted = slopes * weights
            normal = (weighted @ slopes.swapaxes(1, 2)).sum(axis=0) + _TRUST
            change = np.linalg.solve(normal, np.einsum("akn,na->k", weighted, misses))
        change *= np.interp(weights.mean(), _HEAD_SUPPORT, [0, 1])
        origin = head.origin + np.append(change[4:], 0) * head.unit
        return Head(rotation(*change[:3]) @ head.axes, origin, head.unit * np.exp(change[3]))


def damp_scale(head: Head, start: Head) -> Head:
    """With most of a small change of size taken back."""
    swelling = _SWELLING * np.tanh(np.log(head.unit / start.unit) / _SWELLING)
    return Head(head.axes, head.origin, head.unit * np.exp(-0.8 * swelling))


def _into_view(head: Head) -> Floats:
    """Views have level eyes and one scale, so that spots look the same in each."""
    return compose(crop_transform(_HEAD_CORNER, DETAIL), inverse(head.upright))


def _view(grey: Pixels, into_view: Floats) -> Pixels:
    return resample(grey, into_view, *np.rint(_HEAD_EXTENT * DETAIL).astype(int).tolist())


# MERGED:
# Following a person's shoulders through a video, which the face tracker does not see.


# Lengths are in eye distances, from between the eyes.
_CHEST_CORNER, _CHEST_EXTENT = (
    np.array([-3.0, 0.6]),
    np.array([6.0, 3.2]),
)  # the part that is looked at
_CHEST = np.array([[-2.4, 1.2], [-1.1, 1.2], [-0.5, 1.8], [0.5, 1.8], [1.1, 1.2], [2.4, 1.2],
                   [2.4, 3.4], [-2.4, 3.4]])  # fmt: skip
_FEWEST = 3
_CHEST_RESIDUAL = 0.02  # A spot this far from the fit counts half.
_MIN_CHEST_INLIERS = (
    0.3  # With a smaller share of the spots on the fit, the shoulders are not seen.
)


class ShoulderTracker:
    """Follows spots of the clothes. `person` is 255 on them in the first image."""

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        head = Head.of(mesh)
        self._unit = float(head.unit)
        self._into_view = crop_transform(
            head.origin[:2] + _CHEST_CORNER * self._unit, DETAIL / self._unit
        )
        person = self._view(person, np.eye(2, 3), cv2.BORDER_CONSTANT)
        outline = np.rint((_CHEST - _CHEST_CORNER) * DETAIL).astype(np.int32)
        chest = cv2.fillPoly(np.zeros_like(person), [outline], (255,))
        self._spots = FeatureTracker(
            self._view(grey, np.eye(2, 3)), np.where(person > 127, chest, 0)
        )
        span = layout.SHOULDERS_AT_REST[1, 0]
        right = np.clip(
            (self._spots.places[:, 0] / DETAIL + _CHEST_CORNER[0] + span) / (2 * span), 0, 1
        )
        self._shares = np.column_stack([1 - right, right])
        self._shifts = np.zeros((2, 2))

    def __call__(self, grey: Pixels, steady: Floats) -> Floats | None:
        """How far each shoulder has moved (2, 2) in eye distances, or None if that is not seen.

        `steady` takes the camera's motion out of `grey`.
        """
        if len(self._spots.places) < _FEWEST:
            return None
        places = self._spots.places
        found, seen = self._spots.find(
            self._view(grey, steady), places + self._shares @ self._shifts * DETAIL
        )
        moved = (found - places) / DETAIL
        shifts, weights = np.tile(np.median(moved, axis=0), (2, 1)), seen
        for _ in range(4):  # Hands, hair and the room move otherwise, and are weighed down.
            weights = seen / (
                1 + ((moved - self._shares @ shifts) ** 2).sum(axis=1) / _CHEST_RESIDUAL**2
            )
            weighted = self._shares.T * weights
            together = 0.1 * np.array([[1.01, -1], [-1, 1.01]])  # for a side that has no spots
            shifts = np.linalg.solve(weighted @ self._shares + together, weighted @ moved)
        if np.mean(weights > 0.3) < _MIN_CHEST_INLIERS:
            self._shifts *= 0.8
            return None
        self._shifts = shifts
        return shifts.astype(np.float32)

    def _view(self, grey: Pixels, steady: Floats, border: int = cv2.BORDER_REPLICATE) -> Pixels:
        width, height = np.rint(_CHEST_EXTENT * DETAIL).astype(int).tolist()
        return resample(grey, compose(self._into_view, steady), width, height, border)
