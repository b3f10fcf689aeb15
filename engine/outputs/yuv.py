"""Colour conversion from RGB to the YUV formats that video encoders take."""

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...kernels.inputs import BT601, BT709
from ..arrays import Pixels
from ..media.alpha import bleed_edges

_MATRICES = {Colorspace.ITU601: BT601, Colorspace.ITU709: BT709}


def rgb_to_i420(image: Pixels, colorspace: Colorspace = Colorspace.ITU601) -> Pixels:
    """Limited-range Y, U and V planes (height * 3 / 2, width) of an RGB or RGBA image.

    Alpha is composited as by `opaque`. An odd side is padded with a copy of its last line.
    """
    from ...kernels.cpu.yuv import yuv  # Loading numba would delay a command's quick checks.

    return yuv(image, _MATRICES[colorspace])


class YuvConverter:
    """Converts images to limited-range PyAV frames, opaque unless the pixel format has alpha.

    An odd side is padded with a copy of its last line.
    """

    def __init__(self, colorspace: Colorspace, pixel_format: str = "yuv420p") -> None:
        self._colorspace, self._format = colorspace, pixel_format
        self._reformatter = VideoReformatter()  # keeps its tables from frame to frame

    def convert(self, image: Pixels) -> av.VideoFrame:
        """`image` is RGB, RGBA, or I420 planes that the GPU has converted already."""
        if self._format != "yuv420p":
            return self._convert_with_alpha(image)
        planes = image if image.ndim == 2 else rgb_to_i420(image, self._colorspace)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.colorspace, frame.color_range = self._colorspace, ColorRange.MPEG
        return frame

    def _convert_with_alpha(self, image: Pixels) -> av.VideoFrame:
        height, width = image.shape[:2]
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(bleed_edges(image), "rgba"),
            format=self._format,
            dst_colorspace=self._colorspace,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
