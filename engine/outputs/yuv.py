"""Images as video encoders take them."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..arrays import Pixels

_BACKDROP = 240  # the grey behind a picture that has transparency


def opaque(image: Pixels) -> Pixels:
    """RGB, with an RGBA image laid over a plain backdrop."""
    if image.shape[2] == 3:
        return image
    alpha = cv2.cvtColor(np.ascontiguousarray(image[..., 3]), cv2.COLOR_GRAY2RGB)
    front = cv2.multiply(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    return np.asarray(cv2.addWeighted(front, 1, alpha, -_BACKDROP / 255, _BACKDROP), np.uint8)


class YuvConverter:
    """Makes opaque, limited-range 4:2:0 frames. An odd side gains a copy of its last line."""

    def __init__(self, matrix: Colorspace) -> None:
        self._matrix = matrix
        self._reformatter = VideoReformatter()  # keeps its tables from frame to frame

    def convert(self, image: Pixels) -> av.VideoFrame:
        rgb = opaque(image)
        height, width = rgb.shape[:2]
        if height % 2 or width % 2:
            rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), "rgb24"),
            format="yuv420p",
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
