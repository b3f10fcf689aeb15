"""Telling a cut in an edited video from a head that moves."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from . import layout

_JUMP = 0.3  # eye distances, which the face's points move on average
_CHANGE = 20  # grey levels, by which the whole picture changes on average
_THUMBNAIL = 32  # pixels


def face_jumped(before: Floats, after: Floats) -> NDArray[np.bool_]:
    """Whether a face has moved further than heads do in a frame, for meshes (..., 478, 3)."""
    steps = np.linalg.norm((after - before)[..., :2], axis=-1).mean(axis=-1)
    return steps / layout.eye_distance(after) > _JUMP


class CutDetector:
    """A cut moves the face and changes the picture. A quick nod or a lamp does only one."""

    def __init__(self) -> None:
        self._before: tuple[Floats, Floats] | None = None
        self._changed = False
        self.is_stale = False  # whether the latest mesh may still be that of the picture before

    def __call__(self, grey: Pixels, mesh: Floats) -> bool:
        """Whether there was one since the last picture that had a face."""
        sampled = cv2.resize(grey, (4 * _THUMBNAIL, 4 * _THUMBNAIL))
        thumbnail = cv2.resize(sampled, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
        picture = np.asarray(thumbnail, np.float32)
        before, self._before = self._before, (mesh, picture)
        if before is None:
            return False
        # The tracker can stay on the old place for a frame, so the face may jump a frame late.
        changed_before, self._changed = self._changed, abs(picture - before[1]).mean() > _CHANGE
        is_cut = bool(face_jumped(before[0], mesh) and (self._changed or changed_before))
        self.is_stale = bool(self._changed and not (changed_before or is_cut))
        return is_cut


HISTOGRAM_CUT = 0.35  # the share of a histogram that moves


_LEVELS, _BINS = 32, 8  # for each of red, green and blue


# A level is shared between two bins. Otherwise a flat colour could cross an edge all at once.
_SHARING = np.maximum(1 - abs(np.linspace(0, _BINS - 1, _LEVELS)[:, None] - np.arange(_BINS)), 0)


def colour_histogram(picture: Pixels) -> Floats:
    step = max(max(picture.shape[:2]) // 480, 1)
    thinned = np.ascontiguousarray(picture[::step, ::step])
    counts = np.asarray(cv2.calcHist([thinned], [0, 1, 2], None, [_LEVELS] * 3, [0, 256] * 3))
    for _ in range(3):
        counts = np.tensordot(counts, _SHARING, (0, 0))
    return counts / counts.sum()


def histogram_distance(before: Floats, after: Floats) -> float:
    """One less the intersection of two histograms."""
    return float(np.abs(after - before).sum() / 2)
