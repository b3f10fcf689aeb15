"""The layers from which a drawn eye or mouth is composited in any shape."""

from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from ...arrays import Floats, Pixels
from ..opening import TEXEL_DENSITY, TexturePlane, rgba_layer
from .segmentation import Segmentation

SIDE_MARGIN = 0.16  # eye distances by which the layers extend past each corner, at least
_MIN_LIP_THICKNESS = 0.04  # eye distances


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
    line_widths: tuple[float, float]  # of the outline that is drawn on the upper and the lower edge
    pixel_size: float  # the size of an image pixel
    has_lips: bool  # whether the strokes are more than a line
    is_open: bool = True  # False for a part that is drawn as a line
    is_hidden: bool = False  # whether an eye lies behind hair, a patch or a dark lens


def match_sharpness(layer: Layer, plane: TexturePlane) -> Layer:
    """Blur a synthesised layer to the image's own sharpness."""
    blurred = cv2.GaussianBlur(layer.pixels, (0, 0), 0.4 * plane.pixel_size * TEXEL_DENSITY)
    return replace(layer, pixels=np.asarray(blurred, np.uint8))


def build_variant(
    plane: TexturePlane,
    keypoints: Floats,
    segmentation: Segmentation,
    inside: list[Layer],
    line_widths: tuple[float, float],
) -> Variant:
    texture, midline = segmentation.texture, (plane.top + plane.bottom) / 2
    outside = np.clip(
        np.maximum(plane.top - plane.y, plane.y - plane.bottom) * TEXEL_DENSITY + 2, 0, 1
    )
    # A shut part's line stays whole, on the upper side.
    shut = plane.bottom - plane.top < segmentation.line_widths[0]
    above = plane.y < midline + shut * (0.012 + segmentation.line_widths[0] / 2)
    strokes = segmentation.strokes * outside
    lip_threshold = _MIN_LIP_THICKNESS * (1 if shut.all() else 2.5)  # An open mouth has two rims.

    # A frame pays for every texel, so unused room for winged lashes is cropped.
    used = abs(plane.x - plane.x_range.mean()) < np.ptp(plane.x_range) / 2 + SIDE_MARGIN
    first, last = np.flatnonzero(used | segmentation.skin[..., 3].any(axis=0))[[0, -1]]

    def cropped(layer: Layer) -> Layer:
        return replace(layer, pixels=np.ascontiguousarray(layer.pixels[:, first : last + 1]))

    return Variant(
        keypoints,
        np.append(plane.x[first], plane.corner[1:]),
        cropped(Layer(segmentation.skin, Anchor.NOTHING)),
        tuple(cropped(layer) for layer in inside),
        cropped(Layer(rgba_layer(texture, strokes * ~above), Anchor.BOTTOM)),
        cropped(Layer(rgba_layer(texture, strokes * above), Anchor.TOP)),
        cropped(Layer(rgba_layer(texture, segmentation.occluder), Anchor.NOTHING)),
        segmentation.ink,
        line_widths,
        plane.pixel_size,
        segmentation.lip_thickness > lip_threshold,
    )
