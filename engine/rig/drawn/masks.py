"""Binary morphology on a texture plane. Lengths are in eye distances."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ..opening import TEXEL_DENSITY

Mask = NDArray[np.bool_]  # (height, width)
_MAX_KERNEL_RADIUS = 0.025  # Past this, a distance transform is faster than a kernel.


def dilate(mask: Mask, radius: float) -> Mask:
    if radius > _MAX_KERNEL_RADIUS:
        return distance_to(mask) <= radius
    return cv2.dilate(mask.view(np.uint8), disc(radius)) > 0


def erode(mask: Mask, radius: float) -> Mask:
    return ~dilate(~mask, radius)


def thick_parts(mask: Mask, radius: float) -> Mask:
    """Morphological opening: the parts of `mask` in which a disc of this radius fits."""
    return dilate(erode(mask, radius), radius)


def connected_to(mask: Mask, seeds: Mask) -> Mask:
    """The connected components of `mask` that overlap `seeds`."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    kept = np.bincount(labels[seeds & mask], minlength=count) > 0
    return np.take(kept, np.asarray(labels, np.int32)) & mask


def large_parts(mask: Mask, area: float) -> Mask:
    """The connected components of `mask` that have at least this area."""
    labels = np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)
    return np.take(np.bincount(labels.ravel()) >= area * TEXEL_DENSITY**2, labels) & mask


def grow_within(mask: Mask, bounds: Mask, length: float) -> Mask:
    """Geodesic dilation: `mask`, extended by up to `length` along paths inside `bounds`."""
    step = 2 / TEXEL_DENSITY
    for _ in range(round(length / step)):
        mask = mask | dilate(mask, step) & bounds
    return mask


def straight_runs(mask: Mask, ends: Mask, lengths: tuple[float, ...]) -> Mask:
    """The texels from which a segment of one of these `lengths` runs inside `mask` to `ends`."""
    margin = round(max(lengths) * TEXEL_DENSITY) + 1
    padded, runs = np.pad(mask, margin), np.pad(ends & mask, margin)
    # Each row of `offsets` holds one segment's samples, as offsets into the flattened arrays.
    steps = np.multiply.outer(lengths, np.linspace(0, TEXEL_DENSITY, 17)[1:])
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)[:, None, None]
    offsets = np.rint(steps * np.sin(angles)) * padded.shape[1] + np.rint(steps * np.cos(angles))
    offsets = offsets.astype(np.int32).reshape(-1, steps.shape[1])
    starts = np.flatnonzero(padded & ~runs).astype(np.int32)
    start, segment = np.nonzero(runs.take(starts[:, None] + offsets[:, -1]))
    is_inside = padded.take(starts[start, None] + offsets[segment]).all(axis=1)
    runs.flat[starts[start[is_inside]]] = True
    return runs[margin:-margin, margin:-margin].copy()


def distance_to(mask: Mask) -> Floats:
    outside = (~mask).view(np.uint8)
    return np.asarray(cv2.distanceTransform(outside, cv2.DIST_L2, 5), np.float32) / TEXEL_DENSITY


def blur(values: np.ndarray, sigma: float) -> Floats:
    """A Gaussian blur of a mask or an image."""
    blurred = cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma * TEXEL_DENSITY)
    return np.asarray(blurred, np.float32)


def disc(radius: float) -> np.ndarray:
    side = 2 * round(radius * TEXEL_DENSITY) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
