"""The built-in characters' designs. Running this module redraws them into `engine/characters`."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from ...engine import characters
from ...engine.arrays import Floats, Pixels
from ..synthetic.design import CharacterDesign, CharacterExpression, EyeDesign, HairDesign
from ..synthetic.drawer import draw_character

SIDE = 1024
_TO_PIXELS = np.array([[212.0, 0, (SIDE - 1) / 2], [0, 212.0, 490]])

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
}  # fmt: skip


def draw_built_in(name: str) -> tuple[Pixels, Floats]:
    """A character's image and landmarks. 2x supersampling hides seams between touching shapes."""
    doubled = _TO_PIXELS * 2 + [0, 0, 0.5]
    pixels, points = draw_character(*BUILT_IN[name], (2 * SIDE, 2 * SIDE), doubled)
    return np.asarray(Image.fromarray(pixels).reduce(2)), (points - 0.5) / 2


def _write(name: str, image_path: Path, landmarks_path: Path) -> None:
    pixels, points = draw_built_in(name)
    Image.fromarray(pixels).save(image_path, optimize=True)
    landmarks_path.write_text(
        json.dumps({"kind": "drawing", "points": points.round(2).tolist()}) + "\n"
    )


if __name__ == "__main__":
    for character in characters.NAMES:
        _write(character, *characters.paths(character))
