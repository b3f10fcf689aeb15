"""Telling what belongs to a drawn eye or mouth from the skin under it and the hair over it."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ..inpaint import inpaint_smooth
from ..opening import TEXELS, Canvas, as_layer, luma

# Lengths are in eye distances.
_CORE = 0.018  # This close to the landmarks, dark pixels are the part's own line.
_RING = 0.04  # Beyond the part's reach, this much is searched for other things' colours.


@dataclass(frozen=True)
class Segmentation:
    """A drawn part taken apart. Each array is over its canvas."""

    own: Pixels
    skin: Pixels  # a layer of bare skin that hides the part
    strokes: Floats  # how much of each pixel is the part's, outside its opening
    occluder: Floats  # how much of it lies in front of the part, as a fringe does
    tone: Floats  # the skin's colour
    ink: Floats  # the line's colour
    line_width: float  # the upper line's thickness
    bulk: float  # that of all its strokes, above and below


def segment_part(canvas: Canvas, own: Pixels, tone: Floats, reach: Floats) -> Segmentation:
    """`reach` (height, width) is how far from its opening the part may have been drawn."""
    columns = (canvas.x >= canvas.ends[0]) & (canvas.x <= canvas.ends[1])
    opening = canvas.between(canvas.top - 0.6 / TEXELS, canvas.bottom + 0.6 / TEXELS) & columns
    distance = _distance_from(opening)
    within = distance < reach
    marked = _unlike_skin(own, tone)
    grey = luma(own)

    core = (
        (distance < 2 * _CORE)
        & (distance > 0)
        & (canvas.y < (canvas.top + canvas.bottom) / 2 + _CORE)
    )
    core |= opening & (canvas.bottom - canvas.top < _CORE)
    ink = (
        own[core & (grey <= np.percentile(grey[core], 6))].mean(axis=0) if core.any() else tone / 3
    )
    contrast = max(float(luma(tone) - luma(ink)), 20)
    inked = smoothstep(0.2, 0.85, (luma(tone) - grey) / contrast)

    lined = (inked > 0.6) & (distance < 2 * _CORE)
    inky = abs(own - ink).max(axis=-1) < 22
    lined |= inky & (distance < 0.75 * reach)
    # Hair can have the lashes' colour, but lashes are never this thick.
    lined &= cv2.morphologyEx((inky & ~opening).astype(np.uint8), cv2.MORPH_OPEN, _disc(0.04)) == 0
    others = _others(
        own, (marked > 0.5) & ~lined, within, (distance < reach + _RING) & ~within, opening
    )
    mine = _touching(within & (marked > 0.1) & ~others | opening, distance < _CORE)
    hidden = cv2.dilate((mine | (distance < _CORE)).astype(np.uint8), _disc(0.012)) > 0
    bare = (marked < 0.1) & ~hidden & (distance < reach + 2 * _RING)
    under = inpaint_smooth(own, bare) if bare.any() else np.broadcast_to(tone, own.shape)
    apart = abs(own - under.astype(np.float32)).max(axis=-1)

    cover = cv2.GaussianBlur(hidden.astype(np.float32), (0, 0), 0.003 * TEXELS)
    occluder = cv2.GaussianBlur((others & (cover > 0.01)).astype(np.float32), (0, 0), 0.8)
    strokes = smoothstep(5, 28, apart) * hidden * ~others
    middle = abs(canvas.x - canvas.centre[0]) < max(np.ptp(canvas.ends) / 4, 1 / TEXELS)
    upper = (inked * strokes * (canvas.y < canvas.top + _CORE))[:, middle].sum(axis=0)
    skin = as_layer(under.astype(np.float32), cover)
    bulk = np.median((strokes * ~opening)[:, middle].sum(axis=0))
    return Segmentation(
        own,
        skin,
        strokes,
        occluder,
        tone,
        ink,
        float(np.median(upper)) / TEXELS,
        float(bulk) / TEXELS,
    )


def _unlike_skin(own: Pixels, tone: Floats) -> Floats:
    """0 for skin, even where it is shaded or flushed, and 1 for anything else."""
    colours = own.astype(np.float32)
    shade = np.clip(colours @ tone / max(tone @ tone, 1), 0.84, 1.06)
    apart = colours - shade[..., None] * tone
    flush = np.array([0.75, -0.45, -0.48], np.float32)
    apart -= np.clip(apart @ flush, 0, 30)[..., None] * flush
    return smoothstep(14, 34, abs(apart).max(axis=-1))


def _others(
    own: Pixels, marked: np.ndarray, within: np.ndarray, ring: np.ndarray, opening: np.ndarray
) -> np.ndarray:
    """What reaches in from outside and keeps its colour: hair, glasses, the face's outline."""
    # Blends along an edge take every colour, so only solid ones make the palette.
    solid = cv2.morphologyEx(own, cv2.MORPH_GRADIENT, _disc(0.004)).max(axis=-1) < 24
    bins = (own // 16).astype(int) @ [256, 16, 1]
    counts = np.bincount(bins[ring & marked & solid], minlength=16**3).reshape(16, 16, 16)
    palette = np.pad(counts >= 12, 1)
    for axis in range(3):
        palette = palette | np.roll(palette, 1, axis) | np.roll(palette, -1, axis)
    alike = (palette[1:-1, 1:-1, 1:-1].ravel()[bins] & marked).astype(np.uint8)
    thick = cv2.morphologyEx(alike, cv2.MORPH_OPEN, _disc(0.004)) > 0
    strands = _touching(thick & (within | ring), ring)
    # A fringe covers a little of an eye. If much of it has the hair's colour, that is the iris.
    if strands[opening].sum() > 0.12 * opening.sum():
        strands = _touching(strands & ~opening, ring)
    # A strand has an outline, and a line that leaves the part's reach is not the part's.
    outlined = cv2.dilate((strands | ring & marked).astype(np.uint8), _disc(0.012)) > 0
    return strands | outlined & marked & ~opening


def _touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    kept = np.bincount(labels[seeds & mask], minlength=count) > 0
    return np.take(kept, np.asarray(labels, int)) & mask


def _distance_from(mask: np.ndarray) -> Floats:
    outside = (~mask).astype(np.uint8)
    return np.asarray(cv2.distanceTransform(outside, cv2.DIST_L2, 5), np.float32) / TEXELS


def _disc(radius: float) -> np.ndarray:
    side = 2 * round(radius * TEXELS) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
