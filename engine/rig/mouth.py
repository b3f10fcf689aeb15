"""The layers behind the lips: the cavity, the jaw with its tongue and teeth, and the upper teeth."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...kernels.inputs import Shading
from ..arrays import Floats, Pixels
from ..face import layout
from ..face.layout import lower, upper
from . import teeth
from .face import Face
from .filling import fill, smoothstep
from .neutral import lip_opening
from .opening import TEXELS, Canvas, Opening, as_layer, brightness, mix
from .tracing import best_path

# Lengths are in eye distances.
_OVERBITE = 0.022  # how far the upper teeth reach below the line of the shut lips
_SHOWS_TEETH = 0.045  # the lip gap from which the picture's own teeth may be used


@dataclass(frozen=True)
class _Palette:
    """The mouth's colours, all taken from the face so that they share its light and its tint."""

    cavity: Floats
    shadow: Floats
    tongue: Floats
    gum: Floats
    enamel: Floats


def mouth_opening(picture: Pixels, face: Face, neutral: Floats) -> Opening:
    canvas = Canvas(face, layout.INNER_LIPS, 0.03, np.array([[-0.46, -0.2], [0.46, 0.5]]))
    own = canvas.pixels(picture)
    blur = float(np.clip(0.6 / face.unit, 0.003, 0.012))  # as soft as the picture
    palette = _palette(own, canvas, face)

    row = upper(layout.INNER_LIPS)
    seam = canvas.place(np.column_stack([neutral[row], face.points[row, 2]]))
    centre = seam[len(seam) // 2]
    x = canvas.x - centre[0]
    lean = np.polyfit(seam[:, 0], seam[:, 1], 1)[0] * 0.5
    bite = centre[1] + _OVERBITE + lean * x - 0.3 * x**2

    front = _row(teeth.UPPER, x, bite - canvas.y, blur, palette, palette.enamel)
    if found := _own_teeth(own, canvas, face, palette):
        front, edge, enamel = found
        palette = replace(palette, enamel=enamel)
        bite = bite + np.median((edge - bite)[abs(x) < 0.08])
    below = canvas.y - (bite - 0.012)
    jaw = _row(teeth.LOWER, x, below, blur, palette, palette.enamel * [0.84, 0.8, 0.76])
    layers = np.stack([_cavity(canvas, x, bite, palette), _tongue(x, below, palette), jaw, front])
    carried = np.array([[0, 0], [0.5, 0.8], [0.6, 1], [0, 0]])

    parted = float(smoothstep(0.005, 0.04, lip_opening(face.points)))
    softness = max(2.2 * blur, 0.012)
    rim = (0.012 + 1.2 * blur, 0.25 + 0.5 * parted)
    shading = Shading(softness, *rim, 0.04, 0.5, 0.55, 0.05, *palette.shadow.tolist())
    return Opening(layers, canvas.corner, layout.INNER_LIPS, layout.CHIN, carried, shading)


def _palette(own: Pixels, canvas: Canvas, face: Face) -> _Palette:
    middle = abs(canvas.x - canvas.centre[0]) < 0.16
    above = canvas.curve(face.points[upper(layout.OUTER_LIPS)])
    under = canvas.curve(face.points[lower(layout.OUTER_LIPS)])
    lip = np.median(own[canvas.between(canvas.bottom, under + 0.01) & middle], axis=0)
    around = own[canvas.between(above - 0.12, under + 0.15) & ~canvas.between(above, under)]
    grey = brightness(around)
    skin = around[grey >= np.percentile(grey, 60)].mean(axis=0)

    colourful = smoothstep(0.03, 0.15, np.ptp(skin) / max(skin.max(), 1))  # 0 in black and white
    flesh = 0.35 * lip + 0.65 * skin

    def tinted(level: float, hue: list[float]) -> Floats:
        base = flesh / max(float(brightness(flesh)), 1)
        return level * (base + (np.array(hue) - base) * 0.6 * colourful)

    level = float(brightness(flesh))
    # Dark skin has teeth as bright as any, but a dim picture has dim teeth.
    white = min(0.72 * float(brightness(skin)) + 0.2 * np.percentile(brightness(own), 99) + 30, 228)
    enamel = white * (0.3 * skin / max(float(brightness(skin)), 1) + 0.7)
    enamel *= 1 + colourful * np.array([0.01, 0.01, -0.03])
    return _Palette(
        cavity=tinted(0.13 * level + 4, [1.65, 0.72, 0.75]),
        shadow=tinted(0.24 * level + 4, [1.65, 0.72, 0.72]),
        tongue=tinted(0.5 * level + 12, [1.55, 0.75, 0.82]),
        gum=tinted(0.65 * level + 15, [1.45, 0.8, 0.85]),
        enamel=enamel,
    )


def _cavity(canvas: Canvas, x: Floats, bite: Floats, palette: _Palette) -> Pixels:
    throat = np.exp(-((x / 0.2) ** 2) - ((canvas.y - bite - 0.04) / 0.12) ** 2)
    return as_layer(mix(palette.cavity * 1.2, palette.cavity * 0.6, throat), 1.0)


def _tongue(x: Floats, below: Floats, palette: _Palette) -> Pixels:
    down = below + 0.075 - 1.3 * x**2
    groove = 1 - 0.15 * np.exp(-((x / 0.03) ** 2))
    light = smoothstep(-0.02, 0.1, down) * groove * smoothstep(0.3, 0.05, abs(x))
    return as_layer(mix(palette.cavity, palette.tongue, light), smoothstep(-0.01, 0.02, down))


def _row(
    arch: teeth.Arch, x: Floats, rise: Floats, blur: float, palette: _Palette, enamel: Floats
) -> Pixels:
    cover, light, gum = teeth.draw_teeth(arch, x, rise, blur)
    return as_layer(mix(palette.shadow, mix(enamel, palette.gum, gum), light), cover)


def _own_teeth(
    own: Pixels, canvas: Canvas, face: Face, palette: _Palette
) -> tuple[Pixels, Floats, Floats] | None:
    """The picture's upper teeth as a layer, their biting edge and their colour, if it shows them."""
    if lip_opening(face.points) < _SHOWS_TEETH:
        return None
    grey = brightness(own)
    middle = abs(canvas.x - canvas.centre[0]) < 0.1
    inside = canvas.between(canvas.top + 0.006, canvas.bottom - 0.006)
    front = inside & middle & (canvas.y < canvas.top + 0.08)
    enamel = own[front & (grey >= np.percentile(grey[front], 60))].mean(axis=0)
    if brightness(enamel) < 0.7 * brightness(palette.enamel):
        return None

    # The edge is where bright turns dark going down, or else the lower lip.
    shown = np.where(canvas.y < canvas.bottom - 0.004, grey, 0.75 * grey).astype(np.float32)
    drop = -np.gradient(cv2.GaussianBlur(shown, (0, 0), 0.006 * TEXELS), axis=0)
    allowed = canvas.between(
        np.minimum(canvas.top + 0.025, canvas.bottom - 0.01),
        np.minimum(canvas.top + 0.16, canvas.bottom + 0.002),
    )
    edge = canvas.y[best_path(np.where(allowed, drop, -20), bend=0.8), 0]
    edge = cv2.GaussianBlur(edge[None], (0, 0), 0.006 * TEXELS)[0]
    row = inside & (canvas.y < edge)
    if (row & middle).sum() < 0.03 * 0.2 * TEXELS**2:
        return None
    cover = smoothstep(0.005, -0.005, canvas.y - edge) * smoothstep(
        0.01, 0.04, canvas.bottom - canvas.top
    )
    return as_layer(fill(own, row).astype(np.float32), cover), edge, enamel
