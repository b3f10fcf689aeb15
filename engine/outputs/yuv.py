"""Images as video encoders take them."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..arrays import Pixels

_BACKDROP = 240  # the grey behind a picture that has transparency
_BLEED = (9, 9)  # pixels


def opaque(image: Pixels) -> Pixels:
    """RGB, with an RGBA image laid over a plain backdrop."""
    if image.shape[2] == 3:
        return image
    alpha = cv2.cvtColor(np.ascontiguousarray(image[..., 3]), cv2.COLOR_GRAY2RGB)
    front = cv2.multiply(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    return np.asarray(cv2.addWeighted(front, 1, alpha, -_BACKDROP / 255, _BACKDROP), np.uint8)


def bled(image: Pixels) -> Pixels:
    """RGBA, with the colours at its edge continued a little way under full transparency.

    Encoders and players mix neighbouring colours without regard to alpha, which would else fringe
    the edge with whatever is hidden there.
    """
    visible = cv2.threshold(cv2.extractChannel(image, 3), 0, 255, cv2.THRESH_BINARY)[1]
    shown = cv2.bitwise_and(image, image, mask=visible)
    cv2.insertChannel(visible, shown, 3)
    sums = cv2.boxFilter(shown, cv2.CV_16U, _BLEED, normalize=False)
    weight = cv2.extractChannel(sums, 3)
    around = cv2.divide(sums, cv2.merge([weight] * 3 + [0 * weight]), scale=255, dtype=cv2.CV_8U)
    return np.asarray(cv2.copyTo(image, visible, around), np.uint8)


class YuvConverter:
    """Makes limited-range frames, opaque unless the format has alpha.

    An odd side gains a copy of its last line.
    """

    def __init__(self, matrix: Colorspace, pixel_format: str = "yuv420p") -> None:
        self._matrix, self._format = matrix, pixel_format
        self._keeps_alpha = pixel_format.startswith("yuva")
        self._reformatter = VideoReformatter()  # keeps its tables from frame to frame

    def convert(self, image: Pixels) -> av.VideoFrame:
        image, given = (bled(image), "rgba") if self._keeps_alpha else (opaque(image), "rgb24")
        height, width = image.shape[:2]
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), given),
            format=self._format,
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
