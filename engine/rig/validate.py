"""Refusing points that pass for a face's at first sight, but that no rig can be built on."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from scipy.spatial import QhullError

from ..errors import InputError
from ..face import layout
from ..face.geometry import Face
from .portrait import Portrait

_NARROWEST_MOUTH = 0.02  # eye distances


@contextmanager
def validate_rig(portrait: Portrait, name: str) -> Iterator[None]:
    """Build the rig inside this. A file or an editor can put a lid or a lip anywhere at all."""
    face = Face.of(portrait.points)
    left, right = face.points[layout.MOUTH_CORNERS, 0]
    if right - left < _NARROWEST_MOUTH:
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
