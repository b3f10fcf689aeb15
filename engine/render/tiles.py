"""The tiles round the mouth and the eyes, on which the painter works."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, Pixels
from ..face import layout
from ..face.geometry import Face
from ..fomm.landmark_image import fill_parts
from ..media.affine import inverse, resample

TEXELS = 57  # per eye distance: a little under a 256-pixel frame's
INPUT_PLANES = 12  # of the painter's input: four RGB pictures, in the order of these slices
WARPED, LAYERED, LANDMARKS, SOURCE = (
    slice(first, first + 3) for first in range(0, INPUT_PLANES, 3)
)


@dataclass(frozen=True, eq=False)
class Tile:
    """A rectangle of head space that follows some keypoints, so a part keeps its place in it."""

    name: str
    width: int
    height: int
    anchor: Ints  # The tile lies at these keypoints' depth, and its centre under their mean.
    drop: float  # by this many eye distances
    watched: Ints  # There is nothing to paint while these keypoints lie as in the picture.
    parts: tuple[tuple[Ints, tuple[int, int, int]], ...]  # outlines and their colours, in order

    def plane(self, keypoints: Floats, depth: float) -> Floats:
        """The map (4, 3) from the tile's texels to head space, both homogeneous."""
        x, y = (keypoints[self.anchor].sum(axis=0) / len(self.anchor)).tolist()
        left, top = (
            x - (self.width - 1) / 2 / TEXELS,
            y + self.drop - (self.height - 1) / 2 / TEXELS,
        )
        step = 1 / TEXELS
        return np.array([[step, 0, left], [0, step, top], [0, 0, depth], [0, 0, 1]], np.float32)

    def depth(self, face: Face) -> float:
        return float(face.keypoints[self.anchor, 2].mean())

    def crop(self, picture: Pixels, face: Face) -> Pixels:
        """The tile of a real picture."""
        to_picture = face.projection @ self.plane(face.keypoints[:, :2], self.depth(face))
        return resample(picture, inverse(to_picture), self.width, self.height)

    def landmark_image(self, keypoints: Floats, plane: Floats) -> Pixels:
        """Each part filled with its own colour, as in Oshiba et al."""
        image = np.zeros((self.height, self.width, 3), np.uint8)
        fill_parts(image, (keypoints - plane[:2, 2]) * TEXELS, self.parts)
        return image


MOUTH = Tile(
    "mouth",
    width=64,
    height=48,
    anchor=layout.upper(layout.OUTER_LIPS),
    drop=0.14,
    watched=layout.INNER_LIPS,
    parts=((layout.OUTER_LIPS, (255, 0, 0)), (layout.INNER_LIPS, (0, 255, 0))),
)
EYES = Tile(
    "eyes",
    width=80,
    height=24,
    anchor=layout.EYE_CORNERS.ravel(),
    drop=-0.04,
    watched=np.concatenate(layout.EYES),
    parts=(
        *((brow, (255, 0, 0)) for brow in layout.BROWS),
        *((eye, (0, 0, 255)) for eye in layout.EYES),
    ),
)
TILES = {tile.name: tile for tile in (MOUTH, EYES)}
