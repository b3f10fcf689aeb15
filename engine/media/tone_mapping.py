"""Tone mapping from HDR video (HLG or PQ), which phones record by default, to SDR.

FFmpeg's scaler can do this too, but takes 2 s to start and then 30 ms an image.
"""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc

from ..arrays import Floats, Pixels

_WHITE = 203  # nits: BT.2408's reference white
_KNEE = 0.8  # the share of white above which highlights are compressed
_GAMMA = 2.4
# BT.2087's gamut conversion. It is applied after the gamma, which is near enough for skin.
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def tone_map(image: Pixels, transfer: int) -> Pixels:
    """SDR from RGB with this transfer function. Any but HLG and PQ leaves the image unchanged."""
    if transfer not in _EOTFS:
        return image
    return np.asarray(
        cv2.transform(cv2.LUT(image, _tone_curve(transfer)), _BT2020_TO_BT709), np.uint8
    )


@cache
def _tone_curve(transfer: int) -> Pixels:
    linear = _EOTFS[transfer](np.linspace(0, 1, 256)) / _WHITE
    compressed = _KNEE + (1 - _KNEE) * np.tanh((linear - _KNEE) / (1 - _KNEE))
    encoded = np.where(linear > _KNEE, compressed, linear) ** (1 / _GAMMA)
    return np.rint(255 * encoded).astype(np.uint8)


def _hlg_nits(signal: Floats) -> Floats:
    """BT.2100, on a display of 1000 nits."""
    log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal > 0.5, log_segment, signal**2 / 3) ** 1.2


def _pq_nits(signal: Floats) -> Floats:
    """SMPTE ST 2084."""
    root = signal ** (32 / 2523)
    return 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (
        8192 / 1305
    )


_EOTFS = {int(ColorTrc.ARIB_STD_B67): _hlg_nits, int(ColorTrc.SMPTE2084): _pq_nits}
