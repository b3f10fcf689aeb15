"""Validation of landmarks that pass `is_riggable` but give no usable rig."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from scipy.spatial import QhullError

from ..errors import InputError
from ..face import layout
from ..face.geometry import Face
from .portrait import Portrait

_MIN_MOUTH_WIDTH = 0.02  # eye distances


@contextmanager
def validate_rig(portrait: Portrait, name: str) -> Iterator[None]:
    """Check `portrait`, and turn numerical failures of the enclosed rigging into `InputError`.

    A file or the landmark editor can put a lid or a lip anywhere.
    """
    face = Face.of(portrait.points)
    left, right = face.keypoints[layout.MOUTH_CORNERS, 0]
    if right - left < _MIN_MOUTH_WIDTH:
        raise InputError(f"{name}: the landmarks of the mouth's corners must be left, then right")
    (left, top), (right, bottom) = np.percentile(portrait.landmarks, [25, 75], axis=0).clip(0)
    middle = np.s_[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
    if not (portrait.matte[middle].any() and portrait.image[middle][..., 3:].all(axis=-1).any()):
        raise InputError(f"{name}: the picture is blank where its landmarks lie")
    try:
        with np.errstate(invalid="raise", divide="raise"):
            yield
    except (ArithmeticError, np.linalg.LinAlgError, QhullError, cv2.error) as error:
        raise InputError(
            f"{name}: the landmarks do not outline the eyes and the mouth of a face"
        ) from error
