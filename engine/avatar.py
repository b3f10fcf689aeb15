"""A picture made ready to move."""

import io
import logging
from os import PathLike
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image

from .arrays import Floats, Pixels
from .avatar_file import MAX_SIDE, Portrait, is_avatar_file, read_portrait, write_portrait
from .errors import InputError
from .face import layout
from .face.finder import find_face
from .motion import Motion, local_jacobians
from .outputs.atomic import replacing
from .resampling import transform, window
from .rig.eyes import eye_opening
from .rig.face import Face, is_riggable
from .rig.filling import fill
from .rig.lips import refine_lips
from .rig.matte import find_matte
from .rig.mesh import build_mesh
from .rig.mouth import mouth_opening
from .rig.neutral import neutral_keypoints
from .rig.picture import read_picture
from .rig.skinning import skin_mesh

MIN_FACE_WIDTH = 48  # pixels
_FULL_SIDE = 2048  # A picture keeps this many pixels along its longer side,
_FULL_EYE_DISTANCE = 400  # and more, up to MAX_SIDE, where its face would have fewer than this.

_log = logging.getLogger(__name__)


class Avatar:
    """All that is worked out once per picture. It never changes, so sessions can share it."""

    def __init__(self, portrait: Portrait) -> None:
        self.portrait = portrait
        self.face = Face.of(portrait.mesh)
        source = self.face.points[:, :2].astype(np.float32)
        neutral = neutral_keypoints(source)
        still = np.zeros(6, np.float32)
        self.source = Motion(still, source, local_jacobians(neutral, source))
        self.neutral = Motion(still, neutral, local_jacobians(neutral, neutral))
        self.mesh = build_mesh(self.face)
        self.skin = skin_mesh(self.face, self.mesh)
        colours = _colours(portrait.picture)
        self.openings = (
            mouth_opening(colours, self.face, neutral),
            *(eye_opening(colours, self.face, neutral, side) for side in range(len(layout.EYES))),
        )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Avatar":
        """From a picture or an `.avatar` file. Raises `InputError` if it cannot be used."""
        try:
            file = Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{path}: cannot be opened ({error.strerror})") from None
        with file:
            return cls._read(file, str(path))

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "picture") -> "Avatar":
        """As `load`, from a file's contents. Messages call it `name`."""
        return cls._read(io.BytesIO(data), name)

    @classmethod
    def from_pixels(cls, picture: Pixels, name: str = "picture") -> "Avatar":
        """From a uint8 RGB or RGBA array."""
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)) or not picture.size:
            found = f"{picture.dtype} {picture.shape}"
            raise InputError(f"{name}: expected uint8 pixels (height, width, 3 or 4), not {found}")
        return cls(_analyse(picture, name))

    @classmethod
    def _read(cls, file: IO[bytes], name: str) -> "Avatar":
        if is_avatar_file(file):
            return cls(read_portrait(file, name))
        return cls.from_pixels(read_picture(file, name), name)

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as draft:
            write_portrait(self.portrait, draft)

    @property
    def picture(self) -> Pixels:
        """RGB or RGBA. A very large picture has been scaled down."""
        return self.portrait.picture

    @property
    def faces(self) -> int:
        """How many faces the picture has. The largest one moves."""
        return self.portrait.faces

    @property
    def landmarks(self) -> Floats:
        """The 60 character landmarks (60, 2), in the pixels of the picture as it was given."""
        points = self.portrait.mesh[layout.MESH_OF_KEYPOINT[layout.LANDMARKS], :2]
        return transform(window(0, 1 / self.portrait.scale), points)


def _analyse(picture: Pixels, name: str) -> Portrait:
    given_side = max(picture.shape[:2])
    picture = _shrunk(picture, MAX_SIDE)
    mesh, faces = find_face(_colours(picture))
    if mesh is None:
        raise InputError(f"{name}: no face found; use a picture of a face seen from the front")
    if not is_riggable(mesh):
        raise InputError(f"{name}: the face is turned too far; use one seen more from the front")
    side = max(picture.shape[:2])
    width = np.linalg.norm(np.subtract(*mesh[layout.MESH_CHEEKBONES])) * given_side / side
    if width < MIN_FACE_WIDTH:
        raise InputError(f"{name}: the face is {int(width)} pixels wide and needs {MIN_FACE_WIDTH}")
    if faces > 1:
        _log.warning("%s: %d faces found; using the largest", name, faces)

    needed = round(side * _FULL_EYE_DISTANCE / float(layout.eye_distance(mesh)))
    picture = _shrunk(picture, max(needed, _FULL_SIDE))
    scale = max(picture.shape[:2]) / side
    mesh = np.column_stack([transform(window(0, scale), mesh[:, :2]), mesh[:, 2] * scale])
    mesh = refine_lips(_colours(picture), mesh)
    if picture.shape[2] == 4:
        # Hidden pixels often hold junk, which a warp would mix into the edge.
        picture = np.dstack([fill(picture[..., :3], picture[..., 3] > 0), picture[..., 3]])
        matte = np.ascontiguousarray(picture[..., 3])
    else:
        picture = picture.copy()
        matte = find_matte(picture, Face.of(mesh))
    return Portrait(picture, matte, mesh, faces, max(picture.shape[:2]) / given_side)


def _shrunk(picture: Pixels, side: int) -> Pixels:
    height, width = picture.shape[:2]
    scale = side / max(height, width)
    if scale >= 1:
        return picture
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # Pillow weighs colours by their alpha.
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC))


def _colours(picture: Pixels) -> Pixels:
    """The picture as RGB, on grey where it is transparent."""
    if picture.shape[2] == 3:
        return picture
    alpha = picture[..., 3].astype(np.float32) / 255
    colours = np.ascontiguousarray(picture[..., :3])
    return cv2.blendLinear(colours, np.full_like(colours, 128), alpha, 1 - alpha).astype(np.uint8)
