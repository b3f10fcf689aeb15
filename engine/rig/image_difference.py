"""Comparing two images of one character: which pixels differ, and whether the pose does."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..face import layout
from ..face.geometry import Face
from ..media.alpha import over_analysis_grey
from .portrait import Portrait

# Lengths are in eye distances.
_MAX_POSE_SHIFT = 0.07  # the mean shift of the face's contour between two pictures of one pose
_HEAD_RADIUS = 1.5
_PART_MARGIN = 0.04
COMPRESSION_NOISE = 24  # levels by which two exports of a pixel may differ, as in a JPEG
_MAX_CHANGED_OUTLINE = 0.35  # the share of the head's edges that an expression may repaint
_MIN_CHANGED_SHARE = 0.02  # of a part's surroundings; with less, the part is the main picture's


def changed_pixels(first: Pixels, second: Pixels) -> np.ndarray:
    """The mask of the pixels that visibly differ."""
    difference = cv2.absdiff(over_analysis_grey(first), over_analysis_grey(second))
    return np.maximum.reduce(cv2.split(difference)) > COMPRESSION_NOISE


def lies_inside(mask: np.ndarray, alpha: Pixels) -> bool:
    return bool((alpha[mask] < 128).sum() <= 0.01 * mask.sum())


def same_pose(main: Portrait, landmarks: Floats) -> bool:
    shift = (landmarks - main.landmarks)[layout.LANDMARK_CONTOUR]
    # The mean of each side, as the shifts of a turned or a scaled head cancel in the whole.
    shifts = np.linalg.norm([side.mean(axis=0) for side in np.array_split(shift, 2)], axis=1)
    return bool(shifts.mean() <= _MAX_POSE_SHIFT * Face.of(main.points).eye_distance)


def outline_is_unchanged(main: Portrait, changed: np.ndarray) -> bool:
    """Whether most edges round the face are where they were: a test of pose with no detector."""
    eyes = main.landmarks[layout.LANDMARK_PUPILS]
    around = hull_mask(main, eyes, _HEAD_RADIUS) & ~hull_mask(main, main.landmarks, 0)
    edges = (cv2.Canny(over_analysis_grey(main.image), 60, 150) > 0) & around
    return bool(changed[edges].sum() <= _MAX_CHANGED_OUTLINE * edges.sum())


def is_repainted(main: Portrait, points: Floats, changed: np.ndarray) -> bool:
    mask = hull_mask(main, points, _PART_MARGIN)
    return bool(changed[mask].sum() > _MIN_CHANGED_SHARE * mask.sum())


def hull_mask(main: Portrait, points: Floats, margin: float) -> np.ndarray:
    """The convex hull of image-space `points`, grown by `margin` eye distances."""
    mask = np.zeros(main.image.shape[:2], np.uint8)
    hull = cv2.convexHull(np.rint(points).astype(np.int32))
    cv2.fillConvexPoly(mask, hull, (1,))
    if thickness := round(2 * margin * Face.of(main.points).eye_distance):
        cv2.polylines(mask, [hull], isClosed=True, color=(1,), thickness=thickness)
    return mask > 0
