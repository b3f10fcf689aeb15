"""The 60 character landmarks: a view of the keypoints that people and detectors can place."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Floats, Ints, Pixels
from . import Kind, layout
from .layout import lower, upper

LANDMARK_COUNT = len(layout.LANDMARKS)
_LEAST_TEMPLATE_WIDTH = 52  # pixels; a little over the narrowest face that can be rigged
_MASK_SIDE = 512  # pixels to which an alpha channel is subsampled


@dataclass(frozen=True)
class Landmarks:
    kind: Kind
    points: Floats  # (60, 2), in a picture's pixels


def spline(count: int, places: Floats) -> Floats:
    """The matrix from a row of `count` points to those at fractional `places` (Catmull-Rom)."""
    points = np.eye(count)
    padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
    span = np.minimum(places.astype(int), count - 2)
    a, b, c, d = (padded[span + i] for i in range(4))
    t = (places - span)[:, None]
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def subdivision(count: int, steps: int) -> Floats:
    """The spline that cuts each span of a row of `count` points into `steps`."""
    return spline(count, np.arange((count - 1) * steps + 1) / steps)


def landmarks_to_keypoints(points: Floats) -> Floats:
    """All keypoints but the shoulders (..., KEYPOINTS - 2, 2), from landmarks (..., 60, 2)."""
    return _EXPANSION @ points


def warp_mesh(mesh: Floats, points: Floats) -> Floats:
    """A mesh (478, 3) with its landmarks on `points`, by inverse distance weighting."""
    own = layout.as_landmarks(mesh)
    weights = 1 / (((mesh[:, None, :2] - own) ** 2).sum(axis=-1) ** 2 + 1e-9)
    moved = mesh.copy()
    moved[:, :2] += weights @ (points - own) / weights.sum(axis=1, keepdims=True)
    moved[layout.MESH_OF_KEYPOINT[layout.LANDMARKS], :2] = points
    return moved


def template(width: int, height: int) -> Landmarks:
    """A drawn face in the middle of a picture, to be dragged into place."""
    points = np.zeros((LANDMARK_COUNT, 2))
    jaw = np.linspace(0, np.pi, len(layout.LANDMARK_CONTOUR))
    points[layout.LANDMARK_CONTOUR] = np.column_stack([-0.68 * np.cos(jaw), 0.85 * np.sin(jaw)])
    arc = np.linspace(-1, 1, len(layout.LANDMARK_BROWS[0]))
    for side, x in enumerate((-0.34, 0.34)):
        brow = np.column_stack([x + 0.17 * arc, -0.28 + 0.04 * arc**2])
        points[layout.LANDMARK_BROWS[side]] = brow
        points[layout.LANDMARK_EYES[side]] = _oval(layout.EYES[side], 0.16, 0.1) + np.array([x, 0])
        points[layout.LANDMARK_PUPILS[side]] = x, 0
    points[layout.LANDMARK_NOSE] = 0, 0.28
    points[layout.LANDMARK_MOUTH] = _oval(layout.INNER_LIPS, 0.13, 0.02) + np.array([0, 0.5])
    return Landmarks("drawing", points * 0.3 * min(width, height) + [width / 2, height * 0.42])


def fit_template(picture: Pixels, scale: float = 1.0) -> Landmarks:
    """The template on a picture's opaque pixels, in the pixels that it had before `scale`.

    A template that would overlap transparency moves into the largest inscribed circle.
    """
    height, width = picture.shape[:2]
    points = template(width, height).points
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    offsets = points - middle
    if picture.shape[2] == 4:
        opaque = picture[..., 3] > picture[..., 3].max() // 2
        columns, rows = points.astype(int).T
        if not opaque[rows, columns].all():
            middle, radius = _inscribed_circle(opaque)
            offsets *= 0.85 * radius / np.linalg.norm(offsets, axis=1).max()
    offsets *= max(_LEAST_TEMPLATE_WIDTH * scale / np.ptp(offsets[:, 0]), 1)
    return Landmarks("drawing", (middle + offsets) / scale)


def _inscribed_circle(mask: np.ndarray) -> tuple[Floats, float]:
    """The centre (x, y) and the radius, from the peak of the distance transform."""
    step = max(max(mask.shape) // _MASK_SIDE, 1)
    bordered = np.pad(mask[::step, ::step], 1).astype(np.uint8)
    distances = cv2.distanceTransform(bordered, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    _, radius, _, centre = cv2.minMaxLoc(np.ascontiguousarray(distances))
    return np.array(centre, float) * float(step), step * max(radius, 1)


def _oval(loop: Ints, half_width: float, half_height: float) -> Floats:
    angles = 2 * np.pi * np.flatnonzero(np.isin(loop, layout.LANDMARKS)) / len(loop)
    return -np.column_stack([half_width * np.cos(angles), half_height * np.sin(angles)])


def _expansion() -> Floats:
    rows = np.zeros((len(layout.MESH_OF_KEYPOINT), LANDMARK_COUNT))
    rows[layout.LANDMARKS] = np.eye(LANDMARK_COUNT)
    for loop in (*layout.EYES, layout.INNER_LIPS):
        for edge in (upper(loop), lower(loop)):
            known = np.flatnonzero(np.isin(edge, layout.LANDMARKS))
            places = np.interp(np.arange(len(edge)), known, np.arange(len(known)))
            rows[edge] = spline(len(known), places) @ rows[edge[known]]
    tip = np.eye(LANDMARK_COUNT)[layout.LANDMARK_NOSE]
    left, right = rows[layout.PUPILS]
    across, down = right - left, rows[layout.CHIN] - (left + right) / 2
    angles = np.linspace(0, 2 * np.pi, len(layout.OUTER_LIPS), endpoint=False)[:, None]
    thickness = 0.04 * np.cos(angles) * across + 0.05 * np.sin(angles) * down
    rows[layout.OUTER_LIPS] = rows[layout.INNER_LIPS] - thickness
    base = tip + 0.06 * down
    rows[layout.NOSE] = (left + right) / 2, tip, base - 0.25 * across, base, base + 0.25 * across
    rows[layout.CHEEKS] = left + 0.4 * down, right + 0.4 * down
    return rows


_EXPANSION = _expansion()
