"""Random characters and expressions, from chibi to realistic, for training."""

import colorsys
from dataclasses import replace
from typing import Any

import numpy as np

from .design import Design, Expression, Eyes, Hair
from .pen import BLACK, WHITE, Colour, mix

_EXTRAS = {
    "cowlick": 0.15, "tails": 0.12, "buns": 0.08, "ears": 0.1, "clip": 0.15, "hat": 0.13,
    "strays": 0.3, "spikes": 0.3, "curls": 0.1,
}  # fmt: skip


def random_design(rng: np.random.Generator) -> Design:
    between = rng.uniform
    realism = rng.beta(0.9, 1)  # 0 is chibi, 1 has a person's proportions
    skin = mix((255, 240, 228), (92, 54, 36), rng.random() ** 2.5)
    skin = mix(skin, _colour(rng), rng.random() if rng.random() < 0.08 else between(0, 0.1))
    ink = mix(_colour(rng), BLACK, between(0.65, 1))
    line_art = rng.random() < 0.1
    return Design(
        eyes=_eyes(rng, realism),
        hair=_hair(rng, realism),
        skin=skin,
        ink=mix(_colour(rng), BLACK, between(0.2, 1)) if line_art else ink,
        chin=(0.82 + 0.7 * realism) * between(0.85, 1.14),
        jaw=(between(0.56, 0.85), between(0.62, 0.8)),
        chin_width=between(0.02, 0.14 + 0.25 * max(realism, rng.random() ** 3)),
        nose=_pick(rng, *(["hook", "nostrils"] * int(1 + 4 * realism)), "dot", "dot", "button")
        if rng.random() < 0.7 + realism
        else "none",
        mouth_height=between(0.52, 0.72 - 0.06 * realism),
        lips=mix(skin, (190, 50, 70), between(0.15, 0.9)) if rng.random() < realism / 2 else None,
        blush=between(0, 0.7) * (rng.random() < 0.5),
        marks=int(rng.integers(14)) * (rng.random() < 0.3),
        outfit=_pick(rng, "sailor", "hoodie", "jacket", "shirt"),
        cloth=_colour(rng),
        trim=_colour(rng),
        accent=_colour(rng),
        build=(0.65 + realism * 0.75) * between(0.85, 1.15),
        neck=(0.2 + realism * 0.3) * between(0.8, 1.25),
        line=float(np.exp(between(np.log(0.008), np.log(0.055)))),
        softness=between(0.01, 0.12) * (rng.random() < 0.45),
        shading=between(0.4, 1.8) * (rng.random() < 0.85),
        paper=mix(WHITE, _colour(rng), between(0, 0.1)) if line_art else None,
        turn=float(np.clip(rng.normal(0, 0.55), -1.25, 1.25)),
        seed=int(rng.integers(2**31)),
    )


def random_expression(rng: np.random.Generator, design: Design) -> Expression:
    between = rng.uniform
    lid = _pick(rng, 1, 1, 1, 1, between(0.4, 1), between(0.4, 1), 0, 0)
    width = between(0.06, 0.25) + between(0, 0.5) * (design.chin - 0.8)
    face = Expression(
        eyes_open=(lid, lid) if rng.random() < 0.93 else _pick(rng, (0, 1), (1, 0)),
        shut_curve=between(-0.2, 0.14),
        gaze=(float(np.clip(rng.normal(0, 0.45), -1, 1)), rng.normal(-0.1, 0.3)),
        frown=rng.normal(0, 0.07),
        mouth_width=width,
        smile=width * rng.normal(0.12, 0.22),
        smirk=width * rng.normal(0, 0.1),
        firmness=_pick(rng, 1, 0.4, between(-3, 0)),
        wave=width * between(0.2, 0.5) * (rng.random() < 0.08),
        teeth=_pick(rng, 0, between(0.15, 0.5), between(0.15, 0.5), 1),
        cavity=mix((240, 130, 130), (40, 8, 14), rng.random()),
    )
    if rng.random() < 0.5:
        return face
    gap = between(0.03, design.chin * (1 - design.mouth_height) * 0.95)
    return replace(face, mouth_open=gap, mouth_round=between(0, 0.8) ** 1.5, wave=0)


