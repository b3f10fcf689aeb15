"""The layers from which a drawn eye or mouth is composited in any shape."""

from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from ...arrays import Floats, Pixels
from ..opening import TEXEL_DENSITY, TexturePlane, rgba_layer
from .segmentation import Segmentation

_MIN_LIP_THICKNESS = 0.06  # eye distances


class Anchor(IntEnum):
    """What a layer moves with: nothing, the opening's upper or lower edge, or the pupil."""

    NOTHING = 0
    TOP = 1
    BOTTOM = 2
    GAZE = 3


@dataclass(frozen=True)
class Layer:
    pixels: Pixels  # (height, width, 4)
    anchor: Anchor
    inside: bool = False  # whether the layer is clipped to the opening


@dataclass(frozen=True)
class Variant:
    """A part as one of the character's images draws it. Lengths are in eye distances."""

    keypoints: Floats  # (KEYPOINTS, 2): in that image
    corner: Floats  # (3,): where the layers' first texel lies in head space
    skin: Layer  # hides the part as drawn
    inside: tuple[Layer, ...]  # from back to front
    lower: Layer  # the strokes under the opening
    upper: Layer  # the strokes over the opening
    occluder: Layer  # in front of the part, such as a fringe
    ink: Floats  # the line's RGB
    line_width: float
    pixel_size: float  # the size of an image pixel
    has_lips: bool  # whether the strokes are thicker than a line


def match_sharpness(layer: Layer, plane: TexturePlane) -> Layer:
    """Blur a synthesised layer to the image's own sharpness."""
    blurred = cv2.GaussianBlur(layer.pixels, (0, 0), 0.4 * plane.pixel_size * TEXEL_DENSITY)
    return replace(layer, pixels=np.asarray(blurred, np.uint8))


def build_variant(
    plane: TexturePlane,
    keypoints: Floats,
    segmentation: Segmentation,
    inside: list[Layer],
    line_width: float,
) -> Variant:
    texture, midline = segmentation.texture.astype(np.float32), (plane.top + plane.bottom) / 2
    outside = np.clip(
        np.maximum(plane.top - plane.y, plane.y - plane.bottom) * TEXEL_DENSITY + 2, 0, 1
    )
    # A shut part's line stays whole, on the upper side.
    shut = plane.bottom - plane.top < segmentation.line_width
    above = plane.y < midline + shut * (0.012 + segmentation.line_width / 2)
    strokes = segmentation.strokes * outside
    lip_threshold = _MIN_LIP_THICKNESS * (1 if shut.all() else 1.8)  # An open mouth has two lines.
    return Variant(
        keypoints,
        plane.corner,
        Layer(segmentation.skin, Anchor.NOTHING),
        tuple(inside),
        Layer(rgba_layer(texture, strokes * ~above), Anchor.BOTTOM),
        Layer(rgba_layer(texture, strokes * above), Anchor.TOP),
        Layer(rgba_layer(texture, segmentation.occluder), Anchor.NOTHING),
        segmentation.ink,
        line_width,
        plane.pixel_size,
        segmentation.stroke_thickness > lip_threshold,
    )
