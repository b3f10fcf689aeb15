"""Alpha compositing over a plain backdrop, and edge bleeding for encoders."""

import cv2
import numpy as np

from ...kernels.inputs import BACKDROP
from ..arrays import Floats, Pixels

# The grey behind transparent pixels in a network's input. The character detector was trained with
# this level, on which both ink and white show. Viewers see the lighter `BACKDROP` instead.
ANALYSIS_GREY = 208
_CELL = 2  # pixels: the resolution at which edge colours are spread
_BLEED_KERNEL = (5, 5)  # cells: the box filter's size


def is_rgb_or_rgba(array: np.ndarray) -> bool:
    """Whether an array is a non-empty uint8 image (height, width, 3 or 4)."""
    return array.dtype == np.uint8 and array.shape[2:] in ((3,), (4,)) and array.size > 0


def composite_over(image: Pixels, backdrop: Floats | float) -> Pixels:
    """RGB from RGB, or from straight RGBA composited over a grey level or an RGB colour (3,)."""
    if image.shape[2] == 3:
        return image
    alpha = cv2.cvtColor(cv2.extractChannel(image, 3), cv2.COLOR_GRAY2RGB)
    front = cv2.multiply(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    if isinstance(backdrop, np.ndarray):
        behind = cv2.transform(255 - alpha, np.diag(backdrop / 255))
        return np.asarray(cv2.add(front, behind), np.uint8)
    return np.asarray(cv2.addWeighted(front, 1, alpha, -backdrop / 255, backdrop), np.uint8)


def opaque(image: Pixels) -> Pixels:
    """RGB for an output that has no alpha: RGBA is composited over light grey."""
    return composite_over(image, BACKDROP)


def over_analysis_grey(image: Pixels) -> Pixels:
    """RGB for face detection and rigging: RGBA is composited over `ANALYSIS_GREY`."""
    return composite_over(image, ANALYSIS_GREY)


def bleed_edges(image: Pixels) -> Pixels:
    """RGBA with the edge's colours spread a little way into the fully transparent pixels.

    Encoders and players filter colour without regard to alpha, so the hidden colours would
    otherwise fringe the edge.
    """
    height, width = image.shape[:2]
    # Nearest-neighbour downsampling: each cell takes its top left pixel.
    cells = np.ascontiguousarray(np.ascontiguousarray(image).view(np.uint32)[::_CELL, ::_CELL])
    # Alpha is the top byte: a visible cell becomes opaque, and any other zero. The box sum of
    # colour over that of alpha is then the mean visible colour (normalised convolution).
    cells = ((cells | 0xFF000000) * (cells > 0xFFFFFF)).view(np.uint8)
    sums = cv2.boxFilter(cells, cv2.CV_16U, _BLEED_KERNEL, normalize=False)
    weight = cv2.extractChannel(sums, 3)
    mean_colour = cv2.divide(
        sums, cv2.merge([weight] * 3 + [0 * weight]), scale=255, dtype=cv2.CV_8U
    )
    mean_colour = cv2.resize(mean_colour, (width, height), interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.copyTo(image, cv2.extractChannel(image, 3), mean_colour), np.uint8)
