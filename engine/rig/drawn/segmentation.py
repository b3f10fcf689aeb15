"""Segmentation of a drawn eye or mouth from the skin under it and the hair over it."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ..inpaint import inpaint_smooth
from ..opening import TEXEL_DENSITY, TexturePlane, luma, rgba_layer

# Lengths are in eye distances.
_LINE_DISTANCE = 0.018  # This close to the landmarks, dark pixels are the part's own line.
_RING_WIDTH = 0.04  # the width of the ring round the part in which occluders' colours are sampled


@dataclass(frozen=True)
class Segmentation:
    """A drawn part, separated into layers. Each array covers the part's texture plane."""

    texture: Pixels  # (height, width, 3): the image, resampled
    skin: Pixels  # (height, width, 4): inpainted skin that hides the part
    strokes: Floats  # (height, width): the alpha of the part's lines, outside its opening
    occluder: Floats  # (height, width): the alpha of what lies in front, such as a fringe
    skin_tone: Floats  # RGB
    ink: Floats  # the line's RGB
    line_width: float  # the upper line's thickness, in eye distances
    stroke_thickness: float  # the thickness of all strokes, above and below


def segment_part(
    plane: TexturePlane, texture: Pixels, skin_tone: Floats, reach: Floats
) -> Segmentation:
    """`reach` (height, width) is how far from its opening the part's strokes may lie."""
    columns = (plane.x >= plane.x_range[0]) & (plane.x <= plane.x_range[1])
    opening = (
        plane.between(plane.top - 0.6 / TEXEL_DENSITY, plane.bottom + 0.6 / TEXEL_DENSITY) & columns
    )
    distance = _distance_transform(opening)
    in_reach = distance < reach
    non_skin = _non_skin_score(texture, skin_tone)
    grey = luma(texture)

    # The ink is the mean of the darkest texels along the upper line.
    near_line = (
        (distance < 2 * _LINE_DISTANCE)
        & (distance > 0)
        & (plane.y < (plane.top + plane.bottom) / 2 + _LINE_DISTANCE)
    )
    near_line |= opening & (plane.bottom - plane.top < _LINE_DISTANCE)
    ink = (
        texture[near_line & (grey <= np.percentile(grey[near_line], 6))].mean(axis=0)
        if near_line.any()
        else skin_tone / 3
    )
    contrast = max(float(luma(skin_tone) - luma(ink)), 20)
    ink_alpha = smoothstep(0.2, 0.85, (luma(skin_tone) - grey) / contrast)

    # The part's own lines, which are never occluders.
    line_mask = (ink_alpha > 0.6) & (distance < 2 * _LINE_DISTANCE)
    ink_coloured = abs(texture - ink).max(axis=-1) < 22
    line_mask |= ink_coloured & (distance < 0.75 * reach)
    # Hair can have the lashes' colour, but lashes are never this thick.
    line_mask &= (
        cv2.morphologyEx((ink_coloured & ~opening).astype(np.uint8), cv2.MORPH_OPEN, _disc(0.04))
        == 0
    )
    occluders = _find_occluders(
        texture,
        (non_skin > 0.5) & ~line_mask,
        in_reach,
        (distance < reach + _RING_WIDTH) & ~in_reach,
        opening,
    )
    # The part is erased by inpainting from bare skin, and its strokes are a difference matte.
    part_mask = _connected_to(
        in_reach & (non_skin > 0.1) & ~occluders | opening, distance < _LINE_DISTANCE
    )
    erased = (
        cv2.dilate((part_mask | (distance < _LINE_DISTANCE)).astype(np.uint8), _disc(0.012)) > 0
    )
    bare = (non_skin < 0.1) & ~erased & (distance < reach + 2 * _RING_WIDTH)
    inpainted = (
        inpaint_smooth(texture, bare) if bare.any() else np.broadcast_to(skin_tone, texture.shape)
    )
    difference = abs(texture - inpainted.astype(np.float32)).max(axis=-1)

    skin_alpha = cv2.GaussianBlur(erased.astype(np.float32), (0, 0), 0.003 * TEXEL_DENSITY)
    occluder = cv2.GaussianBlur((occluders & (skin_alpha > 0.01)).astype(np.float32), (0, 0), 0.8)
    strokes = smoothstep(5, 28, difference) * erased * ~occluders
    middle = abs(plane.x - plane.centre[0]) < max(np.ptp(plane.x_range) / 4, 1 / TEXEL_DENSITY)
    upper_line = ink_alpha * strokes * (plane.y < plane.top + _LINE_DISTANCE)
    upper_line_widths = upper_line[:, middle].sum(axis=0)
    skin = rgba_layer(inpainted.astype(np.float32), skin_alpha)
    stroke_thickness = np.median((strokes * ~opening)[:, middle].sum(axis=0))
    return Segmentation(
        texture,
        skin,
        strokes,
        occluder,
        skin_tone,
        ink,
        float(np.median(upper_line_widths)) / TEXEL_DENSITY,
        float(stroke_thickness) / TEXEL_DENSITY,
    )


