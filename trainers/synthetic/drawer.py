"""Drawing a whole character, with its exact landmarks."""

from collections.abc import Callable

import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.face import layout
from ...engine.rig.portrait import Role
from . import hair
from .body import draw_body
from .design import CharacterDesign, CharacterExpression
from .face import (
    SKIN_SHADOW,
    draw_beard,
    draw_brow,
    draw_emblem,
    draw_eye,
    draw_glasses,
    draw_mouth,
    draw_nose,
)
from .outlines import resample_curve
from .pen import Pen, bezier, ellipse, mirror, mix, shade

_HEAD_RADIUS = 1.3  # of the cylinder on which the head turns


def draw_character(
    design: CharacterDesign,
    expression: CharacterExpression,
    size: tuple[int, int],
    to_pixels: Floats,
) -> tuple[Pixels, Floats]:
    """An RGBA image of `size` (width, height), and its landmarks (60, 2) in pixels.

    `to_pixels` (2, 3) maps the design's units to pixels. Two expressions of one design differ only
    in the eyes, the brows and the mouth.
    """
    pen = Pen(*size, to_pixels)
    points = _draw(pen, design, expression, None)
    return pen.pixels(), points


def draw_character_layers(
    design: CharacterDesign,
    expression: CharacterExpression,
    size: tuple[int, int],
    to_pixels: Floats,
) -> tuple[list[tuple[str, Role, Pixels]], Floats]:
    """As `draw_character`, with the name, role and image of each layer, from back to front."""
    pen, layers = Pen(*size, to_pixels), []

    def end_layer(name: str, role: Role) -> None:
        if (pixels := pen.pixels())[..., 3].any():
            layers.append((name, role, pixels))
        pen.clear()

    return layers, _draw(pen, design, expression, end_layer)


def _draw(
    pen: Pen,
    design: CharacterDesign,
    expression: CharacterExpression,
    on_layer: Callable[[str, Role], None] | None,
) -> Floats:
    """Returns the landmarks. `on_layer` is called as each layer is finished."""

    def turn_head(points: Floats) -> Floats:
        depth = np.maximum(1 - (points[..., :1] / _HEAD_RADIUS) ** 2, 0)
        return points + depth * [0.42 * design.turn, 0]

    end_layer = on_layer or (lambda name, role: None)
    pen.weight, pen.softness, pen.paper = design.line, design.softness, design.paper
    hair.draw_back(pen, design)
    end_layer("back hair", "back_hair")
    pen.warp = lambda points: points * design.build + [0, design.chin]
    draw_body(pen, design)
    end_layer("body", "body")
    pen.warp = turn_head
    locks = hair.front_locks(design)
    jaw = _draw_face(pen, design, locks)
    if "beard" in design.hair.extras:
        draw_beard(pen, design, jaw)
    nose, mouth = draw_nose(pen, design), draw_mouth(pen, design, expression)
    eyes, pupils = zip(*(draw_eye(pen, design, expression, side) for side in (-1, 1)), strict=True)
    brows = [draw_brow(pen, design, expression, side) for side in (-1, 1)]
    end_layer("face", "face")
    draw_glasses(pen, design)
    end_layer("glasses", "accessory")
    if on_layer:
        for name, role in hair.draw_front_layers(pen, design, locks):
            on_layer(name, role)
    else:
        hair.draw_front(pen, design, locks)
    with pen.layer(alpha=0.55 * (design.seed % 3 > 0)):  # Anime lets brows show through hair.
        for side in (-1, 1):
            draw_brow(pen, design, expression, side)
    draw_emblem(pen, design, expression)
    end_layer("brows", "face_overlay")
    count, middle = len(layout.LANDMARK_CONTOUR) // 2 + 1, len(jaw) // 2
    halves = [resample_curve(turn_head(half), count) for half in (jaw[: middle + 1], jaw[middle:])]
    features = turn_head(np.vstack([*brows, *eyes, *pupils, nose, mouth]))
    pen.warp = lambda points: points
    return pen.project(np.vstack([halves[0], halves[1][1:], features]))


def _draw_face(pen: Pen, design: CharacterDesign, locks: list[hair.HairLock]) -> Floats:
    """Returns the outline from eye height on the left, by the chin, to the right."""
    chin, corner = design.chin, np.array(design.jaw) * [1, design.chin]
    point = np.array([design.chin_width, chin - 0.03])
    heading = (point - [1, 0.1]) / np.linalg.norm(point - [1, 0.1])
    cheek = bezier((0.98, 0), (0.95, corner[1] * 0.42), corner - heading * 0.24, corner)
    jawline = bezier(corner, corner + heading * 0.15, point + np.array([0.16, -0.07]), point)
    right = np.vstack(
        [cheek, jawline[1:], bezier(point, (point[0] / 2, chin - 0.01), (0, chin - 0.01))[1:]]
    )
    jaw = np.vstack([mirror(right), right[::-1][1:]])
    skull = bezier((0.98, 0), (1.15, -1.95), (-1.15, -1.95), (-0.98, 0))
    head, shadow = np.vstack([jaw, skull]), shade(design.skin, design.shading, SKIN_SHADOW)
    ink = design.ink if design.paper else mix(design.ink, shade(design.skin, 4, SKIN_SHADOW), 0.25)
    for side in (-1, 1):
        if side * design.turn < 0.35:
            ear = ellipse((side * 1.02, 0.14), 0.13, 0.23)
            pen.outlined(ear, design.skin, ink)
            pen.shadow(ellipse((side * 1.02, 0.14), 0.07, 0.15), shadow)
    pen.fill(head, design.skin)
    rng = np.random.default_rng([design.seed, 4])
    with pen.clip_to(head):
        if design.softness or design.shading > 1:
            away = rng.choice([-1, 1]) * rng.uniform(1.4, 1.9)
            pen.shadow(ellipse((away, 0.2), 1.1, 1.8), shadow)
        with pen.layer():
            for lock in locks:
                pen.shadow(lock.shape + np.array([0.015, 0.085]), shadow)
        for side in (-1, 1):
            centre = np.array([side * 0.6, design.eyes.bottom + 0.17])
            pen.fill(ellipse(centre, 0.22, 0.1), (255, 120, 130), design.blush, 0.07)
            for x in (-0.07, 0, 0.07):
                hatch = centre + bezier((x + 0.018, -0.035), (x - 0.018, 0.035))
                pen.stroke(hatch, (226, 100, 112), 0.5, design.blush)
        for start in rng.uniform((-0.9, -0.7), (0.9, chin), (design.marks, 2)):
            mark = start + bezier((0, 0), *rng.normal(0, rng.choice([0.015, 0.08]), (2, 2)))
            pen.stroke(mark, ink, 1, rng.uniform(0.3, 0.9))
    pen.line(head, ink, 1.05)
    return jaw
