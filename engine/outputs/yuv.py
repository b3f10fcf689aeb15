"""Images as video encoders take them."""

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...kernels.inputs import BT601, BT709
from ..arrays import Pixels
from ..media.alpha import bleed_edges

_MATRICES = {Colorspace.ITU601: BT601, Colorspace.ITU709: BT709}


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
            av.VideoFrame.from_numpy_buffer(bleed_edges(image), "rgba"),
            format=self._format,
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
