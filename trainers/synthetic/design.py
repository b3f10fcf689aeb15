"""A character's appearance and expression, and random ones from chibi to realistic.

Lengths are in half-widths of the face, with the origin between the eyes and y down.
"""

import colorsys
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .pen import BLACK, WHITE, Colour, mix

_EXTRAS = {
    "cowlick": 0.15, "tails": 0.12, "buns": 0.08, "ears": 0.1, "clip": 0.15, "hat": 0.13,
    "strays": 0.3, "spikes": 0.3, "curls": 0.1,
}  # fmt: skip


@dataclass(frozen=True)
class EyeDesign:
    kind: Literal["lashed", "ringed", "dot"] = "lashed"
    colour: Colour = (70, 150, 200)
    glow: Colour = (170, 240, 235)  # at the bottom of the iris
    white: Colour = (253, 250, 252)
    centre_x: float = 0.5  # each eye's distance from the middle
    width: float = 0.255  # half-width
    top: float = 0.2  # the upper lid's height above the corners
    bottom: float = 0.2  # the lower lid's depth below them
    roundness: float = 0.46  # of the lids: 0.4 is boxy, 1 an almond
    slant: float = 0.01  # how far the outer corner is raised
    peak: float = 0.0  # moves the upper lid's crest outwards
    iris: tuple[float, float] = (0.18, 0.235)  # half-axes
    pupil: float = 0.38  # as a fraction of the iris
    lash: float = 0.06  # the lash line's thickness
    wing: float = 0.07  # the length of the outer lashes
    spikes: int = 2  # lashes besides the outermost
    lower_line: float = 0.5  # the fraction of the lower lid that is inked
    crease: bool = True
    sparkle: float = 1.0  # the highlights' size
    brow_height: float = 0.27  # above the upper lid
    brow_weight: float = 0.028
    brow_arch: float = 0.07
    glasses: Colour | None = None


@dataclass(frozen=True)
class HairDesign:
    colour: Colour = (120, 130, 200)
    tips: Colour = (170, 200, 240)
    length: float = 2.6  # the y at which the back ends; under 0 there is none
    sides: float = 1.5  # the y at which the locks beside the face end
    fringe: float = -0.25  # the y at which the fringe ends; under -1.3 the head is bald
    locks: int = 7
    parting: float = 0.1
    sweep: float = 0.0  # moves the fringe's tips sideways
    ragged: float = 0.1  # how much the fringe's locks vary in length
    volume: float = 1.0
    flick: float = 0.0  # turns the ends outwards
    shine: float = 1.0
    # Any of cowlick, strays, spikes, curls, tails, buns, ears, clip, hat and beard.
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class CharacterDesign:
    eyes: EyeDesign
    hair: HairDesign
    skin: Colour = (255, 232, 218)
    ink: Colour = (70, 42, 58)
    chin: float = 1.0  # the chin's depth below the eyes
    # The jaw's corner: x, and y as a fraction of the chin's depth.
    jaw: tuple[float, float] = (0.66, 0.68)
    chin_width: float = 0.08
    nose: Literal["none", "dot", "hook", "nostrils", "button"] = "dot"
    mouth_height: float = 0.63  # as a fraction of the chin's depth
    lips: Colour | None = None
    blush: float = 0.35
    marks: int = 0  # freckles, wrinkles and scars
    outfit: Literal["sailor", "hoodie", "jacket", "shirt", "suit"] = "sailor"
    cloth: Colour = (250, 248, 252)
    trim: Colour = (58, 66, 116)
    accent: Colour = (232, 84, 104)
    build: float = 1.0  # the body's size against the head's
    neck: float = 0.24  # half-width
    line: float = 0.014  # the base line width
    softness: float = 0.0  # the blur of shadows' edges
    shading: float = 1.0
    paper: Colour | None = None  # a paper colour turns the character into line art
    turn: float = 0.0  # 1 is a three-quarter view, to the right
    seed: int = 0  # for random details of the hair and the skin


