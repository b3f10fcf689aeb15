"""The layers from which a drawn eye or mouth can be put together in any shape."""

from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from ...arrays import Floats, Ints, Pixels
from ...face.layout import lower, upper
from ..opening import TEXELS, Canvas, as_layer
from .segmentation import Segmentation

_LIPS = 0.06  # eye distances


class Anchor(IntEnum):
    """What a layer moves with."""

    NOTHING = 0
    TOP = 1
    BOTTOM = 2
    GAZE = 3


@dataclass(frozen=True)
class Layer:
    pixels: Pixels  # (height, width, 4)
    anchor: Anchor
    inside: bool = False  # It shows only between the two edges.


@dataclass(frozen=True)
class Variant:
    """One picture's way of drawing a part. Lengths are in eye distances."""

    keypoints: Floats  # (KEYPOINTS, 2): as that picture has them
    corner: Floats  # (3,): where the layers' first texel lies in head space
    skin: Layer
    inside: tuple[Layer, ...]  # from back to front
    lower: Layer  # the strokes under the opening
    upper: Layer  # and those over it
    occluder: Layer
    ink: Floats
    line_width: float
    pixel_size: float  # the size of one of the picture's
    has_lips: bool  # whether its strokes are more than a line


def max_gap(keypoints: Floats, loop: Ints) -> float:
    return float((keypoints[lower(loop), 1] - keypoints[upper(loop), 1]).max())


def soften(layer: Layer, canvas: Canvas) -> Layer:
    """A new layer, made no crisper than the picture."""
    blurred = cv2.GaussianBlur(layer.pixels, (0, 0), 0.4 * canvas.pixel_size * TEXELS)
    return replace(layer, pixels=np.asarray(blurred, np.uint8))


def build_variant(
    canvas: Canvas, keypoints: Floats, marks: Segmentation, inside: list[Layer], line_width: float
) -> Variant:
    own, middle = marks.own.astype(np.float32), (canvas.top + canvas.bottom) / 2
    outside = np.clip(
        np.maximum(canvas.top - canvas.y, canvas.y - canvas.bottom) * TEXELS + 2, 0, 1
    )
    # A shut part's line stays whole, on the upper side.
    shut = canvas.bottom - canvas.top < marks.line_width
    above = canvas.y < middle + shut * (0.012 + marks.line_width / 2)
    strokes = marks.strokes * outside
    return Variant(
        keypoints,
        canvas.corner,
        Layer(marks.skin, Anchor.NOTHING),
        tuple(inside),
        Layer(as_layer(own, strokes * ~above), Anchor.BOTTOM),
        Layer(as_layer(own, strokes * above), Anchor.TOP),
        Layer(as_layer(own, marks.occluder), Anchor.NOTHING),
        marks.ink,
        line_width,
        canvas.pixel_size,
        marks.bulk > _LIPS * (1 if shut.all() else 1.8),  # An open mouth has two lines.
    )
