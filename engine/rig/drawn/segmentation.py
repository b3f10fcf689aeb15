"""Segmentation of a drawn eye or mouth from the skin under it and the hair over it."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ..opening import TEXEL_DENSITY, TexturePlane, luma, rgba_layer
from .backdrop import inpaint_backdrop
from .masks import (
    Mask,
    blur,
    connected_to,
    dilate,
    disc,
    distance_to,
    erode,
    grow_within,
    large_parts,
    straight_runs,
    thick_parts,
)

# Lengths are in eye distances.
_LINE_DISTANCE = 0.018  # the landmarks' error: this close to them, everything is the part's own
_RING_WIDTH = 0.07  # of the ring round the part in which the surroundings' colours are sampled
_SPECK_AREA = 0.035**2  # A smaller remnant of a line is erased.
_MAX_LINE_RADIUS = 0.04  # Hair can have the lashes' colour, but lashes are never this thick.


@dataclass(frozen=True)
class Segmentation:
    """A drawn part, separated into layers. Each array covers the part's texture plane."""

    texture: Pixels  # (height, width, 3): the image, resampled
    skin: Pixels  # (height, width, 4): the inpainted backdrop that hides the part
    strokes: Floats  # (height, width): the alpha of the part's lines, outside its opening
    occluder: Floats  # (height, width): the alpha of what lies in front, such as a fringe
    covered: float  # the fraction of the opening that the occluder hides
    skin_tone: Floats  # RGB
    ink: Floats  # the line's RGB
    line_widths: tuple[float, float]  # the thickness of the upper and the lower line
    lip_thickness: float  # the thickness of the strokes that are not ink, above and below


def opening_mask(plane: TexturePlane) -> Mask:
    """The texels between the part's edges: a thin line, if the part is shut."""
    columns = (plane.x >= plane.x_range[0]) & (plane.x <= plane.x_range[1])
    margin = 0.6 / TEXEL_DENSITY
    return plane.between(plane.top - margin, plane.bottom + margin) & columns


def dominant_colour(colours: Pixels) -> Floats:
    """The mode of colours (n, 3). A median would mix skin with glasses or a beard."""
    bins = _colour_bins(colours)
    peak = colours[np.argmax(_histogram(bins)[bins])]
    return np.median(colours[colour_distance(colours, peak) < 20], axis=0).astype(np.float32)


def segment_part(
    plane: TexturePlane,
    texture: Pixels,
    skin_tone: Floats,
    reach: Floats,
    line_reach: Floats,
    brow: Floats | None = None,
) -> Segmentation:
    """Both reaches (height, width) are distances from the opening.

    The part lies within `reach`. Its lines, such as winged lashes, end within `line_reach`.
    `brow` (n, 3) is a curve in head space, along which any stroke is kept.
    """
    texels = _TexelFeatures(plane, texture, skin_tone, reach, line_reach)
    opening, softness = texels.opening, texels.softness
    masses, cover = _find_cover(texels)
    line_width = _line_width(plane, texels.ink_alpha * ~cover, plane.top, -1)
    lines, passing = _trace_lines(texels, cover, masses, line_width)
    kept = dilate(masses, softness / 2) | passing
    if brow is not None:
        kept |= _find_brow(texels, plane, brow)
    hole, protected = _find_hole(texels, lines & ~kept, cover, kept)

    skin, bare = texels.non_skin < 0.3, erode(opening, 0.015) & hole
    backdrop = inpaint_backdrop(texture, hole, skin, texels.marked, bare, skin_tone, softness)
    # The backdrop fades out where the image is like it, which hides any difference in shade.
    difference, from_hole = colour_distance(texture, backdrop), distance_to(hole)
    feather = smoothstep(0.025, 0.004, from_hole)
    feather *= smoothstep(0, 0.01, distance_to((difference > 30) & ~hole))
    strokes = smoothstep(5, 28, difference) * hole  # a difference matte
    # Over hair the backdrop is a guess, so only the lines count there.
    is_skin = colour_distance(backdrop, skin_tone) < 45
    strokes *= blur(is_skin | dilate(lines, softness / 2) | texels.core, 0.003)
    tinted = strokes * ~(opening | dilate(texels.ink_alpha > 0.8, softness))
    return Segmentation(
        texture,
        rgba_layer(backdrop, np.maximum(blur(hole, 0.003), feather)),
        strokes,
        blur(protected & ((from_hole < softness) | texels.in_reach), 0.0025),
        float(cover[opening].mean()),
        skin_tone,
        texels.ink,
        (line_width, _line_width(plane, texels.ink_alpha * hole, plane.bottom, 1)),
        float(np.median(tinted[:, _middle_columns(plane)].sum(axis=0))) / TEXEL_DENSITY,
    )


