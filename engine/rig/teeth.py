"""A procedural row of teeth, with the proportions of real teeth."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, smoothstep


@dataclass(frozen=True)
class Arch:
    """Half a dental arch seen from the front, from the midline outwards, in eye distances."""

    widths: tuple[float, ...]
    shortfalls: tuple[float, ...]  # how far each tooth stops short of the bite
    roundings: tuple[float, ...]  # how far each tooth's corners are rounded off
    lights: tuple[float, ...]  # Teeth further back get less light.
    height: float


UPPER = Arch(
    widths=(0.088, 0.062, 0.052, 0.04, 0.034, 0.04, 0.2),
    shortfalls=(0.0, 0.007, 0.002, 0.008, 0.012, 0.016, 0.02),
    roundings=(0.007, 0.011, 0.018, 0.016, 0.014, 0.01, 0.01),
    lights=(1.0, 0.93, 0.83, 0.66, 0.5, 0.34, 0.15),
    height=0.105,
)
LOWER = Arch(
    widths=(0.052, 0.055, 0.055, 0.048, 0.042, 0.045, 0.2),
    shortfalls=(0.001, 0.003, -0.002, 0.002, 0.002, 0.0, 0.0),
    roundings=(0.005, 0.006, 0.014, 0.014, 0.012, 0.01, 0.01),
    lights=(1.0, 0.95, 0.84, 0.64, 0.46, 0.3, 0.12),
    height=0.09,
)


def draw_teeth(arch: Arch, x: Floats, rise: Floats, blur: float) -> tuple[Floats, Floats, Floats]:
    """The row's alpha, shading and gum fraction, each (height, width).

    `x` (width,) runs from the midline, and `rise` from the biting edge towards the gum.
    """
    bounds = np.concatenate([[0], np.cumsum(arch.widths)])
    tooth = np.minimum(np.searchsorted(bounds, abs(x), side="right"), len(arch.widths)) - 1
    width = np.take(arch.widths, tooth)
    to_gap = np.minimum(abs(x) - bounds[tooth], bounds[tooth + 1] - abs(x)).clip(0)
    off_centre = 1 - 2 * to_gap / width
    # No two teeth are alike, and a mirrored row looks false.
    jitter = np.sin(tooth * 2.4 + np.sign(x) * 1.3)
    tip = np.take(arch.shortfalls, tooth) + np.take(arch.roundings, tooth) * off_centre**4
    up = rise - tip - 0.0015 * jitter
    alpha = smoothstep(-blur, blur, up)

    light = np.interp(abs(x), (bounds[:-1] + bounds[1:]) / 2, arch.lights) * (1 + 0.025 * jitter)
    light = light * (1 - 0.07 * off_centre**2)
    light = light * (
        1 - 0.2 * np.exp(-((to_gap / (0.002 + blur * 0.6)) ** 2)) * 0.006 / (0.003 + blur * 0.6)
    )
    light = light * (0.88 + 0.12 * smoothstep(0, 0.025, up))  # The biting edge is translucent.
    gum = smoothstep(-0.008, 0.008, rise - arch.height * (1 - 0.3 * off_centre**2))
    return alpha, light, gum