@dataclass(frozen=True)
class CharacterExpression:
    eyes_open: tuple[float, float] = (1.0, 1.0)
    closed_sag: float = 0.07  # a shut eye's sag; negative for a happy arch
    gaze: tuple[float, float] = (0.0, 0.0)
    frown: float = 0.0
    lid_tilt: float = 0.0  # lowers the upper lids' inner ends; negative for the outer ends
    emblem: Literal["none", "tears", "vein"] = "none"  # manga's signs of sorrow and anger
    mouth_width: float = 0.14  # half-width
    mouth_open: float = 0.0
    mouth_round: float = 0.0  # the fraction of the opening that lies above the corners
    smile: float = 0.04
    smirk: float = 0.0
    mid_line_weight: float = 0.4  # of a shut mouth's line, at its middle; under -2.2, a gap
    wave: float = 0.0  # the depth of a cat's "w" mouth
    teeth: float = 0.25  # the fraction of the opening that teeth fill
    cavity: Colour = (150, 60, 72)


def random_design(rng: np.random.Generator) -> CharacterDesign:
    uniform = rng.uniform
    realism = rng.beta(0.9, 1)  # 0 is chibi, 1 has a person's proportions
    skin = mix((255, 240, 228), (92, 54, 36), rng.random() ** 2.5)
    skin = mix(skin, random_colour(rng), rng.random() if rng.random() < 0.08 else uniform(0, 0.1))
    ink = mix(random_colour(rng), BLACK, uniform(0.65, 1))
    line_art = rng.random() < 0.1
    return CharacterDesign(
        eyes=_random_eyes(rng, realism),
        hair=_random_hair(rng, realism),
        skin=skin,
        ink=mix(random_colour(rng), BLACK, uniform(0.2, 1)) if line_art else ink,
        chin=(0.82 + 0.7 * realism) * uniform(0.85, 1.14),
        jaw=(uniform(0.56, 0.85), uniform(0.62, 0.8)),
        chin_width=uniform(0.02, 0.14 + 0.25 * max(realism, rng.random() ** 3)),
        nose=_pick(rng, *(["hook", "nostrils"] * int(1 + 4 * realism)), "dot", "dot", "button")
        if rng.random() < 0.7 + realism
        else "none",
        mouth_height=uniform(0.52, 0.72 - 0.06 * realism),
        lips=mix(skin, (190, 50, 70), uniform(0.15, 0.9)) if rng.random() < realism / 2 else None,
        blush=uniform(0, 0.7) * (rng.random() < 0.5),
        marks=int(rng.integers(14)) * (rng.random() < 0.3),
        outfit=_pick(rng, "sailor", "hoodie", "jacket", "shirt"),
        cloth=random_colour(rng),
        trim=random_colour(rng),
        accent=random_colour(rng),
        build=(0.65 + realism * 0.75) * uniform(0.85, 1.15),
        neck=(0.2 + realism * 0.3) * uniform(0.8, 1.25),
        line=float(np.exp(uniform(np.log(0.008), np.log(0.055)))),
        softness=uniform(0.01, 0.12) * (rng.random() < 0.45),
        shading=uniform(0.4, 1.8) * (rng.random() < 0.85),
        paper=mix(WHITE, random_colour(rng), uniform(0, 0.1)) if line_art else None,
        turn=float(np.clip(rng.normal(0, 0.55), -1.25, 1.25)),
        seed=int(rng.integers(2**31)),
    )


def random_expression(rng: np.random.Generator, design: CharacterDesign) -> CharacterExpression:
    uniform = rng.uniform
    lid = _pick(rng, 1, 1, 1, 1, uniform(0.4, 1), uniform(0.4, 1), 0, 0)
    width = uniform(0.06, 0.25) + uniform(0, 0.5) * (design.chin - 0.8)
    expression = CharacterExpression(
        eyes_open=(lid, lid) if rng.random() < 0.93 else _pick(rng, (0, 1), (1, 0)),
        closed_sag=uniform(-0.2, 0.14),
        gaze=(float(np.clip(rng.normal(0, 0.45), -1, 1)), rng.normal(-0.1, 0.3)),
        frown=rng.normal(0, 0.07),
        mouth_width=width,
        smile=width * rng.normal(0.12, 0.22),
        smirk=width * rng.normal(0, 0.1),
        mid_line_weight=_pick(rng, 1, 0.4, uniform(-3, 0)),
        wave=width * uniform(0.2, 0.5) * (rng.random() < 0.08),
        teeth=_pick(rng, 0, uniform(0.15, 0.5), uniform(0.15, 0.5), 1),
        cavity=mix((240, 130, 130), (40, 8, 14), rng.random()),
    )
    if rng.random() < 0.5:
        return expression
    gap = uniform(0.03, design.chin * (1 - design.mouth_height) * 0.95)
    return replace(expression, mouth_open=gap, mouth_round=uniform(0, 0.8) ** 1.5, wave=0)


