"""A character's neck, clothes and limbs."""

import numpy as np
from numpy.typing import ArrayLike

from .design import CharacterDesign
from .face import SKIN_SHADOW
from .pen import WHITE, Colour, Pen, bezier, ellipse, mirror, mix, profile, ribbon, shade, symmetric

_SIDES = (np.array([-1, 1]), np.array([1, 1]))


def draw_body(pen: Pen, design: CharacterDesign) -> None:
    """The origin is at the chin, with y down."""
    neck, ink = design.neck / design.build, design.ink
    for side in _SIDES:
        leg = bezier((0.6, 4.5), (0.7, 7), (0.5, 10)) * side
        pen.outlined(ribbon(leg, profile(leg, 1.2, 0.8, 0.4)), design.skin, ink)
        pen.outlined(ellipse(leg[-1], 0.35, 0.4), design.trim, ink)
        pen.outlined(ellipse(np.array([1.6, 4.9]) * side, 0.27, 0.45), design.skin, ink)
    pen.outlined(symmetric([(0, 4), (1.05, 4), (1.6, 6.2), (0, 6.4)]), design.trim, ink)
    if design.outfit == "hoodie":
        hood = symmetric(bezier((0, -0.2), (1.0, -0.3), (1.35, 0.3), (1.05, 0.75)))
        pen.outlined(hood, shade(design.cloth, 1.2), ink)
    shoulder = bezier((neck, 0.3), (0.6, 0.52), (1.1, 0.55), (1.35, 0.72))
    arm = bezier((1.35, 0.72), (1.68, 0.95), (1.68, 1.9), (1.85, 4.6))
    torso = symmetric(shoulder, arm, [(1.35, 4.6), (1.15, 2.4), (1.08, 4.3)])
    pen.gradient(torso, {0.6: design.cloth, 3.0: shade(design.cloth, 0.35 * design.shading)})
    with pen.clip_to(torso):
        for side in _SIDES:
            fold = bezier((1.25, 1.05), (1.08, 1.5), (1.16, 2.5)) * side
            shadow = ribbon(fold, profile(fold, 0, 0.2, 0.3))
            pen.shadow(shadow, shade(design.cloth, 0.8 * design.shading))
            pen.stroke(fold, ink, 0.9)
            pen.stroke(bezier((1.12, 1.7), (0.98, 1.6), (0.88, 1.42)) * side, ink, 0.5, 0.6)
    pen.line(torso, ink, 1.15)
    throat = bezier((neck, -0.6), (neck * 0.9, 0.1), (neck, 0.32), (neck + 0.22, 0.44))
    depth = 1.08 if design.outfit == "sailor" else 0.75
    skin = symmetric(throat, bezier(throat[-1], (0.3, depth - 0.1), (0, depth)))
    pen.fill(skin, design.skin)
    with pen.clip_to(skin):
        under_chin = symmetric([(0, -1), (0.7, -1)], bezier((0.7, -0.1), (0.25, 0.2), (0, 0.27)))
        pen.shadow(under_chin, shade(design.skin, 1.15 * design.shading, SKIN_SHADOW))
    for side in _SIDES:
        pen.line(throat * side, ink, 0.95)
        collarbone = bezier((0.08, 0.64), (0.16, 0.56), (0.4, 0.56)) * side
        pen.stroke(collarbone, shade(design.skin, 2.5, SKIN_SHADOW), 0.7)
    outfits = {
        "sailor": _sailor,
        "hoodie": _hoodie,
        "jacket": _jacket,
        "shirt": _shirt,
        "suit": _suit,
    }
    outfits[design.outfit](pen, design, neck)


def _sailor(pen: Pen, design: CharacterDesign, neck: float) -> None:
    for side in _SIDES:
        inner = bezier((neck - 0.01, 0.22), (0.42, 0.68), (0, 1.1))
        outer = bezier((0, 1.36), (0.75, 1.15), (1.15, 0.6))
        collar = np.vstack([inner, outer, bezier((1.15, 0.6), (0.7, 0.46), inner[0])]) * side
        _draw_garment_piece(pen, design, collar, design.trim)
        with pen.clip_to(collar):
            for inset in (0.07, 0.13):
                pen.line((outer - [inset * 0.7, inset]) * side, design.cloth, 0.022 / pen.weight)
    for side in _SIDES:
        tail = [bezier((0, 1.3), (0.3, 1.5), (0.42, 1.95)), [(0.24, 1.88), (0.13, 2.02)]]
        _draw_garment_piece(pen, design, np.vstack(tail) * side, shade(design.accent, 0.5))
        loop = [
            bezier((0, 1.24), (0.3, 0.98), (0.56, 1.06)),
            bezier((0.56, 1.06), (0.64, 1.3), (0.52, 1.52)),
            bezier((0.52, 1.52), (0.25, 1.52), (0, 1.32)),
        ]
        _draw_garment_piece(pen, design, np.vstack(loop) * side, design.accent)
        crease = bezier((0.08, 1.28), (0.25, 1.24), (0.4, 1.3)) * side
        pen.stroke(crease, shade(design.accent, 2), 2.5)
    _draw_garment_piece(pen, design, ellipse((0, 1.28), 0.1, 0.115, 0.7), design.accent)


