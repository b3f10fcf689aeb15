"""Taking the transparency out of a picture."""

import cv2
import numpy as np

from ...kernels.inputs import BACKDROP
from ..arrays import Floats, Pixels


def composite_over(picture: Pixels, backdrop: Floats | float) -> Pixels:
    """RGB, from RGB or RGBA. The backdrop is a grey level, or a colour."""
    if picture.shape[2] == 3:
        return picture
    alpha = cv2.cvtColor(cv2.extractChannel(picture, 3), cv2.COLOR_GRAY2RGB)
    front = cv2.multiply(cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    if isinstance(backdrop, np.ndarray):
        behind = cv2.transform(255 - alpha, np.diag(backdrop / 255))
        return np.asarray(cv2.add(front, behind), np.uint8)
    return np.asarray(cv2.addWeighted(front, 1, alpha, -backdrop / 255, backdrop), np.uint8)


_CELL = 2  # pixels; hidden colours are worked out at this coarseness,


_BLEED = (5, 5)  # over this many cells


def opaque(image: Pixels) -> Pixels:
    """RGB, with an RGBA image laid over a plain backdrop."""
    return composite_over(image, BACKDROP)


def bleed_edges(image: Pixels) -> Pixels:
    """RGBA, with the colours at its edge continued a little way under full transparency.

    Encoders and players mix neighbouring colours without regard to alpha, which would else fringe
    the edge with whatever is hidden there.
    """
    height, width = image.shape[:2]
    # Each cell's first pixel speaks for it.
    cells = np.ascontiguousarray(np.ascontiguousarray(image).view(np.uint32)[::_CELL, ::_CELL])
    cells = ((cells | 0xFF000000) * (cells > 0xFFFFFF)).view(np.uint8)
    sums = cv2.boxFilter(cells, cv2.CV_16U, _BLEED, normalize=False)
    weight = cv2.extractChannel(sums, 3)
    around = cv2.divide(sums, cv2.merge([weight] * 3 + [0 * weight]), scale=255, dtype=cv2.CV_8U)
    around = cv2.resize(around, (width, height), interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.copyTo(image, cv2.extractChannel(image, 3), around), np.uint8)


def over_mid_grey(picture: Pixels) -> Pixels:
    """A picture as RGB, on grey where it is transparent."""
    if picture.shape[2] == 3:
        return picture
    alpha = picture[..., 3].astype(np.float32) / 255
    own = np.ascontiguousarray(picture[..., :3])
    return np.asarray(cv2.blendLinear(own, np.full_like(own, 128), alpha, 1 - alpha), np.uint8)
