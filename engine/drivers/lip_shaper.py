"""Viseme exaggeration: rounded and spread vowels, pressed closures and full lips.

The tracker reports pursed lips as hardly rounder than spread ones, and a drawing needs exaggerated
shapes. The gap in the middle of a photo's lips stays as the driver gave it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..face.layout import lip_gap, lower, upper
from ..motion import Motion, lip_rounding
from .nonverbal import HairSpring

if TYPE_CHECKING:
    from ..avatar import Avatar

_TOP, _BOTTOM = upper(layout.INNER_LIPS), lower(layout.INNER_LIPS)
_OUTER_TOP, _OUTER_BOTTOM = upper(layout.OUTER_LIPS), lower(layout.OUTER_LIPS)
_SPEECH_KEYPOINTS = np.concatenate([layout.LIPS, layout.CONTOUR, layout.NOSE, layout.CHEEKS])
_MIDDLE = len(_TOP) // 2
_ANGLES = np.linspace(0, np.pi, len(_TOP), dtype=np.float32)
_ARCH, _ACROSS = np.sin(_ANGLES).clip(0), -np.cos(_ANGLES)
_PURSED_PROFILE = np.interp(
    abs(np.arange(len(_TOP)) - _MIDDLE), [0, 1, 2, 3, 4], [1, 1, 0.8, 0.3, 0]
)
_OUTWARDS = np.concatenate([-np.ones_like(_ARCH), np.ones_like(_ARCH[1:-1])])
_LOOP_ARCH = np.concatenate([_ARCH, _ARCH[1:-1]])
_CUT_LOSS = 0.018  # eye distances of each lip that are lost in cutting parted lips from their teeth


class LipShaper:
    """Reshapes one avatar's lips in each frame. A drawing also gets its hair's motion here."""

    def __init__(self, avatar: "Avatar") -> None:
        self._neutral, self._is_drawing = avatar.neutral.keypoints, avatar.kind == "drawing"
        self._fullness = _fullness(self._neutral, avatar.source.keypoints)
        self._hair, self._recently_open, self._speaking = HairSpring(), 0.0, 0.0

    def amplify(self, motion: Motion, scale: float) -> Motion:
        """`motion` with its lips, cheeks and jaw this many times as far from rest."""
        if scale == 1:
            return motion
        keypoints, jacobians = motion.keypoints.copy(), motion.jacobians.copy()
        keypoints[_SPEECH_KEYPOINTS] += (scale - 1) * (keypoints - self._neutral)[_SPEECH_KEYPOINTS]
        jacobians[_SPEECH_KEYPOINTS] += (scale - 1) * (jacobians[_SPEECH_KEYPOINTS] - np.eye(2))
        return replace(motion, keypoints=keypoints, jacobians=jacobians)

    def step(self, motion: Motion) -> Motion:
        keypoints = motion.keypoints.copy()
        pursed = lip_rounding(keypoints, self._neutral)
        if self._is_drawing:
            shape_drawn_vowel(keypoints, pursed)
            return self._hair.step(replace(motion, keypoints=keypoints))
        gap = lip_gap(keypoints)
        # Lips stay full between syllables, or they would flicker, and settle in half a second.
        self._speaking = max(min(gap / 0.04, 1), self._speaking - 0.08, 0)
        keypoints[layout.OUTER_LIPS, 1] += self._speaking * self._fullness
        # Lips that have just been apart press together; at rest they only touch.
        self._recently_open = max(min(gap / 0.06, 1), self._recently_open - 0.25)
        if pressed := self._recently_open * max(1 - gap / 0.04, 0):
            inner, outer = keypoints[layout.INNER_LIPS, 1], keypoints[layout.OUTER_LIPS, 1]
            keypoints[layout.OUTER_LIPS, 1] += 0.35 * pressed * (inner - outer)
        if pursed > 0:
            _purse(keypoints, pursed)
        return replace(motion, keypoints=keypoints)


def _fullness(neutral: Floats, source: Floats) -> Floats:
    """How far the outer lips move out in speech, to be as full as the source's open lips."""
    resting, in_source = (
        _OUTWARDS * (face[layout.OUTER_LIPS, 1] - face[layout.INNER_LIPS, 1])
        for face in (neutral, source)
    )
    cut = _CUT_LOSS * min(lip_gap(source) / 0.03, 1)
    return _OUTWARDS * (np.maximum(in_source - resting, 0) + cut * _LOOP_ARCH)


def _purse(keypoints: Floats, amount: float) -> None:
    """Pursed lips stay together at the sides, grow fuller, and lose their smile."""
    apart = keypoints[_BOTTOM, 1] - keypoints[_TOP, 1]
    closing = amount * apart * (1 - _PURSED_PROFILE) * (1 - 0.6 * min(apart[_MIDDLE] / 0.15, 1))
    seam = keypoints[_TOP, 1] + apart / 2
    smile = max(seam[_MIDDLE] - apart[_MIDDLE] / 4 - (seam[0] + seam[-1]) / 2, 0)
    sinking = 0.5 * amount * smile * _ACROSS**2
    keypoints[_TOP, 1] += 0.4 * closing + sinking
    keypoints[_BOTTOM[1:-1], 1] += (sinking - 0.6 * closing)[1:-1]
    keypoints[_OUTER_TOP, 1] += sinking - 0.012 * amount * _ARCH**2
    keypoints[_OUTER_BOTTOM[1:-1], 1] += (sinking - 0.3 * closing)[1:-1]
    centre = keypoints[layout.UPPER_LIP_MIDDLE, 0]
    keypoints[layout.LIPS, 0] -= 0.1 * amount * (keypoints[layout.LIPS, 0] - centre)


def shape_drawn_vowel(keypoints: Floats, pursed: float) -> None:
    """U and O become ovals, I a wide slit, and A and E keep the drawing's own curve."""
    top, bottom = keypoints[_TOP], keypoints[_BOTTOM]
    gap = float(bottom[_MIDDLE, 1] - top[_MIDDLE, 1])
    opened = min(gap / (0.03 - 0.02 * max(pursed, 0)), 1)  # The tracker sees "oo" as nearly shut.
    round_, spread = max(pursed, 0) * opened, max(-pursed, 0) * opened
    centre, half = (top[0] + top[-1]) / 2, (top[-1] - top[0]) / 2
    height = gap * (1.1 + 0.25 * round_ - 0.45 * spread) + 0.025 * round_
    # A mouth that was drawn as a dot has to grow to be seen.
    half_width = max(half[0] * (1 + 0.15 * spread), opened * (0.04 + 0.35 * height))
    half_width += round_ * (min(half_width, max(0.02 + 0.36 * height, 0.45 * half[0])) - half_width)
    line = centre + _ACROSS[:, None] * half * (half_width / max(half[0], 1e-3))
    curve = (0.7 * top + 0.3 * bottom)[:, 1] - np.linspace(top[0, 1], top[-1, 1], len(top))
    line[:, 1] += curve * (1 - round_) * (1 - 0.5 * opened) + round_ * 0.35 * height
    above = 0.25 + 0.25 * round_
    for row, own_row, share in ((_TOP, top, -above), (_BOTTOM, bottom, 1 - above)):
        drawn = line + np.outer(share * height * _ARCH, [0, 1])
        keypoints[row] = own_row + opened * (drawn - own_row)
