"""What the landmark driver's networks see, in training and in use alike (Oshiba et al.)."""

from collections.abc import Iterable

import cv2
import numpy as np

from ..arrays import Floats, Ints, Pixels
from ..face import crops, layout
from ..media.affine import compose, crop_transform, resample, transform
from ..media.alpha import ANALYSIS_GREY, composite_over

Colour = tuple[int, int, int]

_WIDENING = 0.1  # of the square's side, half of it at each edge
_LINE = 1 / 64  # of the image's side: a brow, a shut eye or a shut mouth has no area to fill
_DOT = 1 / 22  # the width of a pupil or the nose
_MASK_LINE = 1 / 14
_SUBPIXEL = 4  # bits
_FINE = 2  # OpenCV's thick lines have whole widths, so they are drawn this much finer

_FACE = np.concatenate([layout.LANDMARK_CONTOUR, np.concatenate(layout.LANDMARK_BROWS)[::-1]])
_SKIN, _BROW, _EYE = (96, 96, 96), (0, 255, 0), (0, 0, 255)
_PUPIL, _NOSE, _MOUTH = (0, 255, 255), (255, 255, 0), (255, 0, 0)


def alignment_transform(points: Floats, size: int) -> Floats:
    """The map (2, 3) from a picture with these 60 landmarks into the paper's square.

    The eyes' centres come level. The square stands on the contour's lowest point, reaches from its
    leftmost point to its rightmost, and is then widened about its centre.
    """
    roll = crops.face_box(points)[2]
    cos, sin = np.cos(roll), np.sin(roll)
    levelling = np.array([[cos, sin, 0], [-sin, cos, 0]])
    contour = transform(levelling, points[layout.LANDMARK_CONTOUR])
    (left, _), (right, bottom) = contour.min(axis=0), contour.max(axis=0)
    width = max(right - left, 1e-3)
    side = width * (1 + _WIDENING)
    centre = np.array([left + width / 2, bottom - width / 2])
    return compose(crop_transform(centre + 0.5 - side / 2, size / side), levelling)


def align_face(
    picture: Pixels, points: Floats, size: int, backdrop: Floats | float = ANALYSIS_GREY
) -> tuple[Pixels, Floats]:
    """The RGB square of an RGB or RGBA picture, black past its edges, and the landmarks in it."""
    into = alignment_transform(points, size)
    square = resample(composite_over(picture, backdrop), into, size, size, cv2.BORDER_CONSTANT)
    return square, transform(into, points).astype(np.float32)


def landmark_image(points: Floats, size: int) -> Pixels:
    """(size, size, 3): each part of 60 landmarks, given in its pixels, in its own colour."""
    side, fine = _FINE * size, transform(crop_transform(0, _FINE), points)
    image = np.zeros((side, side, 3), np.uint8)
    loops = [*((eye, _EYE) for eye in layout.LANDMARK_EYES), (layout.LANDMARK_MOUTH, _MOUTH)]
    fill_parts(image, fine, [(_FACE, _SKIN), *loops])
    for brow in layout.LANDMARK_BROWS:
        _trace(image, fine[brow], _BROW, 2 * _LINE, closed=False)
    for loop, colour in loops:
        _trace(image, fine[loop], colour, _LINE, closed=True)
    _trace(image, fine[[layout.LANDMARK_NOSE] * 2], _NOSE, _DOT, closed=False)
    for eye, pupil in zip(layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, strict=True):
        # A pupil shrinks away as its eye shuts.
        opening = cv2.contourArea(fine[eye].astype(np.float32)) / (np.ptp(fine[eye, 0]) + 1) / side
        if opening > _LINE / 2:
            _trace(image, fine[[pupil] * 2], _PUPIL, min(_DOT, opening), closed=False)
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA).astype(
        np.uint8, copy=False
    )


def loss_mask(points: Floats, size: int) -> Pixels:
    """(size, size): 1 on thick lines along the brows, the eyes and the mouth, and 0 elsewhere."""
    mask = np.zeros((size, size), np.uint8)
    for brow in layout.LANDMARK_BROWS:
        _trace(mask, points[brow], (1, 1, 1), _MASK_LINE, closed=False)
    for loop in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH):
        _trace(mask, points[loop], (1, 1, 1), _MASK_LINE, closed=True)
    return mask


def face_mask(points: Floats, height: int, width: int) -> Pixels:
    """1 inside the polygon of the contour and the brows."""
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [_fixed(points[_FACE])], (1,), cv2.LINE_8, _SUBPIXEL)
    return mask


def fill_parts(image: Pixels, points: Floats, parts: Iterable[tuple[Ints, Colour]]) -> None:
    """Fill each outline of `points`, which are in the image's pixels, with its colour."""
    fixed = _fixed(points)
    for outline, colour in parts:
        cv2.fillPoly(image, [fixed[outline]], colour, cv2.LINE_AA, _SUBPIXEL)


def _trace(image: Pixels, points: Floats, colour: Colour, width: float, *, closed: bool) -> None:
    thickness = max(round(width * len(image)), 1)
    cv2.polylines(image, [_fixed(points)], closed, colour, thickness, cv2.LINE_8, _SUBPIXEL)


def _fixed(points: Floats) -> Ints:
    return np.rint(points * (1 << _SUBPIXEL)).astype(np.int32)
