"""Framing: the crop of the source image that a view shows."""

from typing import Protocol

import numpy as np

from .arrays import Floats, Pixels
from .face import layout
from .face.geometry import Face
from .face.landmarks import Kind
from .media.affine import compose, crop_transform
from .settings import MAX_SIZE, ViewSettings

# A square crop's side, and its centre's offset below the eyes, in eye distances.
_CROPS = {
    ("head", "photo"): (4.0, 0.3),
    ("head", "drawing"): (4.2, -0.05),
    ("bust", "photo"): (6.0, 1.0),
    ("bust", "drawing"): (6.0, 0.65),
}
_ZOOM_Y_OFFSET = 0.3  # of the zoom's centre below the eyes, in eye distances
_BELOW_LIPS, _ABOVE_EYES = 0.35, 0.15  # the minimum margins of a tight crop, in eye distances


class Framable(Protocol):
    """The attributes of an avatar that framing reads."""

    @property
    def picture(self) -> Pixels: ...
    @property
    def framed_face(self) -> Face: ...
    @property
    def kind(self) -> Kind: ...


def frame_transform(avatar: Framable, view: ViewSettings) -> tuple[Floats, int, int]:
    """The affine map (2, 3) from source image to frame, and the frame's width and height."""
    image_size = np.array(avatar.picture.shape[1::-1])
    centre, extent = _crop_box(avatar, view, image_size)
    if view.aspect:  # The crop is widened to the aspect ratio, never cut.
        extent = np.maximum(extent, extent[::-1] * (view.aspect, 1 / view.aspect))
    scale = (view.size or min(extent.max(), MAX_SIZE)) / extent.max()
    width, height = np.maximum(np.rint(extent * scale), 1).astype(int).tolist()

    zoom_centre = _point_below_eyes(avatar, _ZOOM_Y_OFFSET)
    centre, extent = zoom_centre + (centre - zoom_centre) / view.zoom, extent / view.zoom
    slack = image_size - extent
    corner = np.clip(np.rint(centre - extent / 2), np.minimum(slack, 0), np.maximum(slack, 0))
    corner[1] = min(corner[1], slack[1])  # A body never ends above the frame's lower edge.
    to_frame = crop_transform(corner, scale * view.zoom)
    mirror = np.array([[-1, 0, width - 1], [0, 1, 0]], float)
    return compose(mirror, to_frame) if view.mirror else to_frame, width, height


def _crop_box(
    avatar: Framable, view: ViewSettings, image_size: np.ndarray
) -> tuple[Floats, Floats]:
    """The crop's centre and size in the source image, in pixels."""
    if view.framing == "picture":
        return image_size / 2, image_size
    side, y_offset = _CROPS[view.framing, avatar.kind]
    eye_distance = avatar.framed_face.eye_distance
    extent = np.full(2, min(round(side * eye_distance), *image_size))
    _, head_y_offset = _CROPS["head", avatar.kind]
    # In a small image, the shoulders are cropped first.
    y_offset = max(y_offset - (side - extent[0] / eye_distance) / 2, head_y_offset - 0.25)
    # A tight crop loses the forehead before the open mouth, and never the eyes.
    half, lips = (
        extent[0] / eye_distance / 2,
        avatar.framed_face.keypoints[layout.OUTER_LIPS, 1].max(),
    )
    y_offset = max(y_offset, min(lips + _BELOW_LIPS - half, half - _ABOVE_EYES))
    return np.clip(_point_below_eyes(avatar, y_offset), extent / 2, image_size - extent / 2), extent


def _point_below_eyes(avatar: Framable, y_offset: float) -> Floats:
    return avatar.framed_face.head.to_image(np.array([[0, y_offset, 0.3]]))[0, :2]
