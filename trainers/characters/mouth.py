"""The mouth, the nose and a beard."""

import numpy as np

from ...engine.arrays import Floats
from .design import Design, Expression
from .outlines import ACROSS, arch, mouth_loop
from .pen import WHITE, Colour, Pen, bezier, ellipse, mirrored, mix, profile, ribbon, shade

SKIN_SHADOW: Colour = (240, 200, 200)


def draw_mouth(pen: Pen, design: Design, face: Expression) -> Floats:
    """Returns the ten landmarks of the opening."""
    height, width, gap = design.chin * design.mouth_height, face.mouth_width, face.mouth_open
    line = height + face.smile * (arch(1) - 0.6) + face.smirk * ACROSS
    line += face.wave * (abs(np.sin(np.pi * ACROSS)) - 0.5) - gap * (0.4 - face.mouth_round)
    swell = gap * arch(0.75 - face.mouth_round / 2)
    upper = np.column_stack([ACROSS * width, line - swell * face.mouth_round])
    lower = np.column_stack([ACROSS * width, line + swell * (1 - face.mouth_round)])
    opening, down = np.vstack([upper, lower[::-1]]), np.array([0, 1])
    ink = design.ink if design.paper else mix(design.ink, (150, 60, 60), 0.4)
    if design.lips:
        full = np.outer(arch(0.9), down) * (0.04 + width * 0.17)
        bow = 0.8 - 0.3 * np.exp(-((ACROSS[:, None] * 5) ** 2))
        pen.shadow(np.vstack([upper - full * bow, lower[::-1]]), shade(design.lips, 0.5))
        pen.shadow(np.vstack([upper, (lower + full)[::-1]]), design.lips)
        if design.seed % 4 == 0:
            pen.stroke((upper - full * bow)[6:-6], ink)
            pen.stroke((lower + full)[9:-9], ink)
        pen.fill(ellipse(lower[22] + full[20] / 2, width / 4, 0.012), WHITE, 0.4, 0.008)
    if design.nose in ("hook", "nostrils") and design.seed % 3:
        pen.stroke(lower[16:25] + down * (0.09 + 0.04 * bool(design.lips)), ink, 1.2, 0.7)
    if not gap:
        widths = np.maximum(profile(upper, 0.7, 1.5, face.firmness, 1.5, 0.7), 0) * pen.weight
        pen.ink(ribbon(upper, widths), ink)
        return mouth_loop(upper, lower)
    pen.fill(opening, face.cavity)
    with pen.inside(opening):
        tongue = ellipse(lower[20], width * 0.75, gap * 0.45)
        pen.fill(tongue, mix(face.cavity, (255, 150, 150), 0.7))
        if face.teeth:
            edge = upper + down * gap * face.teeth
            pen.fill(np.vstack([upper - down, edge[::-1]]), (252, 250, 248))
            pen.line(edge, ink, 0.5, 0.5)
    pen.line(opening, ink, 0.9)
    return mouth_loop(upper, lower)


def draw_nose(pen: Pen, design: Design) -> Floats:
    """Returns its tip."""
    tip = np.array([design.turn * 0.1, design.chin * design.mouth_height * 0.58])
    shadow = shade(design.skin, 1.6, SKIN_SHADOW)
    ink = design.ink if design.paper else mix(design.ink, shadow, 0.4)
    away = np.array([1 if design.turn > 0 else -1, 1])
    size = 0.6 + design.seed % 7 / 7
    match design.nose:
        case "dot":
            pen.fill(ellipse(tip + np.array([0.012, 0]), 0.03, 0.035), shadow, 0.55, 0.012)
            pen.stroke(tip + bezier((0.004, -0.03), (-0.016, 0.005), (0.008, 0.026)), ink, 0.85)
            pen.fill(ellipse(tip + np.array([-0.03, -0.035]), 0.011, 0.018), WHITE, 0.8)
        case "hook":
            ridge = bezier((-0.03, -0.35), (0, -0.1), (0.2 * size, 0.04), (-0.04, 0.08)) * away
            pen.shadow(tip + ridge, shadow, 0.7)
            pen.stroke(tip + ridge[design.seed % 14 :], ink, 1.2)
        case "nostrils":
            pen.fill(ellipse(tip + np.array([0, 0.05]), 0.12 * size, 0.05), shadow, 0.8, 0.02)
            wing = bezier((0.12, -0.06), (0.2, 0.05), (0.1, 0.07)) * size
            for curve in (wing, bezier((0.03, 0.08), (0.06, 0.04), (0.1, 0.06)) * size):
                pen.stroke(tip + curve, ink, 1.2)
                pen.stroke(tip + mirrored(curve), ink, 1.2)
            pen.stroke(tip + bezier((0.12, -0.45), (0.04, -0.3), (0.08, -0.1)) * away, shadow, 2)
        case "button":
            ball = ellipse(tip, 0.1 * size, 0.07 * size)
            pen.shadow(ball, shadow)
            pen.stroke(ball[2:24], ink, 1.2)
    return tip


def draw_beard(pen: Pen, design: Design, jaw: Floats) -> None:
    """`jaw` is the face's outline from eye to eye."""
    height = design.chin * design.mouth_height
    colour, alpha = shade(design.hair.colour, 0.5), (0.35, 1, 1)[design.seed % 3]
    if design.seed % 4:
        cheeks = bezier(jaw[-1], (0.6, height * 1.6), (0, height), (-0.6, height * 1.6), jaw[0])
        pen.shadow(np.vstack([jaw * [1, 1.1], cheeks]), colour, alpha)
    if design.seed % 5:
        half = bezier((0, height - 0.18), (0.25, height - 0.22), (0.42, height + 0.03))
        whisker = ribbon(half, profile(half, 0.1, 0.18, 0.01))
        pen.shadow(whisker, colour, alpha)
        pen.shadow(mirrored(whisker), colour, alpha)