def _hoodie(pen: Pen, design: CharacterDesign, neck: float) -> None:
    for side in _SIDES:
        cord = bezier((0.26, 0.85), (0.32, 1.2), (0.27, 1.65)) * side
        pen.outlined(ribbon(cord, profile(cord, 0.045, 0.045)), design.accent, design.ink, 0.7)
        pen.outlined(ellipse(cord[-1], 0.036, 0.08, 0.6), design.trim, design.ink, 0.7)
        roll = [
            bezier((neck - 0.01, 0.12), (neck + 0.1, 0.5), (-0.04, 0.7)),
            bezier((-0.04, 0.96), (0.6, 1.0), (1.25, 0.7), (1.08, 0.3)),
            bezier((1.08, 0.3), (0.8, 0.05), (neck - 0.01, 0.12)),
        ]
        _draw_garment_piece(pen, design, np.vstack(roll) * side, mix(design.cloth, WHITE, 0.12))
        seam = bezier((0.72, 0.22), (0.72, 0.6), (0.15, 0.83)) * side
        pen.stroke(seam, shade(design.cloth, 1.2), 3)
        pen.stroke(seam, design.ink, 0.55)


def _jacket(pen: Pen, design: CharacterDesign, neck: float) -> None:
    front = symmetric([(0, 0.66), (neck + 0.1, 0.36), (0.55, 0.5), (0.3, 2.2), (0, 2.6)])
    _draw_garment_piece(pen, design, front, (246, 244, 250))
    _draw_garment_piece(
        pen, design, symmetric([(0.05, 0.85), (0.15, 1.9), (0, 2.15)]), design.accent
    )
    _draw_garment_piece(
        pen, design, symmetric([(0, 0.66), (0.12, 0.72), (0.06, 0.92)]), design.accent
    )
    for side in _SIDES:
        lapel = [(neck + 0.18, 0.34), (0.88, 0.85), (0.7, 1.0), (0.84, 1.14), (0, 2.7), (0.4, 1.1)]
        _draw_garment_piece(pen, design, np.array(lapel) * side, design.trim)
        wing = [
            bezier((neck - 0.01, 0.18), (neck, 0.5), (0, 0.67)),
            [(0.27, 0.95), (neck + 0.2, 0.36)],
        ]
        _draw_garment_piece(pen, design, np.vstack(wing) * side, (252, 250, 255))


def _suit(pen: Pen, design: CharacterDesign, neck: float) -> None:
    """A blazer over an open-necked shirt."""
    front = symmetric([(0, 0.74), (neck + 0.1, 0.36), (0.55, 0.5), (0.3, 2.2), (0, 2.6)])
    _draw_garment_piece(pen, design, front, (246, 246, 250))
    pen.line([(0, 0.74), (0, 2.4)], design.ink, 0.6, 0.6)
    for y in (0.98, 1.4, 1.82):
        pen.outlined(ellipse((0.05, y), 0.022, 0.022), (226, 226, 234), design.ink, 0.4)
    for side in _SIDES:
        lapel = [(neck + 0.18, 0.34), (0.8, 0.82), (0.64, 0.95), (0.76, 1.08), (0, 2.4), (0.36, 1)]
        _draw_garment_piece(pen, design, np.array(lapel) * side, design.trim)
        wing = [
            bezier((neck - 0.01, 0.16), (neck, 0.5), (0, 0.75)),
            [(0.2, 0.68), (0.4, 0.86), (neck + 0.2, 0.36)],
        ]
        _draw_garment_piece(pen, design, np.vstack(wing) * side, (252, 252, 255))


def _shirt(pen: Pen, design: CharacterDesign, neck: float) -> None:
    half = bezier((neck + 0.2, 0.42), (0.35, 0.75), (0, 0.75))
    band = np.vstack([half, mirror(half)[::-1][1:]])
    pen.outlined(ribbon(band, profile(band, 0.1, 0.1)), design.trim, design.ink)
    for button in range(design.seed % 4):
        pen.outlined(ellipse((0, 1.2 + button * 0.6), 0.08, 0.08), design.accent, design.ink)


def _draw_garment_piece(
    pen: Pen, design: CharacterDesign, outline: ArrayLike, colour: Colour
) -> None:
    """A piece of clothing with its drop shadow."""
    shape = np.asarray(outline, float)
    pen.shadow(shape + np.array([0, 0.045]), shade(design.cloth, 4), 0.22 * min(design.shading, 1))
    top, bottom = shape[:, 1].min(), shape[:, 1].max()
    pen.gradient(shape, {top: colour, bottom: shade(colour, 0.4 * design.shading)})
    pen.line(np.vstack([shape, shape[:1]]), design.ink, 0.95)
