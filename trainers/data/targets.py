"""From tracked keypoints to clean training targets.

The tracker's noise, and the head's turns leaking into the face, would show as wobbling skin. So
targets are made symmetric, kept to the skin that speech moves, and reduced to a few shapes.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...engine.arrays import Floats, Ints
from ...engine.drivers.shapes import BROWS, GAP, GAP_UNIT, SHAPES
from ...engine.face import layout

_WIDE = 0.155  # a usual speaker's 95th percentile of the gap; each take is scaled towards it
_CLOSED = 0.018
_DRIFT = 30  # frames: slower changes are mood and pose, not speech
_SLIDE = 1.4  # how far the lips slide with the nose, by regression
_BROW_UNIT = 0.015  # eye distances


def fit_basis(takes: list[Floats]) -> Floats:
    """Offset fields (SHAPES, KEYPOINTS, 2) from takes' keypoints. Weights deviate by about one."""
    gaps, offsets = zip(*map(_mouth, takes), strict=True)
    gap, offset = np.concatenate([gap - gap.mean() for gap in gaps]), np.concatenate(offsets)
    opening = gap @ offset / (gap @ gap + 1e-9)
    rest = offset - np.outer(gap, opening)
    variances, axes = np.linalg.eigh(rest.T @ rest / len(rest))
    shapes = (axes * np.sqrt(np.maximum(variances, 1e-10))).T[::-1][: SHAPES - 2]
    brows = np.zeros((layout.KEYPOINTS, 2))
    brows[np.concatenate(layout.BROWS), 1] = -_BROW_UNIT
    basis = np.vstack([opening * GAP_UNIT, shapes, brows.ravel()])
    return basis.reshape(SHAPES, layout.KEYPOINTS, 2).astype(np.float32)


def labels(keypoints: Floats, basis: Floats) -> Floats:
    """(frames, SHAPES + 1): shape weights with the brows at rest, then whether the lips meet."""
    gap, offsets = _mouth(keypoints)
    fields = basis.reshape(SHAPES, -1)
    rest = offsets - np.outer((gap - gap.mean()) / GAP_UNIT, fields[GAP])
    shapes = _without_drift(rest @ np.linalg.pinv(fields[GAP + 1 : BROWS]))
    columns = [gap / GAP_UNIT, np.clip(shapes, -4, 4), np.zeros_like(gap), gap < _CLOSED]
    return np.column_stack(columns).astype(np.float32)


def resting_face(keypoints: Floats) -> Floats:
    """A take's face (KEYPOINTS, 2) with its lips together."""
    gap = _gap(keypoints)
    return keypoints[gap <= np.percentile(gap, 8)].mean(axis=0)


def steady_pose(pose: Floats) -> Floats:
    """Poses (frames, 6) without the tracker's jitter."""
    return gaussian_filter1d(pose, 1.6, axis=0, mode="nearest")


def _gap(keypoints: Floats) -> Floats:
    return keypoints[:, layout.LOWER_LIP_MIDDLE, 1] - keypoints[:, layout.UPPER_LIP_MIDDLE, 1]


def _mouth(keypoints: Floats) -> tuple[Floats, Floats]:
    """The gap (frames,) and the offsets (frames, 2 * KEYPOINTS) from the take's mean face."""
    gap = _gap(keypoints).astype(np.float64)
    low, high = np.percentile(gap, [3, 95])
    # Some people's lips never meet for the tracker; in a short take they may just not have met.
    low = np.clip(low, 0, 0.03 if len(gap) > 250 else 0.008)
    gain = np.clip(_WIDE / max(high - low, 1e-3), 0.6, 1.6)
    offsets = keypoints - keypoints.mean(axis=0)
    # An error in the tracked pitch slides the whole lower face; the nose shows by how much.
    slide = offsets[:, _NOSTRILS].mean(axis=1, keepdims=True) * _SLIDE
    offsets = (offsets - slide) * _MOVED[:, None] * gain
    symmetric = (offsets + offsets[:, _MIRROR] * [-1, 1]) / 2
    return (gap - low) * gain, symmetric.reshape(len(gap), -1)


def _without_drift(values: Floats) -> Floats:
    return values - gaussian_filter1d(values, _DRIFT, axis=0)


def _mirror() -> Ints:
    """Each keypoint's twin across the face, for those that the mouth moves."""
    twin = np.arange(layout.KEYPOINTS)
    rows = [side(lips) for side in (layout.upper, layout.lower) for lips in _LIPS]
    for row in (*rows, layout.CONTOUR, layout.CHEEKS):
        twin[row] = row[::-1]
    return twin


def _moved() -> Floats:
    share = np.zeros(layout.KEYPOINTS)
    share[np.concatenate([*_LIPS, layout.CHEEKS])] = 1
    from_chin = np.abs(np.linspace(-1, 1, len(layout.CONTOUR)))
    share[layout.CONTOUR] = np.clip((0.8 - from_chin) / 0.45, 0, 1)
    return share


_LIPS = (layout.OUTER_LIPS, layout.INNER_LIPS)
_NOSTRILS = layout.NOSE[-3:]
_MIRROR, _MOVED = _mirror(), _moved()