class _TexelFeatures:
    """What each texel's position and colour say of it. Arrays are (height, width)."""

    def __init__(
        self,
        plane: TexturePlane,
        texture: Pixels,
        skin_tone: Floats,
        reach: Floats,
        line_reach: Floats,
    ) -> None:
        self.softness = float(np.clip(1.3 * plane.pixel_size, 0.007, 0.024))  # an edge's width
        self.opening = opening_mask(plane)
        self.distance = distance = distance_to(self.opening)
        self.core, self.in_reach = distance < _LINE_DISTANCE, distance < reach
        self.beyond_reach = distance > reach + self.softness
        self.outside = distance >= line_reach
        self.outside[[0, -1]] = self.outside[:, [0, -1]] = True

        self.non_skin = _non_skin_score(texture, skin_tone)
        self.marked = self.non_skin > 0.5
        gradient = cv2.morphologyEx(texture, cv2.MORPH_GRADIENT, disc(self.softness / 2))
        self.flat = colour_distance(gradient, 0) < 24

        # A likelihood ratio: the part's own colours are far commoner in it than in a ring round it.
        colour_reach = np.clip(line_reach - 0.05, reach, 0.13)
        self.ring = (distance >= colour_reach) & (distance < colour_reach + _RING_WIDTH)
        bins = _colour_bins(texture)
        is_own = _histogram(bins[distance < 0.7 * reach]) > 3 * _histogram(bins[self.ring])
        self.own_colour = is_own[bins] & (distance < colour_reach)
        self.whites = _find_whites(texture, self.opening, distance)

        grey = luma(texture)
        self.ink = _ink_colour(plane, texture, grey)
        if luma(self.ink) > 0.85 * luma(skin_tone):  # With no outline, the darkest fill serves.
            fill = texture[self.opening]
            self.ink = np.median(fill[luma(fill) <= np.percentile(luma(fill), 10)], axis=0)
        contrast = max(float(luma(skin_tone) - luma(self.ink)), 20)
        self.darkness = (luma(skin_tone) - grey) / contrast  # 0 for skin, 1 for ink
        self.ink_alpha = smoothstep(0.2, 0.85, self.darkness)
        from_ink = colour_distance(texture, self.ink)
        self.inked = self.marked & (from_ink < np.clip(0.2 * contrast, 18, 36))
        # A black top-hat finds thin lines, which never reach the ink's full colour.
        kernel = disc(0.01 + self.softness / 2)
        top_hat = cv2.morphologyEx(grey.astype(np.uint8), cv2.MORPH_BLACKHAT, kernel)
        self.thin = self.marked & (top_hat > 0.12 * contrast)
        self.faint_ink = self.thin & (from_ink < 0.45 * contrast)


def _find_cover(texels: _TexelFeatures) -> tuple[Mask, Mask]:
    """Broad masses of hair, and all the hair and glasses that reach the part from outside."""
    softness, plain = texels.softness, texels.marked & texels.flat
    # A mass can have the lashes' colour. Inside the opening it must also be broader than a pupil,
    # which can touch a heavy brow.
    foreign = plain & ~texels.own_colour
    masses = thick_parts(foreign, _MAX_LINE_RADIUS) & ~texels.core
    masses |= thick_parts(foreign, 3 * _MAX_LINE_RADIUS)
    masses = grow_within(connected_to(masses, texels.outside), plain, 0.012)

    # Antialiased edges take every colour, but are thin.
    coloured = texels.marked & ~texels.inked & ~texels.whites
    regions = thick_parts(coloured & ~texels.own_colour, softness / 2)
    cover = masses | connected_to(regions & ~texels.opening, texels.ring)
    # An iris can have the hair's colour, but an edge lies between the two.
    strands = connected_to(thick_parts(regions & plain, 0.004), texels.ring)
    cover |= grow_within(strands, regions, softness)
    # Whatever its colour, a flat region that runs on outside is not the part's.
    cover |= connected_to(thick_parts(coloured & plain & ~texels.core, 0.01), texels.outside)
    return masses, cover


