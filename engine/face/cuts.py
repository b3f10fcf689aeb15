"""Shot-boundary detection: telling a cut in an edited video from a head that moves.

There are two kinds of evidence: a jump of the face, and a change of the image. Live capture
(`CutDetector`) needs both, as a false cut would reset its trackers. Dataset preparation
(`find_cuts`) needs either, as a missed cut would be learnt as motion.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from . import crops, layout

HISTOGRAM_CUT = 0.35  # the `histogram_distance` above which two frames lie across a cut

_MESH_JUMP = 0.3  # eye distances: the mean step of the mesh's points
_LANDMARK_JUMP, _LANDMARK_ZOOM = 1.0, 1.5  # a step in face sizes, and a ratio of face sizes
_THUMBNAIL_CHANGE = 20  # grey levels: the mean absolute difference of two thumbnails
_THUMBNAIL_SIDE = 32  # pixels
_LEVELS, _BINS = 32, 8  # per channel: the fine bins that are counted, and the final bins
# Soft binning: a level is split between two bins, or a flat colour could cross a bin edge at once.
_SOFT_BINS = np.maximum(1 - abs(np.linspace(0, _BINS - 1, _LEVELS)[:, None] - np.arange(_BINS)), 0)


class CutDetector:
    """Detects cuts in live video. A quick nod only moves the face; a lamp only alters the image."""

    def __init__(self) -> None:
        self._previous: tuple[Floats, Floats] | None = None
        self._changed = False
        self.is_stale = False  # whether the latest mesh may still belong to the previous frame

    def __call__(self, grey: Pixels, mesh: Floats) -> bool:
        """Whether a cut lies between this frame and the last frame that had a face."""
        side = _THUMBNAIL_SIDE
        sampled = cv2.resize(grey, (4 * side, 4 * side))
        small = cv2.resize(sampled, (side, side), interpolation=cv2.INTER_AREA)
        thumbnail = np.asarray(small, np.float32)
        before, self._previous = self._previous, (mesh, thumbnail)
        if before is None:
            return False
        # The tracker can stay on the old position for a frame, so the face may jump a frame late.
        changed_before = self._changed
        self._changed = abs(thumbnail - before[1]).mean() > _THUMBNAIL_CHANGE
        is_cut = bool(face_jumped(before[0], mesh) and (self._changed or changed_before))
        self.is_stale = bool(self._changed and not (changed_before or is_cut))
        return is_cut


class HistogramChange:
    """Measures each frame's `histogram_distance` from the previous frame."""

    def __init__(self) -> None:
        self._previous: Floats | None = None

    def __call__(self, image: Pixels) -> float:
        """The distance for the next RGB frame; 0 for the first."""
        before, self._previous = self._previous, colour_histogram(image)
        return 0.0 if before is None else histogram_distance(before, self._previous)


def find_cuts(meshes: Floats, histogram_distances: Floats) -> list[int]:
    """The frames that follow a cut, from meshes (frames, 478, 3) and their `HistogramChange`."""
    jumps = face_jumped(meshes[:-1], meshes[1:])
    return (np.flatnonzero(jumps | (histogram_distances[1:] > HISTOGRAM_CUT)) + 1).tolist()


def face_jumped(before: Floats, after: Floats) -> NDArray[np.bool_]:
    """Whether a face has moved further than a head can in one frame, for meshes (..., 478, 3)."""
    steps = np.linalg.norm((after - before)[..., :2], axis=-1).mean(axis=-1)
    return steps / layout.eye_distance(after) > _MESH_JUMP


def landmarks_jumped(before: Floats, after: Floats) -> bool:
    """Whether landmarks (60, 2) that were detected some frames apart belong to different faces."""
    (start, old_size, _), (end, new_size, _) = crops.face_box(before), crops.face_box(after)
    is_same_size = 1 / _LANDMARK_ZOOM < new_size / old_size < _LANDMARK_ZOOM
    return bool(np.hypot(*(end - start)) > _LANDMARK_JUMP * old_size or not is_same_size)


def colour_histogram(image: Pixels) -> Floats:
    """The RGB histogram (8, 8, 8) of an image, which sums to 1."""
    step = max(max(image.shape[:2]) // 480, 1)
    subsampled = np.ascontiguousarray(image[::step, ::step])
    counts = np.asarray(cv2.calcHist([subsampled], [0, 1, 2], None, [_LEVELS] * 3, [0, 256] * 3))
    for _ in range(3):
        counts = np.tensordot(counts, _SOFT_BINS, (0, 0))
    return counts / counts.sum()


def histogram_distance(before: Floats, after: Floats) -> float:
    """One minus the intersection of two histograms, from 0 to 1."""
    return float(np.abs(after - before).sum() / 2)
