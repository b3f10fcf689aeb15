"""An analysed image: the input of rigging, and the contents of an `.avatar` file."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Pixels
from ..face import layout
from ..face.landmarks import Kind
from ..media.affine import compose, crop_transform, inverse, rotation_transform, transform

MAX_SIDE = 4096  # pixels
MAX_EXPRESSIONS = 6


@dataclass(frozen=True)
class ExpressionImage:
    """An artist's further image of a drawn character, of the same size and in the same pose."""

    image: Pixels  # (height, width, 3 or 4)
    points: Floats  # (60, 2)


@dataclass(frozen=True)
class Portrait:
    image: Pixels  # (height, width, 3 or 4)
    matte: Pixels  # (height, width): the motion matte, 255 on what moves with the person
    points: Floats  # image space: a photo's mesh (478, 3), or a drawing's landmarks (60, 2)
    faces: int = 1  # how many the image shows
    scale: float = 1.0  # the size of `image` over that of the original
    unsure: bool = False  # whether the user should check the landmarks
    expressions: tuple[ExpressionImage, ...] = ()
    turns: int = 0  # anticlockwise quarter turns from the original
    alpha: Pixels | None = None  # (height, width): an opaque image's cut-out alpha, once computed

    def __post_init__(self) -> None:
        for array in (self.image, self.matte, self.points):
            array.flags.writeable = False

    @property
    def kind(self) -> Kind:
        return "photo" if len(self.points) == layout.MESH_POINTS else "drawing"

    @property
    def has_alpha(self) -> bool:
        """Whether a cut-out needs no segmentation, as `image` is RGBA or `alpha` is set."""
        return self.alpha is not None or self.image.shape[2] == 4

    @property
    def landmarks(self) -> Floats:
        return layout.as_landmarks(self.points)

    @property
    def unrotated_image(self) -> Pixels:
        """A view of `image` in the original's orientation."""
        return np.rot90(self.image, -self.turns)

    @property
    def from_original(self) -> Floats:
        """The map (2, 3) from the original image to `image`."""
        return compose(
            rotation_transform(self.unrotated_image, self.turns), crop_transform(0, self.scale)
        )

    @property
    def original_landmarks(self) -> Floats:
        return transform(inverse(self.from_original), self.landmarks)


def lies_within(points: Floats, image: Pixels) -> bool:
    """Whether a face's centre is inside the image, and no point is far outside."""
    centre, size = points[:, :2].mean(axis=0), np.array(image.shape[1::-1])
    return bool(((centre >= 0) & (centre < size)).all() and abs(points).max() <= 2 * size.max())
