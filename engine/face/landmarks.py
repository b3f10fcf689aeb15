"""The 60 character landmarks: conversion to keypoints and meshes, and the editor's template."""

from dataclasses import dataclass
from typing import get_args

import cv2
import numpy as np

from ..arrays import Floats, Ints, Pixels
from ..errors import InputError, require_choice, require_type
from . import Kind, layout
from .layout import lower, upper

LANDMARK_COUNT = len(layout.LANDMARKS)
_MIN_TEMPLATE_WIDTH = 52  # pixels; a little over the narrowest face that can be rigged
_MASK_SIDE = 512  # pixels to which an alpha channel is subsampled


@dataclass(frozen=True)
class Landmarks:
    kind: Kind
    points: Floats  # (60, 2), image space


def validate_landmarks(landmarks: Landmarks) -> Floats:
    """The points of a caller's `Landmarks`, as an array of any shape."""
    require_type("landmarks", landmarks, Landmarks, "Landmarks(kind, points) makes them")
    require_choice("the landmarks' kind", landmarks.kind, get_args(Kind))
    try:
        return np.asarray(landmarks.points, float)
    except (TypeError, ValueError):
        raise InputError("the landmarks' points must be pairs of numbers") from None


def spline_matrix(count: int, positions: Floats) -> Floats:
    """The matrix that samples a Catmull-Rom spline of `count` knots at fractional `positions`."""
    points = np.eye(count)
    padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
    span = np.minimum(positions.astype(int), count - 2)
    a, b, c, d = (padded[span + i] for i in range(4))
    t = (positions - span)[:, None]
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def subdivision_matrix(count: int, steps: int) -> Floats:
    """The `spline_matrix` matrix that divides each span between `count` knots into `steps`."""
    return spline_matrix(count, np.arange((count - 1) * steps + 1) / steps)


def landmarks_to_keypoints(points: Floats) -> Floats:
    """All keypoints but the shoulders (..., KEYPOINTS - 2, 2), from landmarks (..., 60, 2)."""
    return _KEYPOINT_MATRIX @ points


def warp_mesh(mesh: Floats, points: Floats) -> Floats:
    """A mesh (478, 3) warped so that its landmarks lie on `points`: inverse distance weighting."""
    current = layout.as_landmarks(mesh)
    weights = 1 / (((mesh[:, None, :2] - current) ** 2).sum(axis=-1) ** 2 + 1e-9)
    warped = mesh.copy()
    warped[:, :2] += weights @ (points - current) / weights.sum(axis=1, keepdims=True)
    warped[layout.MESH_OF_KEYPOINT[layout.LANDMARKS], :2] = points
    return warped


def template(width: int, height: int) -> Landmarks:
    """The landmarks of a generic drawn face, centred in an image, for the user to adjust."""
    points = np.zeros((LANDMARK_COUNT, 2))
    jaw = np.linspace(0, np.pi, len(layout.LANDMARK_CONTOUR))
    points[layout.LANDMARK_CONTOUR] = np.column_stack([-0.68 * np.cos(jaw), 0.85 * np.sin(jaw)])
    arc = np.linspace(-1, 1, len(layout.LANDMARK_BROWS[0]))
    for side, x in enumerate((-0.34, 0.34)):
        brow = np.column_stack([x + 0.17 * arc, -0.28 + 0.04 * arc**2])
        points[layout.LANDMARK_BROWS[side]] = brow
        eye = _ellipse(layout.EYES[side], 0.16, 0.1)
        points[layout.LANDMARK_EYES[side]] = eye + np.array([x, 0])
        points[layout.LANDMARK_PUPILS[side]] = x, 0
    points[layout.LANDMARK_NOSE] = 0, 0.28
    points[layout.LANDMARK_MOUTH] = _ellipse(layout.INNER_LIPS, 0.13, 0.02) + np.array([0, 0.5])
    return Landmarks("drawing", points * 0.3 * min(width, height) + [width / 2, height * 0.42])


def fit_template(image: Pixels, scale: float = 1.0) -> Landmarks:
    """The template on an image's opaque pixels, in the image's coordinates before `scale`.

    A template that would overlap transparency moves into the largest inscribed circle.
    """
    height, width = image.shape[:2]
    points = template(width, height).points
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    offsets = points - centre
    if image.shape[2] == 4:
        opaque = image[..., 3] > image[..., 3].max() // 2
        columns, rows = points.astype(int).T
        if not opaque[rows, columns].all():
            centre, radius = _inscribed_circle(opaque)
            offsets *= 0.85 * radius / np.linalg.norm(offsets, axis=1).max()
    offsets *= max(_MIN_TEMPLATE_WIDTH * scale / np.ptp(offsets[:, 0]), 1)
    return Landmarks("drawing", (centre + offsets) / scale)


def _inscribed_circle(mask: np.ndarray) -> tuple[Floats, float]:
    """The centre (x, y) and the radius, from the peak of the distance transform."""
    step = max(max(mask.shape) // _MASK_SIDE, 1)
    bordered = np.pad(mask[::step, ::step], 1).astype(np.uint8)
    distances = cv2.distanceTransform(bordered, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    _, radius, _, centre = cv2.minMaxLoc(np.ascontiguousarray(distances))
    return np.array(centre, float) * float(step), step * max(radius, 1)


def _ellipse(loop: Ints, half_width: float, half_height: float) -> Floats:
    """The landmarks (n, 2) of a loop of keypoints, on an ellipse round the origin."""
    angles = 2 * np.pi * np.flatnonzero(np.isin(loop, layout.LANDMARKS)) / len(loop)
    return -np.column_stack([half_width * np.cos(angles), half_height * np.sin(angles)])


def _keypoint_matrix() -> Floats:
    """The linear map (KEYPOINTS - 2, 60) from landmarks to keypoints.

    Lids and inner lips are interpolated. Outer lips, nose and cheeks follow fixed proportions.
    """
    rows = np.zeros((len(layout.MESH_OF_KEYPOINT), LANDMARK_COUNT))
    rows[layout.LANDMARKS] = np.eye(LANDMARK_COUNT)
    for loop in (*layout.EYES, layout.INNER_LIPS):
        for edge in (upper(loop), lower(loop)):
            known = np.flatnonzero(np.isin(edge, layout.LANDMARKS))
            positions = np.interp(np.arange(len(edge)), known, np.arange(len(known)))
            rows[edge] = spline_matrix(len(known), positions) @ rows[edge[known]]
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


_KEYPOINT_MATRIX = _keypoint_matrix()