def _trace_lines(
    texels: _TexelFeatures, cover: Mask, masses: Mask, line_width: float
) -> tuple[Mask, Mask]:
    """The part's own lines to their tips, and the outlines of hair, jaw or glasses that pass by."""
    distance, inked = texels.distance, texels.inked & ~cover
    # The outlines of hair are thinner than lashes. A line as bold, such as a brow, leads outside.
    bold = thick_parts(inked, min(0.22 * line_width, 0.01))
    near = distance < _LINE_DISTANCE + min(line_width, 0.05)
    leaving = connected_to(bold & ~near, texels.outside)
    leaving = grow_within(leaving, bold & ~texels.core, 0.012)
    lines = connected_to(bold & ~leaving, texels.core)
    lines = grow_within(lines, inked & ~dilate(leaving, 0.006), 0.03)

    # An outline that touches the part runs straight on past it.
    elsewhere = texels.thin & (distance > 0.06) & ~dilate(lines, 0.03)
    elsewhere = connected_to(elsewhere, texels.outside)
    runs = straight_runs(texels.thin & ~erode(texels.opening, 0.006), elsewhere, (0.12, 0.2))
    passing = connected_to(thick_parts(runs, 0.003), elsewhere)
    passing &= ~dilate(thick_parts(lines, 0.014), 0.02)
    iris = texels.core & texels.own_colour & ~texels.inked
    passing = dilate(passing, texels.softness / 2) & ~iris
    tips = (texels.inked | texels.faint_ink) & ~passing & ~masses
    return grow_within(lines & ~passing, tips, 0.02), passing


def _find_brow(texels: _TexelFeatures, plane: TexturePlane, brow: Floats) -> Mask:
    """The strokes that lie far nearer to a brow's landmarks than to the eye."""
    curve = np.zeros(plane.shape, np.uint8)
    points = (plane.project(brow) - plane.corner[:2]) * TEXEL_DENSITY
    cv2.polylines(curve, [np.rint(points).astype(np.int32)], isClosed=False, color=(1,))
    along = distance_to(curve > 0) < np.minimum(0.6 * texels.distance, 0.04)
    return dilate(along & texels.marked, texels.softness / 2) & (texels.distance > 0.035)


def _find_hole(texels: _TexelFeatures, lines: Mask, cover: Mask, kept: Mask) -> tuple[Mask, Mask]:
    """What is erased, and what lies in front. Unlike `kept`, `cover` yields to the lashes."""
    softness, own_colour = texels.softness, texels.own_colour | texels.whites
    part = texels.core | lines | own_colour & (texels.non_skin > 0.2)
    part |= (texels.ink_alpha > 0.5) & (texels.distance < _LINE_DISTANCE + softness)
    part = connected_to(part & ~cover & ~kept, texels.core) | lines & texels.in_reach

    # A mark that is left over goes whole or stays whole: a piece of one would look like dirt.
    margin = dilate(part, softness)
    marks = (texels.non_skin > 0.3) & ~margin
    staying = connected_to(marks, texels.beyond_reach & ~dilate(lines, 0.03) | cover | kept)
    tips = (texels.inked | texels.faint_ink) & ~margin  # of lashes that lie over hair
    specks = marks & ~large_parts(marks, _SPECK_AREA) | tips & ~large_parts(tips, _SPECK_AREA / 2)
    specks = connected_to(specks, dilate(margin, 0.008))
    part |= marks & ~staying | specks

    # A strand keeps its outline, but not the antialiased edge of the lashes that it touches.
    lashes = dilate(lines | specks, softness + 0.005)
    outlines = dilate(cover, softness) & texels.marked & (texels.darkness > 0) & ~own_colour
    protected = blur(((cover | outlines) & ~lashes | kept) & ~specks, 0.004) > 0.5
    protected = connected_to(protected, ~texels.in_reach)
    return (blur(dilate(part, softness) | lashes, 0.008) > 0.35) & ~protected, protected