def _non_skin_score(texture: Pixels, skin_tone: Floats) -> Floats:
    """0 for skin, even where shaded or flushed, and 1 for anything else."""
    colours = texture.astype(np.float32)
    # Shading scales the skin tone, and blush shifts it towards red. Both are projected out.
    shade = np.clip(colours @ skin_tone / max(skin_tone @ skin_tone, 1), 0.84, 1.06)
    difference = colours - shade[..., None] * skin_tone
    blush = np.array([0.75, -0.45, -0.48], np.float32)
    difference -= np.clip(difference @ blush, 0, 30)[..., None] * blush
    return smoothstep(14, 34, abs(difference).max(axis=-1))


def _find_occluders(
    texture: Pixels,
    non_skin: np.ndarray,
    in_reach: np.ndarray,
    ring: np.ndarray,
    opening: np.ndarray,
) -> np.ndarray:
    """The mask of hair, glasses or jawline that crosses the part.

    An occluder is connected to the `ring` round the part, and has a colour found in that ring.
    """
    # Antialiased edges take every colour, so only flat regions enter the palette.
    flat = cv2.morphologyEx(texture, cv2.MORPH_GRADIENT, _disc(0.004)).max(axis=-1) < 24
    bins = (texture // 16).astype(int) @ [256, 16, 1]
    counts = np.bincount(bins[ring & non_skin & flat], minlength=16**3).reshape(16, 16, 16)
    palette = np.pad(counts >= 12, 1)
    for axis in range(3):
        palette = palette | np.roll(palette, 1, axis) | np.roll(palette, -1, axis)
    in_palette = (palette[1:-1, 1:-1, 1:-1].ravel()[bins] & non_skin).astype(np.uint8)
    thick = cv2.morphologyEx(in_palette, cv2.MORPH_OPEN, _disc(0.004)) > 0
    strands = _connected_to(thick & (in_reach | ring), ring)
    # A fringe covers little of an eye. A large region of the hair's colour is the iris.
    if strands[opening].sum() > 0.12 * opening.sum():
        strands = _connected_to(strands & ~opening, ring)
    # A strand has an outline, and a line that leaves the part's reach is not the part's.
    outlined = cv2.dilate((strands | ring & non_skin).astype(np.uint8), _disc(0.012)) > 0
    return strands | outlined & non_skin & ~opening


def _connected_to(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected components of `mask` that overlap `seeds`."""
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    kept = np.bincount(labels[seeds & mask], minlength=count) > 0
    return np.take(kept, np.asarray(labels, int)) & mask


def _distance_transform(mask: np.ndarray) -> Floats:
    outside = (~mask).astype(np.uint8)
    return np.asarray(cv2.distanceTransform(outside, cv2.DIST_L2, 5), np.float32) / TEXEL_DENSITY


def _disc(radius: float) -> np.ndarray:
    side = 2 * round(radius * TEXEL_DENSITY) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
