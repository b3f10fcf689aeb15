"""The built-in characters' designs. Running this module redraws them into `engine/characters`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...engine import characters
from ...engine.arrays import Floats, Pixels
from ...engine.avatar_file import write_portrait
from ...engine.rig.portrait import Portrait, PortraitLayer, flatten
from ..synthetic.design import CharacterDesign, CharacterExpression, EyeDesign, HairDesign
from ..synthetic.drawer import draw_character, draw_character_layers

SIDE = 1024
_TO_PIXELS = np.array([[212.0, 0, (SIDE - 1) / 2], [0, 212.0, 490]])
_TO_DOUBLED = _TO_PIXELS * 2 + [0, 0, 0.5]  # Supersampling hides seams between touching shapes.

BUILT_IN = {
    "mio": (
        CharacterDesign(
            EyeDesign(colour=(64, 132, 214), glow=(160, 240, 240)),
            HairDesign((172, 164, 232), (168, 214, 244), fringe=-0.34, sides=1.7,
                 extras=("cowlick", "strays", "clip")),
            accent=(238, 96, 124),
            seed=5,
        ),
        CharacterExpression(),
    ),
    "ren": (
        CharacterDesign(
            EyeDesign(
                colour=(206, 128, 40), glow=(255, 222, 120), width=0.255, top=0.145, bottom=0.15,
                roundness=0.52, slant=0.03, peak=-0.1, iris=(0.145, 0.18), lash=0.048, wing=0.04,
                spikes=0, brow_height=0.22, brow_weight=0.042, brow_arch=0.04,
            ),
            HairDesign(
                (58, 78, 108), (56, 116, 136), length=0.8, sides=0.45, fringe=-0.33, parting=-0.25,
                sweep=0.16, ragged=0.13, flick=0.25, shine=0.5, volume=0.96, extras=("spikes",),
            ),
            skin=(250, 220, 196), ink=(46, 34, 48), chin=1.1, jaw=(0.63, 0.69), chin_width=0.11,
            blush=0.12, outfit="hoodie", cloth=(236, 150, 72), accent=(252, 246, 236), build=1.08,
            neck=0.3, seed=7,
        ),
        CharacterExpression(mouth_width=0.17, smile=0.035),
    ),
    "nika": (
        CharacterDesign(
            EyeDesign(
                colour=(52, 160, 110), glow=(214, 246, 150), top=0.185, bottom=0.185, slant=0.035,
                iris=(0.172, 0.22), wing=0.085,
            ),
            HairDesign(
                (246, 232, 222), (250, 176, 180), length=1.35, sides=1.05, fringe=-0.35, locks=8,
                parting=0.0, ragged=0.07, flick=-0.1, extras=("ears",),
            ),
            skin=(222, 168, 134), ink=(62, 34, 40), blush=0.25, outfit="jacket",
            cloth=(70, 62, 96), trim=(50, 44, 74), accent=(70, 184, 150), seed=1,
        ),
        CharacterExpression(mouth_width=0.15, smile=0.05),
    ),
    "vera": (
        CharacterDesign(
            EyeDesign(
                colour=(128, 84, 52), glow=(200, 156, 104), centre_x=0.485, width=0.245, top=0.13,
                bottom=0.115, roundness=0.68, slant=0.022, iris=(0.13, 0.15), pupil=0.42,
                lash=0.04, wing=0.04, spikes=0, sparkle=0.75, brow_height=0.2, brow_weight=0.036,
            ),
            HairDesign(
                (92, 62, 52), (112, 76, 58), length=1.3, sides=1.1, fringe=-0.5, locks=5,
                parting=-0.15, sweep=0.27, ragged=0.05, flick=-0.1, shine=0.3, volume=0.96,
            ),
            skin=(242, 204, 176), ink=(52, 36, 40), chin=1.12, jaw=(0.65, 0.68), chin_width=0.12,
            nose="dot", mouth_height=0.64, blush=0.08, outfit="suit", cloth=(54, 68, 102),
            trim=(44, 56, 88), build=1.1, neck=0.29, seed=1,
        ),
        CharacterExpression(mouth_width=0.21, smile=0.05),
    ),
}  # fmt: skip

# These replace the built-in expressions of the same names, which cannot add tears or a vein. The
# adult keeps the built-in ones, which are more restrained.
_DRAWN_EXPRESSIONS = {
    "angry": {"frown": 0.11, "lid_tilt": 0.5, "smile": -0.04, "emblem": "vein"},
    "sad": {"frown": -0.1, "lid_tilt": -0.4, "smile": -0.045, "emblem": "tears"},
}
_WITH_DRAWN_EXPRESSIONS = ("mio", "ren", "nika")


def draw_built_in(name: str) -> tuple[Pixels, Floats]:
    """A character's flat image and landmarks."""
    pixels, points = draw_character(*BUILT_IN[name], (2 * SIDE, 2 * SIDE), _TO_DOUBLED)
    return np.asarray(Image.fromarray(pixels).reduce(2)), (points - 0.5) / 2


def draw_layered(name: str) -> Portrait:
    """A character as layers, with its drawn expressions."""
    design, neutral = BUILT_IN[name]
    named = {
        expression: _draw_portrait(design, replace(neutral, **changes))
        for expression, changes in _DRAWN_EXPRESSIONS.items()
        if name in _WITH_DRAWN_EXPRESSIONS
    }
    return replace(_draw_portrait(design, neutral), named_expressions=named)


def _draw_portrait(design: CharacterDesign, expression: CharacterExpression) -> Portrait:
    drawn, points = draw_character_layers(design, expression, (2 * SIDE, 2 * SIDE), _TO_DOUBLED)
    layers = tuple(
        PortraitLayer.cropped(layer, role, np.asarray(Image.fromarray(pixels).reduce(2)))
        for layer, role, pixels in drawn
    )
    image = flatten(layers, (SIDE, SIDE))
    return Portrait(image, image[..., 3].copy(), ((points - 0.5) / 2).round(2), layers=layers)


def _write(name: str, image_path: Path, landmarks_path: Path) -> None:
    pixels, points = draw_built_in(name)
    Image.fromarray(pixels).save(image_path, optimize=True)
    landmarks_path.write_text(
        json.dumps({"kind": "drawing", "points": points.round(2).tolist()}) + "\n"
    )


if __name__ == "__main__":
    for character in characters.NAMES:
        _write(character, *characters.paths(character))
        write_portrait(draw_layered(character), characters.avatar_path(character))
