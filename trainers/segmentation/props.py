"""Random microphones, hands and glasses, to paste in front of the segmenter's characters."""

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ..synthetic.design import random_colour
from ..synthetic.pen import BLACK, WHITE, Colour, Pen, bezier, ellipse, mix, profile, ribbon
from .labels import GLASSES_EYE_DISTANCE, HAND_COLOUR

SIDE = 256  # pixels. The origin, a microphone's head or a hand's palm, is at the centre.


def draw_microphone(rng: np.random.Generator) -> Pixels:
    """A handheld, studio or gooseneck microphone, with its stand leaving the image downwards."""
    uniform, pen = rng.uniform, _pen(rng, 26)

    def metal() -> Colour:
        level = uniform(10, 70) if rng.random() < 0.65 else uniform(70, 230)
        return mix((level, level, level), random_colour(rng), rng.random() ** 5)

    body, grille, ink = metal(), metal(), mix(metal(), BLACK, 0.7)
    width, height = uniform(0.45, 1), uniform(0.85, 1.5)
    if rng.random() < 0.2:  # a pop filter
        disc = ellipse((uniform(-0.6, 0.6), uniform(-0.4, 0.2)), uniform(0.7, 1.6), 1.6)
        pen.fill(disc, ink, uniform(0.75, 1))
        pen.line(disc, body, 0.15 / pen.weight)
    stand = bezier((0, 0), (0, 2.5), (rng.normal(0, 1.5) * (rng.random() < 0.5), 5.2))
    pen.outlined(ribbon(stand, profile(stand, *[uniform(0.12, 0.4)] * 2)), metal(), ink)
    if rng.random() < 0.85:
        handle = bezier((0, 0.3), (0, uniform(2, 5)))
        widths = profile(handle, uniform(1.1, 2), uniform(0.7, 2)) * width
        pen.outlined(ribbon(handle, widths), body, ink)
        pen.fill(ribbon(handle - [0.25 * width, 0], widths / 6), WHITE, uniform(0, 0.5), 0.08)
    if rng.random() < 0.25:  # a shock mount, or a reporter's flag
        mount = ellipse((0, height + 0.6), width * 1.5, uniform(0.2, 0.7), uniform(0.1, 1))
        pen.outlined(mount, random_colour(rng) if rng.random() < 0.5 else metal(), ink)
    head = ellipse((0, 0), width, height * uniform(0.6, 1), uniform(0.45, 1))
    pen.outlined(head, grille, ink)
    with pen.clip_to(head):
        slant, strength = rng.choice([0, 1.5]), uniform(0, 0.8) * (rng.random() < 0.7)
        for offset in np.arange(-3, 3, uniform(0.12, 0.35)):
            for side in (-1, 1):
                pen.line(
                    [(-1.5, offset - side * slant), (1.5, offset + side * slant)], ink, 1, strength
                )
        pen.fill(ellipse((-0.3, -0.4), 0.3, 0.4), WHITE, uniform(0, 0.5), 0.2)
        band = ellipse((0, uniform(0, height)), 1.5, 0.1, 0.2)
        pen.fill(band, metal(), float(rng.random() < 0.6))
    return _shaded(pen.pixels(), rng)


