"""A picture and what was found in it: all that a rig is built from, and all that is stored."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Pixels
from ..face import layout
from ..face.landmarks import Kind
from ..media.affine import compose, crop_transform, inverse, rotation_transform, transform

MAX_SIDE = 4096
MAX_EXPRESSIONS = 6


@dataclass(frozen=True)
class ExpressionImage:
    """Another picture of a drawn character, of the same size and in the same pose."""

    image: Pixels
    points: Floats  # (60, 2)


@dataclass(frozen=True)
class Portrait:
    image: Pixels  # (height, width, 3 or 4)
    matte: Pixels  # (height, width): 255 on the person
    points: Floats  # picture space: a photo's mesh (478, 3), or a drawing's landmarks (60, 2)
    faces: int = 1
    scale: float = 1.0  # the size of `picture` over that of the picture as it was given
    unsure: bool = False  # whether the detector doubted its landmarks
    expressions: tuple[ExpressionImage, ...] = ()
    turns: int = 0  # anticlockwise quarter turns from the picture as it was given
    alpha: Pixels | None = None  # (height, width): an opaque picture's exact cut-out, once found

    def __post_init__(self) -> None:
        for array in (self.image, self.matte, self.points):
            array.flags.writeable = False

    @property
    def kind(self) -> Kind:
        return "photo" if len(self.points) == layout.MESH_POINTS else "drawing"

    @property
    def has_alpha(self) -> bool:
        """Whether the person can be cut out with no model: by the picture's alpha, or `alpha`."""
        return self.alpha is not None or self.image.shape[2] == 4

    @property
    def landmarks(self) -> Floats:
        return layout.as_landmarks(self.points)

    @property
    def unrotated_image(self) -> Pixels:
        """A view of `picture` in the orientation that it was given in."""
        return np.rot90(self.image, -self.turns)

    @property
    def from_original(self) -> Floats:
        """The map (2, 3) from the picture as it was given to `picture`."""
        return compose(
            rotation_transform(self.unrotated_image, self.turns), crop_transform(0, self.scale)
        )

    @property
    def original_landmarks(self) -> Floats:
        return transform(inverse(self.from_original), self.landmarks)


def lies_in(points: Floats, picture: Pixels) -> bool:
    """Whether a face's middle is in the picture, and none of it is far outside."""
    centre, size = points[:, :2].mean(axis=0), np.array(picture.shape[1::-1])
    return bool(((centre >= 0) & (centre < size)).all() and abs(points).max() <= 2 * size.max())
