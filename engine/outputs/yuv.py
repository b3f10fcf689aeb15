"""Images as video encoders take them."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...kernels.inputs import BACKDROP, BT601, BT709
from ..alpha import laid_over
from ..arrays import Pixels

_MATRICES = {Colorspace.ITU601: BT601, Colorspace.ITU709: BT709}
_CELL = 2  # pixels; hidden colours are worked out at this coarseness,
_BLEED = (5, 5)  # over this many cells


def opaque(image: Pixels) -> Pixels:
    """RGB, with an RGBA image laid over a plain backdrop."""
    return laid_over(image, BACKDROP)


def bled(image: Pixels) -> Pixels:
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


class YuvConverter:
    """Makes limited-range frames, opaque unless the format has alpha.

    An odd side gains a copy of its last line.
    """

    def __init__(self, matrix: Colorspace, pixel_format: str = "yuv420p") -> None:
        self._matrix, self._format = matrix, pixel_format
        self._reformatter = VideoReformatter()  # keeps its tables from frame to frame

    def convert(self, image: Pixels) -> av.VideoFrame:
        """From RGB or RGBA, or from the 4:2:0 planes that a GPU has made already."""
        if self._format != "yuv420p":
            return self._with_alpha(image)
        from ...kernels.cpu.yuv import yuv  # Loading numba would delay a command's quick checks.

        planes = image if image.ndim == 2 else yuv(image, _MATRICES[self._matrix])
        picture = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        picture.colorspace, picture.color_range = self._matrix, ColorRange.MPEG
        return picture

    def _with_alpha(self, image: Pixels) -> av.VideoFrame:
        height, width = image.shape[:2]
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(bled(image), "rgba"),
            format=self._format,
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