def draw_hand(rng: np.random.Generator) -> Pixels:
    """A grey hand with open or curled fingers, and its forearm leaving the image downwards."""
    uniform, pen = rng.uniform, _pen(rng, 26)
    skin = (HAND_COLOUR, HAND_COLOUR, HAND_COLOUR)
    ink, spread = mix(skin, BLACK, uniform(0.3, 0.9)), uniform(0, 0.3)

    def limb(spine: Floats, *widths: float) -> None:
        outline, tip = ribbon(spine, profile(spine, *widths)), [widths[-1] / 2] * 2
        for shape in (outline, ellipse(spine[-1], *tip)):
            pen.line(shape, ink, 2)
        for shape in (outline, ellipse(spine[-1], *tip), ellipse(spine[0], widths[0] * 0.7, 0.3)):
            pen.fill(shape, skin)
        pen.stroke(bezier(spine[14] - [0.1, 0], spine[14] + [0.1, 0]), ink, 1, uniform(0, 0.6))

    arm = bezier((0, 0.6), (0, 2), (rng.normal(0, 1), 5.6))
    limb(arm, 1.1, 0.9, 1.4, 1.6)
    pen.outlined(ellipse((0, 0.1), 0.78, 0.9, 0.7), skin, ink)
    limb(bezier((0.5, 0.5), (1, 0.1), (uniform(0.6, 1.6), uniform(-0.7, -0.2))), 0.6, 0.4, 0.34)
    curled, bend = rng.choice([0, 0.6, 1]), rng.normal(0, 0.25)
    for x, length in ((-0.57, 1.2), (-0.19, 1.55), (0.19, 1.7), (0.57, 1.55)):
        reach = uniform(0.3, 0.6) if rng.random() < curled else length
        fan = x * spread * reach * 2
        path = (x, -0.45), (x + fan / 2, -0.5 - reach / 2), (x + fan + bend * reach, -0.5 - reach)
        limb(bezier(*path), 0.38, 0.36, 0.3)
    if rng.random() < 0.5:  # a sleeve
        sleeve = arm[rng.integers(7, 16) :]
        pen.outlined(ribbon(sleeve, profile(sleeve, 1.5, 2)), random_colour(rng), ink)
    return _shaded(pen.pixels(), rng)


def draw_spectacles(rng: np.random.Generator) -> tuple[Pixels, Pixels]:
    """Clear, tinted or dark glasses, and the mask of their frame and lenses."""
    uniform, pen = rng.uniform, _pen(rng, GLASSES_EYE_DISTANCE)
    frame = mix(random_colour(rng), BLACK, rng.random() ** 0.4)
    tint, opacity = mix(random_colour(rng), BLACK, uniform(0.6, 1)), uniform(0.6, 1)
    if rng.random() < 0.55:
        tint, opacity = mix(random_colour(rng), WHITE, 0.7), uniform(0.02, 0.25)
    width, height = uniform(0.36, 0.47), uniform(0.2, 0.42)
    lens = ellipse((0, uniform(0, 0.08)), width, height, uniform(0.4, 1))
    lens[:, 0] *= 1 - uniform(0, 0.5) * lens[:, 1]
    rim = float(np.exp(uniform(np.log(0.015), np.log(0.11)))) / pen.weight
    glint, reach = uniform(0, 0.5), uniform(1.05, 1.25)
    for side in (-1, 1):
        outline = (lens + np.array([0.54, 0])) * [side, 1]
        pen.fill(outline, tint, opacity)
        with pen.clip_to(outline):
            pen.fill(ellipse((0.54 * side - 0.15, -0.1), 0.12, 0.2), WHITE, glint, 0.04)
        pen.line(outline, frame, rim)
        pen.line([((0.54 + width) * side, -0.06), (reach * side, -0.1)], frame, rim)
    pen.line(bezier((width - 0.54, -0.04), (0, -0.12), (0.54 - width, -0.04)), frame, rim)
    image = pen.pixels()
    return image, np.where(image[..., 3] > 2, 255, 0).astype(np.uint8)


def _pen(rng: np.random.Generator, scale: float) -> Pen:
    pen = Pen(SIDE, SIDE, np.array([[scale, 0, (SIDE - 1) / 2], [0, scale, (SIDE - 1) / 2]]))
    pen.weight = rng.uniform(0.015, 0.07)
    return pen


def _shaded(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Mostly adds diffuse shading and grain, taking the blurred alpha as a height field."""
    if rng.random() < 0.3:
        return image
    height = cv2.GaussianBlur(image[..., 3] / np.float32(255), (0, 0), rng.uniform(2, 7))
    light = np.tensordot(rng.normal(0, 3, 2), np.gradient(height), 1) + 0.55 + 0.5 * height
    grain = rng.normal(0, rng.uniform(0, 6), light.shape)
    rgb = image[..., :3] * light[..., None] + grain[..., None]
    return np.dstack([rgb.clip(0, 255).astype(np.uint8), image[..., 3]])
