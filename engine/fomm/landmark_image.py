"""The inputs of the landmark presets (Oshiba et al.), for training and inference alike."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..face import crops, layout
from ..media.affine import compose, crop_transform, resample, transform
from ..media.alpha import ANALYSIS_GREY, composite_over
from ..render.tiles import SUBPIXEL_BITS, Colour, fill_parts, to_fixed_point

_MARGIN = 0.1  # of the crop's side, half of it at each edge
_LINE_WIDTH = 1 / 64  # of the image's side: a brow, a shut eye or a shut mouth has no area to fill
_DOT_WIDTH = 1 / 22  # the width of a pupil or the nose
_MASK_LINE_WIDTH = 1 / 14
_SUPERSAMPLING = 2  # OpenCV's line widths are integers, so lines are drawn at this scale.

_FACE_OUTLINE = np.concatenate(
    [layout.LANDMARK_CONTOUR, np.concatenate(layout.LANDMARK_BROWS)[::-1]]
)
_SKIN, _BROW, _EYE = (96, 96, 96), (0, 255, 0), (0, 0, 255)
_PUPIL, _NOSE, _MOUTH = (0, 255, 255), (255, 255, 0), (255, 0, 0)


def alignment_transform(points: Floats, size: int) -> Floats:
    """The similarity (2, 3) from an image with these 60 landmarks to the paper's square crop.

    The rotation levels the eyes. The crop rests on the contour's lowest point, spans the contour's
    width, and is then enlarged about its centre.
    """
    roll = crops.face_box(points)[2]
    cos, sin = np.cos(roll), np.sin(roll)
    levelling = np.array([[cos, sin, 0], [-sin, cos, 0]])
    contour = transform(levelling, points[layout.LANDMARK_CONTOUR])
    (left, _), (right, bottom) = contour.min(axis=0), contour.max(axis=0)
    width = max(right - left, 1e-3)
    side = width * (1 + _MARGIN)
    centre = np.array([left + width / 2, bottom - width / 2])
    return compose(crop_transform(centre + 0.5 - side / 2, size / side), levelling)


def align_face(
    image: Pixels, points: Floats, size: int, backdrop: Floats | float = ANALYSIS_GREY
) -> tuple[Pixels, Floats]:
    """The aligned RGB crop of an RGB or RGBA image, padded with black, and its landmarks."""
    to_crop = alignment_transform(points, size)
    aligned = resample(composite_over(image, backdrop), to_crop, size, size, cv2.BORDER_CONSTANT)
    return aligned, transform(to_crop, points).astype(np.float32)


def landmark_image(points: Floats, size: int) -> Pixels:
    """An RGB image (size, size, 3) of 60 landmarks, in pixels, with a colour for each part."""
    side, scaled = _SUPERSAMPLING * size, transform(crop_transform(0, _SUPERSAMPLING), points)
    image = np.zeros((side, side, 3), np.uint8)
    loops = [*((eye, _EYE) for eye in layout.LANDMARK_EYES), (layout.LANDMARK_MOUTH, _MOUTH)]
    fill_parts(image, scaled, [(_FACE_OUTLINE, _SKIN), *loops])
    for brow in layout.LANDMARK_BROWS:
        _draw_line(image, scaled[brow], _BROW, 2 * _LINE_WIDTH, closed=False)
    for loop, colour in loops:
        _draw_line(image, scaled[loop], colour, _LINE_WIDTH, closed=True)
    _draw_line(image, scaled[[layout.LANDMARK_NOSE] * 2], _NOSE, _DOT_WIDTH, closed=False)
    for eye, pupil in zip(layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, strict=True):
        # A pupil shrinks away as its eye shuts.
        opening = (
            cv2.contourArea(scaled[eye].astype(np.float32)) / (np.ptp(scaled[eye, 0]) + 1) / side
        )
        if opening > _LINE_WIDTH / 2:
            _draw_line(image, scaled[[pupil] * 2], _PUPIL, min(_DOT_WIDTH, opening), closed=False)
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA).astype(
        np.uint8, copy=False
    )


def loss_mask(points: Floats, size: int) -> Pixels:
    """(size, size): 1 on thick lines along the brows, the eyes and the mouth, and 0 elsewhere."""
    mask = np.zeros((size, size), np.uint8)
    for brow in layout.LANDMARK_BROWS:
        _draw_line(mask, points[brow], (1, 1, 1), _MASK_LINE_WIDTH, closed=False)
    for loop in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH):
        _draw_line(mask, points[loop], (1, 1, 1), _MASK_LINE_WIDTH, closed=True)
    return mask


def face_mask(points: Floats, height: int, width: int) -> Pixels:
    """1 inside the polygon of the contour and the brows."""
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [to_fixed_point(points[_FACE_OUTLINE])], (1,), cv2.LINE_8, SUBPIXEL_BITS)
    return mask


def _draw_line(
    image: Pixels, points: Floats, colour: Colour, width: float, *, closed: bool
) -> None:
    thickness = max(round(width * len(image)), 1)
    cv2.polylines(
        image, [to_fixed_point(points)], closed, colour, thickness, cv2.LINE_8, SUBPIXEL_BITS
    )
