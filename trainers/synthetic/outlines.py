"""The outlines of eyes and mouths, and where landmarks lie on them."""

import numpy as np

from ...engine.arrays import Floats

ARCH_X = -np.cos(np.linspace(0, np.pi, 41))  # x from -1 to 1, densest at the corners

# Fractions of the width, near those at which mediapipe's points lie on a photo.
_UPPER_LID = (0, 0.22, 0.5, 0.78, 1)
_LOWER_LID = (0.92, 0.72, 0.5, 0.28, 0.08)
_UPPER_LIP = (0, 0.15, 0.38, 0.62, 0.85, 1)
_LOWER_LIP = (0.85, 0.62, 0.38, 0.15)


def arch(roundness: float, peak: float = 0) -> Floats:
    """Heights over `ARCH_X`, 0 at the corners and 1 at the crest, which `peak` moves right."""
    skewed = ARCH_X - peak * (1 - ARCH_X**2)
    return np.maximum(1 - skewed**2, 0) ** roundness


def eye_loop(upper: Floats, lower: Floats) -> Floats:
    """The ten landmarks, from two lids that run from left to right."""
    return np.vstack(
        [_sample_at_fractions(upper, _UPPER_LID), _sample_at_fractions(lower, _LOWER_LID)]
    )


def mouth_loop(upper: Floats, lower: Floats) -> Floats:
    return np.vstack(
        [_sample_at_fractions(upper, _UPPER_LIP), _sample_at_fractions(lower, _LOWER_LIP)]
    )


def resample_curve(curve: Floats, count: int) -> Floats:
    """`count` points at equal arc lengths along a curve, including both ends."""
    arc_length = np.concatenate([[0], np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()])
    steps = np.linspace(0, arc_length[-1], count)
    return np.column_stack([np.interp(steps, arc_length, axis) for axis in curve.T])


def _sample_at_fractions(side: Floats, fractions: tuple[float, ...]) -> Floats:
    x = side[0, 0] + np.array(fractions) * (side[-1, 0] - side[0, 0])
    return np.column_stack([x, np.interp(x, side[:, 0], side[:, 1])])
