"""A character's eyes, brows, glasses, mouth, nose and beard.

An eye or a brow is built for the image's right, and mirrored when `side` is -1.
"""

import numpy as np

from ...engine.arrays import Floats
from .design import CharacterDesign, CharacterExpression, EyeDesign
from .outlines import ARCH_X, arch, eye_loop, mouth_loop
from .pen import (
    BLACK,
    WHITE,
    Colour,
    Pen,
    bezier,
    ellipse,
    mirror,
    mix,
    normals,
    profile,
    ribbon,
    shade,
    symmetric,
)

SKIN_SHADOW: Colour = (240, 200, 200)


def draw_eye(
    pen: Pen, design: CharacterDesign, expression: CharacterExpression, side: int
) -> tuple[Floats, Floats]:
    """Returns the ten landmarks of the opening, and the pupil."""
    eyes, flip = design.eyes, np.array([side, 1])
    opened = expression.eyes_open[side > 0]
    upper, lower = _lids(eyes, expression, opened)
    middle = len(upper) // 2
    pupil = np.array([(eyes.centre_x - 0.015) * side, (eyes.bottom - eyes.top) / 2])
    if eyes.kind != "dot":
        pupil += np.array(expression.gaze) * [max(eyes.width - eyes.iris[0], 0), eyes.top / 2]
    opening = np.vstack([upper, lower[::-1]]) * flip
    dark = mix(design.ink, BLACK, 0.25)
    if not opened:
        pupil = upper[middle] * flip
    elif eyes.kind == "dot":
        pen.ink(opening, dark)
        glint = eyes.width * 0.3 * eyes.sparkle * opened
        pen.fill(ellipse(pupil - eyes.width * 0.3, glint, glint), WHITE)
    else:
        pen.fill(opening, eyes.white)
        with pen.clip_to(opening):
            lid_shadow = (
                np.vstack([upper - [0, 0.1], (upper + np.array([0, eyes.top * 0.36]))[::-1]]) * flip
            )
            pen.shadow(lid_shadow, shade(eyes.white, 0.6), min(design.shading, 1))
            _iris(pen, design, pupil)
            pen.shadow(lid_shadow, shade(eyes.colour, 5), 0.35 * min(design.shading, 1))
            _glints(pen, eyes, pupil)
    if eyes.kind == "lashed":
        _lashes(pen, design, upper, lower, opened, side)
    elif eyes.kind == "ringed" or not opened:
        pen.line(opening, dark, 1.3)
    top, bottom = (np.interp(pupil[0] * side, *lid.T) for lid in (upper, lower))
    pupil[1] = np.clip(pupil[1], top + (bottom - top) * 0.2, bottom)
    return eye_loop((upper * flip)[::side], (lower * flip)[::side]), pupil


def draw_brow(
    pen: Pen, design: CharacterDesign, expression: CharacterExpression, side: int
) -> Floats:
    """Returns the brow's five landmarks, from left to right."""
    eyes = design.eyes
    height, reach = -eyes.top - eyes.brow_height, max(eyes.width, 0.17)
    curve = bezier(
        (eyes.centre_x - reach, height + 0.03 + expression.frown),
        (eyes.centre_x, height - eyes.brow_arch),
        (eyes.centre_x + reach * 1.2, height + 0.06 - expression.frown * 0.6),
        count=21,
    ) * [side, 1]
    colour = design.ink if design.paper else mix(shade(design.hair.colour, 2), design.ink, 0.5)
    pen.ink(ribbon(curve, profile(curve, 0.6, 1.5, 1, 0.1) * eyes.brow_weight), colour)
    return curve[::5][::side]


def draw_emblem(pen: Pen, design: CharacterDesign, expression: CharacterExpression) -> None:
    eyes = design.eyes
    if expression.emblem == "tears":
        drop = symmetric(bezier((0, -0.075), (0.03, -0.01), (0.095, 0.06), (0, 0.062)))
        for side in (-1, 1):
            centre = np.array([side * (eyes.centre_x + 0.72 * eyes.width), eyes.bottom + 0.055])
            pen.outlined(centre + drop, (214, 240, 255), (110, 170, 220), 0.6)
            pen.fill(ellipse(centre + np.array([-0.012, 0.022]), 0.011, 0.017), WHITE)
    elif expression.emblem == "vein":
        for corner in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            arc = bezier((0.04, 0.16), (0.04, 0.04), (0.16, 0.04)) * corner
            arc = arc @ np.array([[0.95, 0.3], [-0.3, 0.95]]) + [-0.62, -0.92]
            pen.line(arc, WHITE, 4.6)
            pen.line(arc, (226, 56, 76), 2.8)