def _non_skin_score(texture: Pixels, skin_tone: Floats) -> Floats:
    """0 for skin, even where shaded or flushed, and 1 for anything else."""
    colours = texture.astype(np.float32)
    # Shading scales the skin tone, and blush shifts it towards red. Both are projected out.
    shade = np.clip(colours @ skin_tone / max(skin_tone @ skin_tone, 1), 0.84, 1.06)
    difference = colours - shade[..., None] * skin_tone
    blush = np.array([0.75, -0.45, -0.48], np.float32)
    redness = np.clip(difference @ blush, 0, 30)[..., None] * blush
    return smoothstep(14, 34, colour_distance(difference, redness))


def _ink_colour(plane: TexturePlane, texture: Pixels, grey: Floats) -> Floats:
    """The upper line's RGB: a median of each column's darkest texel, as the iris darkens a few."""
    is_shut = plane.bottom - plane.top < 2 * _LINE_DISTANCE
    near_line = plane.between(plane.top - 2 * _LINE_DISTANCE, plane.top + is_shut * _LINE_DISTANCE)
    columns = np.flatnonzero(
        abs(plane.x - plane.x_range.mean()) < np.ptp(plane.x_range) / 2 + 0.005
    )
    darkest = texture[np.where(near_line, grey, np.inf).argmin(axis=0)[columns], columns]
    return np.median(darkest[luma(darkest) <= np.percentile(luma(darkest), 35)], axis=0)


def _line_width(plane: TexturePlane, ink_alpha: Floats, edge: Floats, outwards: int) -> float:
    """The median thickness of the line along an edge. `outwards` is the sign of y that leaves."""
    offset = (plane.y - edge) * outwards
    band = (ink_alpha > 0.1) & (offset > -_LINE_DISTANCE) & (offset < 0.08)
    line = connected_to(band, abs(offset) < _LINE_DISTANCE)
    widths = (ink_alpha * line)[:, _middle_columns(plane)].sum(axis=0)
    return float(np.median(widths)) / TEXEL_DENSITY


def _middle_columns(plane: TexturePlane) -> Mask:
    return abs(plane.x - plane.centre[0]) < max(np.ptp(plane.x_range) / 3, 1 / TEXEL_DENSITY)


def _find_whites(texture: Pixels, opening: Mask, distance: Floats) -> Mask:
    """The sclera or the teeth, which the colour model cannot tell from white hair."""
    colours = texture[opening]
    white = np.median(colours[luma(colours) >= np.percentile(luma(colours), 80)], axis=0)
    is_white = np.ptp(white) < 30 and luma(white) > 190
    return connected_to(
        (colour_distance(texture, white) < 24) & (distance < 0.05) & is_white, opening
    )


def colour_distance(first: np.ndarray, second: np.ndarray | float) -> Floats:
    """The Chebyshev distance between colours."""
    red, green, blue = np.moveaxis(abs(np.subtract(first, second, dtype=np.float32)), -1, 0)
    return np.maximum(np.maximum(red, green), blue)


def _colour_bins(colours: Pixels) -> np.ndarray:
    red, green, blue = np.moveaxis((colours >> 3).astype(np.int32), -1, 0)
    return red << 10 | green << 5 | blue


def _histogram(bins: np.ndarray) -> Floats:
    """The counts of `_colour_bins`, smoothed over neighbouring colours."""
    counts = np.bincount(bins, minlength=32**3).astype(np.float32).reshape(32, 32, 32)
    # OpenCV sums over red and green, taking blue for channels.
    box = cv2.boxFilter(counts, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    smoothed = box.copy()
    smoothed[..., 1:] += box[..., :-1]
    smoothed[..., :-1] += box[..., 1:]
    return np.asarray(smoothed, np.float32).ravel()
