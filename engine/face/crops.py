"""What the character detector sees and says, for its training and its use alike."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..media.affine import resample
from . import layout

SIDE = 112  # of a view of one face
CELL = 16  # The detector looks for a face in each square of this side.
FACE, OFFSET, SIZE, DRAWING = 0, slice(1, 3), 3, 4  # what it says of each cell
HEATMAP_STRIDE = 4  # pixels to a step of a landmark's heat map
FACE_SPAN = 3.3  # a view of the whole face, in face sizes
MOUTH_SPAN = 1.15  # a view of the mouth alone, in face sizes
BACKDROP = 208  # the grey behind transparent pixels and round the picture

EYES_AND_MOUTH = np.concatenate(
    [*layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, layout.LANDMARK_MOUTH]
)


def face_box(points: Floats) -> tuple[Floats, float, float]:
    """The centre, size and roll of 60 landmarks. The size is about the eye distance."""
    left, right, mouth = (
        points[part].mean(axis=0) for part in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH)
    )
    eyes, across = (left + right) / 2, right - left
    size = 0.575 * (np.linalg.norm(across) + np.linalg.norm(mouth - eyes))
    return 0.6 * eyes + 0.4 * mouth, max(float(size), 1e-3), float(np.arctan2(*across[::-1]))


def crop_transform(centre: Floats, span: float, roll: float) -> Floats:
    """The map into a view that shows `span` pixels round `centre`, with `roll` undone."""
    cos, sin = np.array([np.cos(roll), np.sin(roll)]) * SIDE / span
    linear = np.array([[cos, sin], [-sin, cos]])
    return np.column_stack([linear, (SIDE - 1) / 2 - linear @ centre])


def premultiply(picture: Pixels) -> Pixels:
    """RGBA, with no colour left where there is no alpha."""
    code = cv2.COLOR_RGBA2mRGBA if picture.shape[2] == 4 else cv2.COLOR_RGB2RGBA
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(picture), code), np.uint8)


def crop(
    picture: Pixels,
    into_view: Floats,
    size: tuple[int, int] = (SIDE, SIDE),
    backdrop: Floats | float = BACKDROP,
) -> Floats:
    """A premultiplied picture over a backdrop, as RGB (height, width, 3) from 0 to 255."""
    seen = resample(picture, into_view, *size, cv2.BORDER_CONSTANT).astype(np.float32)
    return seen[..., :3] + (1 - seen[..., 3:] / 255) * backdrop


def cell_centres(count: int, step: int) -> Floats:
    """The centres of `count` cells along a view's side."""
    return ((np.arange(count) + 0.5) * step - 0.5).astype(np.float32)


def inner_face_box(points: Floats) -> tuple[Floats, float]:
    """The centre and span of a view that the eyes and the mouth fill."""
    _, size, roll = face_box(points)
    upright = crop_transform(np.zeros(2), SIDE, roll)[:, :2]
    features = points[EYES_AND_MOUTH] @ upright.T
    low, high = features.min(axis=0), features.max(axis=0)
    return (low + high) / 2 @ upright, max(1.3 * float((high - low).max()), 1.7 * size)


def mouth_box(points: Floats) -> tuple[Floats, float]:
    """The centre and span of a view of the mouth, without the eyes."""
    return points[layout.LANDMARK_MOUTH].mean(axis=0), MOUTH_SPAN * face_box(points)[1]


def mirror_landmarks(points: Floats) -> Floats:
    """The landmarks of a view's mirror image."""
    return points[layout.LANDMARK_MIRROR] * [-1, 1] + np.array([SIDE - 1, 0])