def _eyes(rng: np.random.Generator, realism: float) -> Eyes:
    between = rng.uniform
    kind = _pick(rng, *["lashed"] * 14, "ringed", "ringed", "ringed", "dot")
    width = (0.27 - 0.07 * realism) * between(0.8, 1.15)
    height = width * (0.95 - 0.65 * realism) * between(0.7, 1.25)
    if kind == "dot":
        width, height = between(0.05, 0.2), between(0.06, 0.27)
    iris = min(width * between(0.5, 0.78), height * between(0.85, 1.5))
    iris *= between(0.35, 0.8) if rng.random() < (0.5 if kind == "ringed" else 0.1) else 1
    colour, share = _colour(rng), between(0.42, 0.62)
    return Eyes(
        kind=kind,
        colour=colour,
        glow=mix(colour, WHITE, between(0, 0.6)),
        white=mix(WHITE, (215, 195, 190), rng.random() ** 2),
        apart=max(between(0.42, 0.56) - 0.04 * realism, width + 0.12),
        width=width,
        top=2 * height * share,
        bottom=2 * height * (1 - share),
        roundness=0.5 if kind == "dot" else between(0.32, 0.6) + 0.4 * realism * rng.random(),
        slant=rng.normal(0.015, 0.03) * (kind != "dot"),
        peak=between(-0.3, 0.3) * (kind != "dot"),
        iris=(iris, iris * between(1, 1.5 - 0.45 * realism)),
        pupil=between(0.15, 0.7),
        lash=between(0.015, 0.12 - 0.07 * realism),
        wing=between(0, 0.09) * (rng.random() < 0.7),
        spikes=int(rng.integers(4)),
        lower_line=_pick(rng, 0, 0.4, 0.7, 1, 1),
        crease=rng.random() < 0.6,
        sparkle=between(0.3, 1.4) * (rng.random() < 0.85),
        brow_height=between(0.09, 0.36 - 0.12 * realism),
        brow_weight=between(0.015, 0.05 + 0.11 * realism),
        brow_arch=between(-0.02, 0.16),
        glasses=mix(_colour(rng), BLACK, rng.random()) if rng.random() < 0.15 else None,
    )


def _hair(rng: np.random.Generator, realism: float) -> Hair:
    between = rng.uniform
    natural = mix((244, 214, 140), (28, 18, 18), rng.random() ** 0.7)
    colour = _pick(rng, natural, _colour(rng))
    chances = _EXTRAS | {"beard": 0.3 * realism**2}
    return Hair(
        colour=colour,
        tips=mix(colour, _colour(rng), between(0, 0.4)),
        length=_pick(rng, -1, between(0.6, 1.6), between(1.6, 4.5)),
        sides=_pick(rng, between(-0.2, 0.5), between(0.3, 2.2)),
        fringe=between(-1.4, -0.5) if rng.random() < 0.2 + realism / 2 else between(-0.55, 0.05),
        locks=int(rng.integers(4, 10)),
        parting=between(-0.5, 0.5),
        sweep=rng.normal(0, 0.25),
        ragged=between(0.02, 0.28),
        volume=between(0.9, 1.25 - 0.2 * realism),
        flick=between(-0.3, 0.8),
        shine=rng.random() * (rng.random() < 0.6),
        extras=tuple(extra for extra, chance in chances.items() if rng.random() < chance),
    )


def _colour(rng: np.random.Generator) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.random() * 0.85, rng.random() ** 0.5)
    return red * 255, green * 255, blue * 255


def _pick(rng: np.random.Generator, *choices: Any) -> Any:  # noqa: ANN401
    return choices[rng.integers(len(choices))]
