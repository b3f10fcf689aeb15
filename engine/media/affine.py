"""Affine transforms (2, 3) of the image plane, and resampling through them."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Pixels


def transform(affine: Floats, points: Floats) -> Floats:
    """Points (..., 2) under an affine transform (2, 3)."""
    return points @ affine[:, :2].T + affine[:, 2]


def transform_with_depth(similarity: Floats, points: Floats) -> Floats:
    """Points (n, 2 or 3) under a similarity transform (2, 3). Depths take its scale."""
    depths = points[:, 2:] * np.hypot(*similarity[0, :2])
    return np.hstack([transform(similarity, points[:, :2]), depths])


def inverse(affine: Floats) -> Floats:
    return np.asarray(cv2.invertAffineTransform(affine.astype(float)), float)


def compose(second: Floats, first: Floats) -> Floats:
    """The transform that applies `first` (2, n), then `second` (2, 3)."""
    product = second[:, :2] @ first
    product[:, -1] += second[:, 2]
    return product


def crop_transform(corner: ArrayLike, scale: float) -> Floats:
    """The transform into a crop that has its top left at `corner` and is enlarged by `scale`.

    `corner` is measured from the image's own corner, half a pixel from the first pixel's centre.
    """
    shift = (np.full(2, 0.5) - np.asarray(corner)) * scale - 0.5
    return np.column_stack([np.eye(2) * scale, shift])


def rotate_quarters(image: Pixels, turns: int) -> Pixels:
    """`image` after this many anticlockwise quarter turns."""
    return np.ascontiguousarray(np.rot90(image, turns))


def rotation_transform(image: Pixels, turns: int) -> Floats:
    """The transform from `image`'s pixels to those of `rotate_quarters(image, turns)`."""
    bottom, right = np.subtract(image.shape[:2], 1)
    transforms = [
        [[1, 0, 0], [0, 1, 0]],
        [[0, 1, 0], [-1, 0, right]],
        [[-1, 0, right], [0, -1, bottom]],
        [[0, -1, bottom], [1, 0, 0]],
    ]
    return np.array(transforms[turns % 4], float)


def resample(
    image: Pixels, affine: Floats, width: int, height: int, border: int = cv2.BORDER_REPLICATE
) -> Pixels:
    """`image` warped by `affine`: bicubic, after an area filter against aliasing if it shrinks."""
    scale = np.sqrt(abs(np.linalg.det(affine[:, :2])))
    if scale < 0.99:
        # Only the region that the output samples is downscaled, with a margin for the kernel.
        corners = np.array([[x, y] for x in (-3, width + 2) for y in (-3, height + 2)])
        needed = transform(inverse(affine), corners)
        left, top = np.clip(needed.min(axis=0), 0, np.array(image.shape[1::-1]) - 1).astype(int)
        right, bottom = np.maximum(needed.max(axis=0), [left, top]).astype(int) + 1
        image = image[top:bottom, left:right]
        rows, columns = image.shape[:2]
        size = max(round(columns * scale), 1), max(round(rows * scale), 1)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.uint8, copy=False)
        sx, sy = columns / size[0], rows / size[1]
        from_resized = np.array([[sx, 0, left + (sx - 1) / 2], [0, sy, top + (sy - 1) / 2]])
        affine = compose(affine, from_resized)
    warped = cv2.warpAffine(
        image, affine, (width, height), flags=cv2.INTER_CUBIC, borderMode=border
    )
    return warped.astype(np.uint8, copy=False)


def letterbox(image: Pixels, width: int, height: int) -> Pixels:
    """`image` scaled to fit this size and centred, between black or transparent bars."""
    rows, columns, channels = image.shape
    if (columns, rows) == (width, height):
        return image
    scale = min(width / columns, height / rows)
    columns, rows = max(round(columns * scale), 1), max(round(rows * scale), 1)
    left, top = (width - columns) // 2, (height - rows) // 2
    boxed = np.zeros((height, width, channels), np.uint8)
    boxed[top : top + rows, left : left + columns] = cv2.resize(
        image, (columns, rows), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    return boxed