def _random_eyes(rng: np.random.Generator, realism: float) -> EyeDesign:
    uniform = rng.uniform
    kind = _pick(rng, *["lashed"] * 14, "ringed", "ringed", "ringed", "dot")
    width = (0.27 - 0.07 * realism) * uniform(0.8, 1.15)
    height = width * (0.95 - 0.65 * realism) * uniform(0.7, 1.25)
    if kind == "dot":
        width, height = uniform(0.05, 0.2), uniform(0.06, 0.27)
    iris = min(width * uniform(0.5, 0.78), height * uniform(0.85, 1.5))
    iris *= uniform(0.35, 0.8) if rng.random() < (0.5 if kind == "ringed" else 0.1) else 1
    colour, upper_fraction = random_colour(rng), uniform(0.42, 0.62)
    return EyeDesign(
        kind=kind,
        colour=colour,
        glow=mix(colour, WHITE, uniform(0, 0.6)),
        white=mix(WHITE, (215, 195, 190), rng.random() ** 2),
        centre_x=max(uniform(0.42, 0.56) - 0.04 * realism, width + 0.12),
        width=width,
        top=2 * height * upper_fraction,
        bottom=2 * height * (1 - upper_fraction),
        roundness=0.5 if kind == "dot" else uniform(0.32, 0.6) + 0.4 * realism * rng.random(),
        slant=rng.normal(0.015, 0.03) * (kind != "dot"),
        peak=uniform(-0.3, 0.3) * (kind != "dot"),
        iris=(iris, iris * uniform(1, 1.5 - 0.45 * realism)),
        pupil=uniform(0.15, 0.7),
        lash=uniform(0.015, 0.12 - 0.07 * realism),
        wing=uniform(0, 0.09) * (rng.random() < 0.7),
        spikes=int(rng.integers(4)),
        lower_line=_pick(rng, 0, 0.4, 0.7, 1, 1),
        crease=rng.random() < 0.6,
        sparkle=uniform(0.3, 1.4) * (rng.random() < 0.85),
        brow_height=uniform(0.09, 0.36 - 0.12 * realism),
        brow_weight=uniform(0.015, 0.05 + 0.11 * realism),
        brow_arch=uniform(-0.02, 0.16),
        glasses=mix(random_colour(rng), BLACK, rng.random()) if rng.random() < 0.15 else None,
    )


def _random_hair(rng: np.random.Generator, realism: float) -> HairDesign:
    uniform = rng.uniform
    natural = mix((244, 214, 140), (28, 18, 18), rng.random() ** 0.7)
    colour = _pick(rng, natural, random_colour(rng))
    chances = _EXTRAS | {"beard": 0.3 * realism**2}
    return HairDesign(
        colour=colour,
        tips=mix(colour, random_colour(rng), uniform(0, 0.4)),
        length=_pick(rng, -1, uniform(0.6, 1.6), uniform(1.6, 4.5)),
        sides=_pick(rng, uniform(-0.2, 0.5), uniform(0.3, 2.2)),
        fringe=uniform(-1.4, -0.5) if rng.random() < 0.2 + realism / 2 else uniform(-0.55, 0.05),
        locks=int(rng.integers(4, 10)),
        parting=uniform(-0.5, 0.5),
        sweep=rng.normal(0, 0.25),
        ragged=uniform(0.02, 0.28),
        volume=uniform(0.9, 1.25 - 0.2 * realism),
        flick=uniform(-0.3, 0.8),
        shine=rng.random() * (rng.random() < 0.6),
        extras=tuple(extra for extra, chance in chances.items() if rng.random() < chance),
    )


def random_colour(rng: np.random.Generator) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.random() * 0.85, rng.random() ** 0.5)
    return red * 255, green * 255, blue * 255


def _pick(rng: np.random.Generator, *choices: Any) -> Any:  # noqa: ANN401
    return choices[rng.integers(len(choices))]
