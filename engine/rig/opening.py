"""What a photo does not show of a mouth, an eye or a lid, and the canvas that it is drawn on."""

from dataclasses import dataclass

import numpy as np

from ...kernels.inputs import Shading
from ..arrays import Floats, Ints, Pixels
from ..face.geometry import Face
from ..face.landmarks import subdivision
from ..face.layout import lower, upper
from ..media.affine import compose, inverse, resample, transform

TEXELS = 320  # per eye distance


@dataclass(frozen=True)
class Opening:
    layers: Pixels  # (L, height, width, 4), from back to front
    corner: Floats  # (3,): where the layers' first texel lies in head space
    loop: Ints  # the keypoints of its edge
    anchor: int  # the keypoint that moves the layers
    # (L, 3): each layer's share of its motion from neutral in x and y, and how far the layer drops
    # when the lips purse
    layer_motion: Floats
    shading: Shading  # with lengths in eye distances
    fade_in: float = (
        0.008  # It fades in over this much of their motion from where the picture has them.
    )


class Canvas:
    """A plane of head space just behind a loop of keypoints. Lengths are in eye distances."""

    def __init__(self, face: Face, loop: Ints, behind: float, extent: Floats) -> None:
        """`extent` holds the canvas's two corners, from the middle of the loop."""
        self._face = face
        self._depth = float(np.median(face.points[loop, 2])) + behind
        edge = face.on_plane(face.points[loop], self._depth)
        self.centre = (edge[0] + edge[len(loop) // 2]) / 2
        self.ends = np.array([edge[:, 0].min(), edge[:, 0].max()])
        first, last = self.centre + extent
        self.corner = np.append(first, self._depth)
        width, height = np.ceil((last - first) * TEXELS).astype(int)
        self.x = first[0] + np.arange(width, dtype=np.float32) / TEXELS  # (width,)
        self.y = first[1] + np.arange(height, dtype=np.float32)[:, None] / TEXELS  # (height, 1)
        self.pixel_size = 1 / face.unit  # the size of one of the picture's
        self.shape = (height, width)
        self.top = self.curve(face.points[upper(loop)])
        self.bottom = self.curve(face.points[lower(loop)])

    def place(self, points: Floats) -> Floats:
        """Where head-space points (n, 3) are seen on the canvas."""
        return self._face.on_plane(points, self._depth)

    def to_image(self, points: Floats) -> Floats:
        return transform(self._face.plane(self._depth), points)

    def curve(self, row: Floats) -> Floats:
        """The height in each column of a smooth curve through head-space points."""
        x, y = (subdivision(len(row), 4) @ self.place(row)).T
        return np.interp(self.x, np.maximum.accumulate(x), y).astype(np.float32)

    def pixels(self, picture: Pixels) -> Pixels:
        """What an RGB picture shows on the canvas."""
        from_texels = np.column_stack([np.eye(2) / TEXELS, self.corner[:2]])
        to_picture = compose(self._face.plane(self._depth), from_texels)
        return resample(picture, inverse(to_picture), self.shape[1], self.shape[0])

    def between(self, top: Floats, bottom: Floats) -> np.ndarray:
        return (self.y > top) & (self.y < bottom)


def to_rgb_tuple(colour: Floats) -> tuple[float, float, float]:
    red, green, blue = colour.astype(float).clip(0, 255).tolist()
    return red, green, blue


def as_layer(colours: Floats, alpha: np.ndarray | float) -> Pixels:
    alpha = np.broadcast_to(alpha, colours.shape[:2])
    return np.rint(np.dstack([colours, 255 * alpha]).clip(0, 255)).astype(np.uint8)


def mix(one: Floats, other: Floats, share: Floats) -> Floats:
    """Colours, or images of them, `share` (height, width) of the way from `one` to `other`."""
    return one + (other - one) * share[..., None]


def redness(colours: Floats | Pixels) -> Floats:
    """About 0.05 for teeth, 0.12 for skin and 0.2 for lips, however bright they are."""
    red, green = colours[..., 0].astype(np.float32), colours[..., 1]
    return (red - green) / (red + green + 1)


def luma(colours: Floats | Pixels) -> Floats:
    return colours @ np.array([0.299, 0.587, 0.114], np.float32)
