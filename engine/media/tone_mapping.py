"""HDR video, which phones record by default, in the tones of ordinary video.

FFmpeg's scaler can do this too, but takes 2 s to begin and then 30 ms a picture.
"""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc

from ..arrays import Floats, Pixels

_WHITE = 203  # nits: BT.2408's reference white
_KNEE = 0.8  # the share of white above which highlights are pressed together
_GAMMA = 2.4
# BT.2087's primaries from BT.2020 to BT.709. After the gamma it is near enough for skin.
_NARROWING = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def tone_map(picture: Pixels, transfer: int) -> Pixels:
    """An RGB picture with this transfer function. Any but HLG and PQ leaves it as it is."""
    if transfer not in _NITS:
        return picture
    return np.asarray(cv2.transform(cv2.LUT(picture, _curve(transfer)), _NARROWING), np.uint8)


@cache
def _curve(transfer: int) -> Pixels:
    light = _NITS[transfer](np.linspace(0, 1, 256)) / _WHITE
    pressed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.rint(255 * np.where(light > _KNEE, pressed, light) ** (1 / _GAMMA)).astype(np.uint8)


def _hlg_nits(signal: Floats) -> Floats:
    """BT.2100, on a display of 1000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal > 0.5, bright, signal**2 / 3) ** 1.2


def _pq_nits(signal: Floats) -> Floats:
    """SMPTE ST 2084."""
    root = signal ** (32 / 2523)
    return 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (
        8192 / 1305
    )


_NITS = {int(ColorTrc.ARIB_STD_B67): _hlg_nits, int(ColorTrc.SMPTE2084): _pq_nits}