def draw_glasses(pen: Pen, design: CharacterDesign) -> None:
    eyes = design.eyes
    if eyes.glasses is None:
        return
    width, height = min(eyes.width + 0.14, eyes.centre_x - 0.05), max(eyes.bottom, 0.1) + 0.13
    for side in (-1, 1):
        rim = ellipse((eyes.centre_x * side, 0.04), width, height, 0.5 + design.seed % 3 / 4)
        pen.ink(rim, WHITE, 0.06 * (1 + design.seed % 4))
        pen.line(rim, eyes.glasses, 1.3 + design.seed % 5 / 3)
        pen.line([((eyes.centre_x + width) * side, 0), (side, -0.08)], eyes.glasses, 1.5)
    inner = eyes.centre_x - width
    pen.line(bezier((-inner, 0), (0, -0.07), (inner, 0)), eyes.glasses, 1.5)


def _lids(eyes: EyeDesign, expression: CharacterExpression, opened: float) -> tuple[Floats, Floats]:
    """Both lids, from the inner corner to the outer."""
    corners = -eyes.slant * ARCH_X
    shut = corners + expression.closed_sag * (arch(1) - 0.5) + eyes.bottom * 0.3
    upper = corners - eyes.top * arch(eyes.roundness, eyes.peak)
    lower = corners + eyes.bottom * arch(eyes.roundness + 0.05, 0.1)
    if opened:
        if tilt := expression.lid_tilt:
            upper = upper + (lower - upper) * abs(tilt) * (1 - np.sign(tilt) * ARCH_X) / 2
        upper = upper + (lower - upper) * (1 - opened) * 0.8
    else:
        upper = lower = shut
    x = eyes.centre_x + ARCH_X * (eyes.width if opened else max(eyes.width, 0.14))
    return np.column_stack([x, upper]), np.column_stack([x, lower])


def _iris(pen: Pen, design: CharacterDesign, centre: Floats) -> None:
    eyes = design.eyes
    (width, height), y = eyes.iris, centre[1]
    iris, deep = ellipse(centre, width, height), mix(shade(eyes.colour, 4), design.ink, 0.35)
    if design.shading:
        pen.gradient(
            iris, {y - height * 0.7: deep, y + height * 0.2: eyes.colour, y + height: eyes.glow}
        )
    else:
        pen.fill(iris, eyes.colour)
    if eyes.sparkle >= 0.8:
        with pen.clip_to(iris):
            glow = ellipse(centre + np.array([0, height * 0.68]), width * 0.66, height * 0.36)
            pen.fill(glow, eyes.glow, 0.75)
            for spoke in ellipse((0, 0), width, height)[1:24:2]:
                pen.stroke(bezier(centre + spoke * 0.5, centre + spoke * 0.9), deep, 0.4, 0.22)
            pen.line(ellipse(centre, width * 0.68, height * 0.68), deep, 0.45, 0.35)
    black = design.ink if design.paper else mix(deep, BLACK, 0.4)
    pen.ink(ellipse(centre, width * eyes.pupil, height * eyes.pupil), black)
    pen.line(iris, design.ink if design.paper else deep, 1.1)


def _glints(pen: Pen, eyes: EyeDesign, centre: Floats) -> None:
    size = np.array(eyes.iris)
    for offset, fraction, alpha in (((-0.42, -0.38), 0.3, 1), ((0.5, 0.36), 0.13, 0.9)):
        radius = size[0] * fraction * eyes.sparkle
        pen.fill(ellipse(centre + size * offset, radius, radius * 0.95), WHITE, alpha)


