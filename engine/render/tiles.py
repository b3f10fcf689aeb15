"""Tiles: small crops round the mouth and the eyes that are aligned with the head.

The lip-sync discriminator and the optional painter take tiles as their input.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Floats, Ints, Pixels
from ..face import layout
from ..face.geometry import Face
from ..media.affine import inverse, resample

TILE_TEXEL_DENSITY = 57  # texels per eye distance: a little under a 256-pixel frame's
SUBPIXEL_BITS = 4  # of the fixed-point coordinates that OpenCV draws with

Colour = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Tile:
    """A rectangle in head space that follows some keypoints, so a part stays registered in it."""

    name: str
    width: int
    height: int
    anchor: Ints  # The tile lies at these keypoints' depth, and is centred below their mean.
    y_offset: float  # the centre's distance below that mean, in eye distances
    triggers: Ints  # The tile needs retouching only once these keypoints leave the source's.
    parts: tuple[tuple[Ints, Colour], ...]  # outlines and their colours, in order

    def plane(self, keypoints: Floats, depth: float) -> Floats:
        """The map (4, 3) from the tile's texels to head space, both homogeneous."""
        x, y = (keypoints[self.anchor].sum(axis=0) / len(self.anchor)).tolist()
        left, top = (
            x - (self.width - 1) / 2 / TILE_TEXEL_DENSITY,
            y + self.y_offset - (self.height - 1) / 2 / TILE_TEXEL_DENSITY,
        )
        step = 1 / TILE_TEXEL_DENSITY
        return np.array([[step, 0, left], [0, step, top], [0, 0, depth], [0, 0, 1]], np.float32)

    def depth(self, face: Face) -> float:
        return float(face.keypoints[self.anchor, 2].mean())

    def crop(self, image: Pixels, face: Face) -> Pixels:
        """The tile's pixels in an image of this face."""
        to_image = face.projection @ self.plane(face.keypoints[:, :2], self.depth(face))
        return resample(image, inverse(to_image), self.width, self.height)

    def landmark_image(self, keypoints: Floats, plane: Floats) -> Pixels:
        """Each part filled with its own colour, as in Oshiba et al."""
        image = np.zeros((self.height, self.width, 3), np.uint8)
        fill_parts(image, (keypoints - plane[:2, 2]) * TILE_TEXEL_DENSITY, self.parts)
        return image


def fill_parts(image: Pixels, points: Floats, parts: Iterable[tuple[Ints, Colour]]) -> None:
    """Fills each outline of `points`, which are in the image's pixels, with its colour."""
    fixed = to_fixed_point(points)
    for outline, colour in parts:
        cv2.fillPoly(image, [fixed[outline]], colour, cv2.LINE_AA, SUBPIXEL_BITS)


def to_fixed_point(points: Floats) -> Ints:
    return np.rint(points * (1 << SUBPIXEL_BITS)).astype(np.int32)


MOUTH = Tile(
    "mouth",
    width=64,
    height=48,
    anchor=layout.upper(layout.OUTER_LIPS),
    y_offset=0.14,
    triggers=layout.INNER_LIPS,
    parts=((layout.OUTER_LIPS, (255, 0, 0)), (layout.INNER_LIPS, (0, 255, 0))),
)
EYES = Tile(
    "eyes",
    width=80,
    height=24,
    anchor=layout.EYE_CORNERS.ravel(),
    y_offset=-0.04,
    triggers=np.concatenate(layout.EYES),
    parts=(
        *((brow, (255, 0, 0)) for brow in layout.BROWS),
        *((eye, (0, 0, 255)) for eye in layout.EYES),
    ),
)
TILES = {tile.name: tile for tile in (MOUTH, EYES)}
