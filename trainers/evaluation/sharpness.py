"""CPBD, the cumulative probability of blur detection (Narvekar and Karam, 2011)."""

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels

_BLOCK = 64
_EDGE_SHARE = 0.002  # of a block's pixels, for it to count
_BETA = 3.6
_JUST_NOTICEABLE = 1 - np.exp(-1)


def cpbd(grey: Pixels) -> float:
    """The share of vertical edges that are too narrow to be seen as blurred."""
    widths = _edge_widths(grey)
    chances: list[np.ndarray] = [np.empty(0)]
    for top in range(0, grey.shape[0] - _BLOCK + 1, _BLOCK):
        for left in range(0, grey.shape[1] - _BLOCK + 1, _BLOCK):
            block = np.s_[top : top + _BLOCK, left : left + _BLOCK]
            found = widths[block][widths[block] > 0]
            if len(found) > _EDGE_SHARE * _BLOCK**2:
                noticeable = 5 if np.ptp(grey[block]) <= 50 else 3
                chances.append(1 - np.exp(-((found / noticeable) ** _BETA)))
    blurred = np.concatenate(chances)
    return float((blurred <= _JUST_NOTICEABLE).mean()) if len(blurred) else 0.0


def _edge_widths(grey: Pixels) -> Floats:
    """At each edge pixel, the distance between the extremes on either side of it along its row."""
    across, down = (cv2.Sobel(grey, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    power = across**2
    peak = (power >= np.roll(power, 1, axis=1)) & (power > np.roll(power, -1, axis=1))
    edges = peak & (power > 4 * power.mean()) & (abs(down) < 0.4 * abs(across))
    slopes = np.sign(np.diff(grey.astype(int), axis=1, append=grey[:, -1:]))
    slopes[:, -1] = 2  # A run ends with its row.
    runs = np.cumsum(np.diff(slopes.ravel(), prepend=2) != 0)
    lengths = np.bincount(runs)[runs].reshape(grey.shape)
    rising = np.sign(across)
    behind = np.where(np.roll(slopes, 1, axis=1) == rising, np.roll(lengths, 1, axis=1), 0)
    return np.where(edges, np.where(slopes == rising, lengths, behind), 0).astype(float)