def _lashes(
    pen: Pen, design: CharacterDesign, upper: Floats, lower: Floats, opened: float, side: int
) -> None:
    eyes, flip, dark = design.eyes, np.array([side, 1]), mix(design.ink, BLACK, 0.25)
    out = normals(upper)
    thickness = profile(upper, 0.05, 0.9, 1.15, 1.3, 0.75) * eyes.lash
    if not opened:  # The landmarks lie on the middle of a shut eye's line.
        thickness = thickness * 0.75
        upper = upper - out * thickness / 2
    ridge = upper + out * thickness
    pen.ink(np.vstack([upper, ridge[::-1]]) * flip, dark)
    pen.line(upper * flip, dark, 0.3)  # This line hides the seam with the eyeball.
    count = len(upper)
    for spike in range(eyes.spikes + 1):
        at = int(count * (0.8 - 0.085 * spike))
        reach = eyes.wing * (1.5 if spike == 0 else 0.95)
        tip = ridge[at] + reach * np.array([1, 0.1 - 0.4 * spike if opened else 0.6])
        root = (upper + ridge) / 2
        blade = [bezier(ridge[at - 4], ridge[at], tip), bezier(tip, ridge[at + 2], root[at + 3])]
        pen.ink(np.vstack([*blade, root[at - 4 : at + 3][::-1]]) * flip, dark)
    if not opened:
        return
    corner = lower[: int(count * 0.76) : -1]
    beside = corner + normals(corner) * profile(corner, 0.75, 0.4, 0) * eyes.lash
    pen.ink(np.vstack([ridge[-2:], beside, corner[::-1], upper[-2:]]) * flip, dark)
    half = int(count * eyes.lower_line * 0.42)
    if half > 1:
        rim = lower[max(count // 2 + 2 - half, 0) : count // 2 + 2 + half] + np.array(
            [0, pen.weight / 2]
        )
        pen.stroke(rim * flip, mix(dark, design.skin, 0.2), 1)
    if eyes.crease:
        fold = (ridge + out * 0.04)[int(count * 0.22) : int(count * 0.66)]
        pen.stroke(fold * flip, mix(shade(design.skin, 2, (225, 170, 170)), dark, 0.25), 0.6)


def draw_mouth(pen: Pen, design: CharacterDesign, expression: CharacterExpression) -> Floats:
    """Returns the ten landmarks of the opening."""
    height, width, gap = (
        design.chin * design.mouth_height,
        expression.mouth_width,
        expression.mouth_open,
    )
    line = height + expression.smile * (arch(1) - 0.6) + expression.smirk * ARCH_X
    line += expression.wave * (abs(np.sin(np.pi * ARCH_X)) - 0.5) - gap * (
        0.4 - expression.mouth_round
    )
    swell = gap * arch(0.75 - expression.mouth_round / 2)
    upper = np.column_stack([ARCH_X * width, line - swell * expression.mouth_round])
    lower = np.column_stack([ARCH_X * width, line + swell * (1 - expression.mouth_round)])
    opening, down = np.vstack([upper, lower[::-1]]), np.array([0, 1])
    ink = design.ink if design.paper else mix(design.ink, (150, 60, 60), 0.4)
    if design.lips:
        full = np.outer(arch(0.9), down) * (0.04 + width * 0.17)
        bow = 0.8 - 0.3 * np.exp(-((ARCH_X[:, None] * 5) ** 2))
        pen.shadow(np.vstack([upper - full * bow, lower[::-1]]), shade(design.lips, 0.5))
        pen.shadow(np.vstack([upper, (lower + full)[::-1]]), design.lips)
        if design.seed % 4 == 0:
            pen.stroke((upper - full * bow)[6:-6], ink)
            pen.stroke((lower + full)[9:-9], ink)
        pen.fill(ellipse(lower[22] + full[20] / 2, width / 4, 0.012), WHITE, 0.4, 0.008)
    if design.nose in ("hook", "nostrils") and design.seed % 3:
        pen.stroke(lower[16:25] + down * (0.09 + 0.04 * bool(design.lips)), ink, 1.2, 0.7)
    if not gap:
        widths = (
            np.maximum(profile(upper, 0.7, 1.5, expression.mid_line_weight, 1.5, 0.7), 0)
            * pen.weight
        )
        pen.ink(ribbon(upper, widths), ink)
        return mouth_loop(upper, lower)
    pen.fill(opening, expression.cavity)
    with pen.clip_to(opening):
        tongue = ellipse(lower[20], width * 0.75, gap * 0.45)
        pen.fill(tongue, mix(expression.cavity, (255, 150, 150), 0.7))
        if expression.teeth:
            edge = upper + down * gap * expression.teeth
            pen.fill(np.vstack([upper - down, edge[::-1]]), (252, 250, 248))
            pen.line(edge, ink, 0.5, 0.5)
    pen.line(opening, ink, 0.9)
    return mouth_loop(upper, lower)


def draw_nose(pen: Pen, design: CharacterDesign) -> Floats:
    """Returns the nose's tip."""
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
                pen.stroke(tip + mirror(curve), ink, 1.2)
            pen.stroke(tip + bezier((0.12, -0.45), (0.04, -0.3), (0.08, -0.1)) * away, shadow, 2)
        case "button":
            ball = ellipse(tip, 0.1 * size, 0.07 * size)
            pen.shadow(ball, shadow)
            pen.stroke(ball[2:24], ink, 1.2)
    return tip


def draw_beard(pen: Pen, design: CharacterDesign, jaw: Floats) -> None:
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
        pen.shadow(mirror(whisker), colour, alpha)
