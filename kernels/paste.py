"""Pastes the face crop that the FOMM generator outputs back into a full frame.

This numpy version is the reference for `cpu/paste.py` and `cuda/paste.cu`.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from .inputs import Float32, Rgba

_MAX_TAPS = 8


class PasteAssets(NamedTuple):
    """The images that fill a frame outside the crop."""

    person: Rgba  # (height + 2 pad, width + 2 pad, 4)
    background: Rgba  # (height, width, 4); unused for an RGBA frame
    head_weight: np.ndarray  # (height, width), uint8: each pixel's weight for the head's motion
    channels: int  # of the frame
    covers_background: bool  # If false, the crop is masked by the person's alpha.
    feather: float  # the width of the crop's faded border, in its pixels; 0 if it fills the frame

    @property
    def pad(self) -> int:
        return (len(self.person) - len(self.head_weight)) // 2


def paste(assets: PasteAssets, crop: Float32, to_crop: Float32, to_rest: Float32) -> np.ndarray:
    """The frame, in uint8. `crop` is RGB from 0 to 1.

    The affine maps (2, 3) take a pixel of the frame into the crop, and to its position with the
    head at rest.
    """
    y, x = np.indices(assets.head_weight.shape, np.float32)
    head_weight = assets.head_weight * np.float32(1 / 255)
    rest_x, rest_y, crop_x, crop_y = (a * x + b * y + c for a, b, c in (*to_rest, *to_crop))
    from_x = x + head_weight * (rest_x - x) + assets.pad
    from_y = y + head_weight * (rest_y - y) + assets.pad
    person = _bilinear(assets.person.astype(np.float32), from_x, from_y)
    count = tap_count(to_crop)
    steps = (np.arange(count, dtype=np.float32) + 0.5) / count - 0.5
    offsets = [to_crop[:, :2] @ np.array([right, down]) for down in steps for right in steps]
    samples = [_bilinear(crop, crop_x + right, crop_y + down) for right, down in offsets]
    generated = 255 * np.mean(samples, axis=0)

    last = len(crop) - 1
    edge_distance = np.minimum(np.minimum(crop_x, crop_y), last - np.maximum(crop_x, crop_y)) + 0.5
    opacity = (
        np.clip(edge_distance / assets.feather, 0, 1)
        if assets.feather
        else np.ones_like(edge_distance)
    )

    colours, alpha = person[..., :3], person[..., 3:]
    behind = 1 - alpha / 255 if assets.channels == 3 else 0
    base = colours + behind * (assets.background[..., :3] - colours)
    change = generated - base if assets.covers_background else (1 - behind) * (generated - colours)
    frame = np.dstack([base + opacity[..., None] * change, alpha][: assets.channels - 2])
    return np.rint(frame.clip(0, 255)).astype(np.uint8)


def tap_count(to_crop: Float32) -> int:
    """The box filter's taps along a pixel's side, so that a downscaled crop keeps thin lines."""
    return min(max(math.ceil(math.hypot(*to_crop[:, 0]) - 0.1), 1), _MAX_TAPS)


def _bilinear(image: Float32, x: Float32, y: Float32) -> Float32:
    sampled = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(sampled, np.float32)
