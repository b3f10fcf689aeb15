"""Following a person's shoulders through a video, which the face tracker does not see."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..resampling import resample, window
from . import layout
from .head import Head
from .tracker import segment_person

# Lengths are in eye distances, from between the eyes.
_CORNER, _EXTENT = np.array([-3.0, 0.6]), np.array([6.0, 3.2])  # the part that is looked at
_CHEST = np.array([[-2.4, 1.2], [-1.1, 1.2], [-0.5, 1.8], [0.5, 1.8], [1.1, 1.2], [2.4, 1.2],
                   [2.4, 3.4], [-2.4, 3.4]])  # fmt: skip
_DETAIL = 32  # pixels per eye distance
_SPOTS, _FEWEST = 60, 3
_STRAY = 0.02  # A spot this far from the fit counts half.
_AGREEING = 0.3  # With a smaller share of the spots on the fit, the shoulders are not seen.


class ShoulderTracker:
    """Finds spots of the first image's clothes in each later one, so that no error adds up."""

    def __init__(self, image: Pixels, mesh: Floats) -> None:
        head = Head.of(mesh)
        self._unit = float(head.unit)
        self._into_view = window(head.origin[:2] + _CORNER * self._unit, _DETAIL / self._unit)
        self._first = self._detail(image)
        (person,) = segment_person([image])
        person = self._view((person > 0.5).astype(np.uint8) * np.uint8(255), cv2.BORDER_CONSTANT)
        outline = np.rint((_CHEST - _CORNER) * _DETAIL).astype(np.int32)
        chest = cv2.fillPoly(np.zeros_like(person), [outline], (255,))
        mask = np.where(person > 127, chest, 0)
        spots = cv2.goodFeaturesToTrack(self._first, _SPOTS, 0.001, _DETAIL / 10, mask=mask)
        self._spots = np.zeros((0, 2), np.float32) if spots is None else spots.reshape(-1, 2)
        span = layout.SHOULDERS_AT_REST[1, 0]
        right = np.clip((self._spots[:, 0] / _DETAIL + _CORNER[0] + span) / (2 * span), 0, 1)
        self._shares = np.column_stack([1 - right, right])
        self._shifts = np.zeros((2, 2))

    def __call__(self, image: Pixels) -> Floats | None:
        """How far each shoulder has moved (2, 2) in eye distances, or None if that is not seen."""
        if len(self._spots) < _FEWEST:
            return None
        guess = (self._spots + self._shares @ self._shifts * _DETAIL).astype(np.float32)
        found, seen, _ = cv2.calcOpticalFlowPyrLK(
            self._first,
            self._detail(image),
            self._spots,
            guess,
            winSize=(15, 15),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        moved, seen = (found - self._spots) / _DETAIL, seen.ravel()
        shifts, weights = np.tile(np.median(moved, axis=0), (2, 1)), seen
        for _ in range(4):  # Hands, hair and the room move otherwise, and are weighed down.
            weights = seen / (1 + ((moved - self._shares @ shifts) ** 2).sum(axis=1) / _STRAY**2)
            weighted = self._shares.T * weights
            together = 0.1 * np.array([[1.01, -1], [-1, 1.01]])  # for a side that has no spots
            shifts = np.linalg.solve(weighted @ self._shares + together, weighted @ moved)
        if np.mean(weights > 0.3) < _AGREEING:
            self._shifts *= 0.8
            return None
        self._shifts = shifts
        return shifts.astype(np.float32)

    def _view(self, grey: Pixels, border: int = cv2.BORDER_REPLICATE) -> Pixels:
        width, height = np.rint(_EXTENT * _DETAIL).astype(int).tolist()
        return resample(grey, self._into_view, width, height, border)

    def _detail(self, image: Pixels) -> Pixels:
        """The view without its broad shading, which a camera's exposure keeps changing."""
        grey = self._view(np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8))
        return np.asarray(cv2.addWeighted(grey, 1, cv2.blur(grey, (21, 21)), -1, 128), np.uint8)
