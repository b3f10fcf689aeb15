"""Which part of the picture a shot shows."""

from typing import Protocol

import numpy as np

from .arrays import Floats, Pixels
from .face import layout
from .face.geometry import Face
from .face.landmarks import Kind
from .media.affine import compose, crop_transform
from .settings import MAX_SIZE, Shot

# A square crop's side, and its centre's drop under the eyes, in eye distances.
_CROPS = {
    ("head", "photo"): (4.0, 0.3),
    ("head", "drawing"): (4.2, -0.05),
    ("bust", "photo"): (6.0, 1.0),
    ("bust", "drawing"): (6.0, 0.65),
}
_ZOOM_DROP = 0.3  # A zoom keeps this point of the face in its place.
_BELOW_LIPS, _ABOVE_EYES = 0.35, 0.15  # the least margins of a tight crop


class Framable(Protocol):
    """All that framing needs of an avatar."""

    @property
    def picture(self) -> Pixels: ...
    @property
    def face(self) -> Face: ...
    @property
    def kind(self) -> Kind: ...


def frame_transform(avatar: Framable, shot: Shot) -> tuple[Floats, int, int]:
    """The map from the picture to the frame, and the frame's width and height."""
    whole = np.array(avatar.picture.shape[1::-1])
    centre, extent = _framed(avatar, shot, whole)
    if shot.aspect:  # Nothing that was framed is cut off.
        extent = np.maximum(extent, extent[::-1] * (shot.aspect, 1 / shot.aspect))
    scale = (shot.size or min(extent.max(), MAX_SIZE)) / extent.max()
    width, height = np.maximum(np.rint(extent * scale), 1).astype(int).tolist()

    face = _under_eyes(avatar, _ZOOM_DROP)
    centre, extent = face + (centre - face) / shot.zoom, extent / shot.zoom
    room = whole - extent
    corner = np.clip(np.rint(centre - extent / 2), np.minimum(room, 0), np.maximum(room, 0))
    corner[1] = min(corner[1], room[1])  # A body never ends above the frame's lower edge.
    view = crop_transform(corner, scale * shot.zoom)
    mirror = np.array([[-1, 0, width - 1], [0, 1, 0]], float)
    return compose(mirror, view) if shot.mirror else view, width, height


def _framed(avatar: Framable, shot: Shot, whole: np.ndarray) -> tuple[Floats, Floats]:
    """The centre and the extent of the framing, within the picture."""
    if shot.framing == "picture":
        return whole / 2, whole
    side, drop = _CROPS[shot.framing, avatar.kind]
    unit = avatar.face.unit
    extent = np.full(2, min(round(side * unit), *whole))
    _, head_drop = _CROPS["head", avatar.kind]
    # In a small picture the shoulders go first.
    drop = max(drop - (side - extent[0] / unit) / 2, head_drop - 0.25)
    # In a tight crop the forehead goes before the open mouth does, and the eyes always stay.
    half, lips = extent[0] / unit / 2, avatar.face.points[layout.OUTER_LIPS, 1].max()
    drop = max(drop, min(lips + _BELOW_LIPS - half, half - _ABOVE_EYES))
    return np.clip(_under_eyes(avatar, drop), extent / 2, whole - extent / 2), extent


def _under_eyes(avatar: Framable, drop: float) -> Floats:
    return avatar.face.head.to_image(np.array([[0, drop, 0.3]]))[0, :2]
