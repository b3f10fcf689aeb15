"""The avatar: an image rigged for animation."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from scipy.spatial import QhullError

from .arrays import Floats, Pixels
from .avatar_file import is_avatar_file, read_portrait, write_portrait
from .errors import InputError, require_type
from .face import layout
from .face.geometry import Face
from .face.landmarks import Kind, Landmarks
from .media.alpha import is_rgb_or_rgba, over_analysis_grey
from .media.image_file import read_image
from .media.spooling import FilePath
from .motion import JacobianFit, Motion
from .rig import analysis
from .rig.analysis import RigOptions
from .rig.drawn.parts import DrawnPart, drawn_parts
from .rig.eyes import eye_openings
from .rig.matting import cut_out, with_alpha
from .rig.mesh import drawn_mesh, photo_mesh
from .rig.mouth import mouth_opening
from .rig.neutral import neutral_keypoints
from .rig.opening import Opening
from .rig.portrait import Portrait
from .rig.skinning import skin_mesh
from .weights import Weights

_MIN_MOUTH_WIDTH = 0.02  # eye distances


class Avatar:
    """All that is computed once per image. An avatar is immutable, so sessions can share it.

    `source` is the `Motion` that reproduces the image, and `neutral` the rest pose, with lips shut
    and eyes open. `skin` holds the skinning weights of `mesh`.
    """

    def __init__(self, portrait: Portrait, name: str = "picture") -> None:
        require_type("an Avatar's portrait", portrait, Portrait, "Avatar.load(path) reads a file")
        self.portrait = portrait
        with _validate_rig(portrait, name):
            self._rig(portrait)

    def _rig(self, portrait: Portrait) -> None:
        self.face = face = Face.of(portrait.points)
        source = face.keypoints[:, :2].astype(np.float32)
        self.openings: tuple[Opening, ...] = ()  # a photo's mouth and eyes
        self.parts: tuple[DrawnPart, ...] = ()  # a drawing's mouth and eyes
        if portrait.kind == "photo":
            image, neutral = over_analysis_grey(portrait.image), neutral_keypoints(source)
            eyes = (eye_openings(image, face, neutral, side) for side in range(len(layout.EYES)))
            self.openings = (mouth_opening(image, face, neutral), *chain(*eyes))
            self.mesh = photo_mesh(face)
        else:
            self.parts, neutral = drawn_parts(portrait, face)
            self.mesh = drawn_mesh(face, [part.outline for part in self.parts])
        self.skin = skin_mesh(face, self.mesh, loose_hair=portrait.kind == "drawing")
        rest_pose, jacobians = np.zeros(6, np.float32), JacobianFit(neutral)
        self.source = Motion(rest_pose, source, jacobians(source))
        self.neutral = Motion(rest_pose, neutral, jacobians(neutral))

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        landmarks: Landmarks | None = None,
        expressions: Sequence[FilePath] = (),
        weights: Weights | None = None,
        kind: Kind | None = None,
    ) -> "Avatar":
        """Read an image or an `.avatar` file. Raises `InputError` if the file cannot be used.

        `landmarks` replace detection. `expressions` are more images of a drawn character in the
        same pose, such as with its eyes shut or its mouth open. `weights` hold the landmark
        detector. `kind` overrides the choice between the photo rig, which parts the image's own
        lips, and the drawing rig, which redraws the mouth.
        """
        advice = "Avatar.from_bytes and Avatar.from_pixels take a picture in memory"
        require_type("the picture", path, str | PathLike, advice)
        expression_paths = _validate_paths("expressions", expressions)
        options = RigOptions(landmarks, weights, kind)
        with _open(path) as file:
            portrait = _load_portrait(file, str(path), options)
        for expression_path in expression_paths:
            with _open(expression_path) as file:
                image = read_image(file, str(expression_path))
            portrait = analysis.with_expression(portrait, image, str(expression_path), weights)
        return cls(portrait, str(path))

    @classmethod
    def from_bytes(
        cls,
        data: bytes,
        name: str = "picture",
        *,
        landmarks: Landmarks | None = None,
        weights: Weights | None = None,
        kind: Kind | None = None,
    ) -> "Avatar":
        """As `load`, from a file's contents. `name` stands for the file in error messages."""
        advice = "Avatar.load takes a path"
        require_type("the file's contents", data, bytes | bytearray | memoryview, advice)
        return cls(
            _load_portrait(io.BytesIO(data), str(name), RigOptions(landmarks, weights, kind)), name
        )

    @classmethod
    def from_pixels(
        cls,
        picture: Pixels,
        name: str = "picture",
        *,
        landmarks: Landmarks | None = None,
        weights: Weights | None = None,
        kind: Kind | None = None,
    ) -> "Avatar":
        """As `load`, from a uint8 RGB or RGBA array."""
        require_type("the pixels", picture, np.ndarray, "numpy.asarray converts a PIL image")
        options = RigOptions(landmarks, weights, kind)
        if not is_rgb_or_rgba(picture):
            found = f"{picture.dtype} {picture.shape}"
            raise InputError(f"{name}: expected uint8 pixels (height, width, 3 or 4), not {found}")
        return cls(analysis.analyse(picture, name, options), name)

    def with_landmarks(self, landmarks: Landmarks, name: str = "picture") -> "Avatar":
        """The same image, rigged on other landmarks."""
        return Avatar(analysis.with_landmarks(self.portrait, landmarks, name), name)

    def save(self, path: FilePath) -> None:
        require_type("the path", path, str | PathLike)
        write_portrait(self.portrait_with_alpha, Path(path))

    @property
    def picture(self) -> Pixels:
        """RGB or RGBA (height, width, 3 or 4), set upright, and downscaled if very large."""
        return self.portrait.image

    @cached_property
    def portrait_with_alpha(self) -> Portrait:
        """`portrait` with its exact alpha. Matting is slow, so the alpha is computed lazily."""
        return with_alpha(self.portrait, self.face)

    @cached_property
    def cutout(self) -> Pixels:
        """The person alone, RGBA."""
        return cut_out(self.portrait_with_alpha, self.face)

    @property
    def kind(self) -> Kind:
        return self.portrait.kind

    @property
    def faces(self) -> int:
        """The number of faces in the image. The largest is animated."""
        return self.portrait.faces

    @property
    def unsure(self) -> bool:
        """Whether the user should check the detected landmarks."""
        return self.portrait.unsure

    @property
    def landmarks(self) -> Floats:
        """The 60 character landmarks (60, 2), in the original image's pixels."""
        return self.portrait.original_landmarks


def require_avatar(avatar: object) -> None:
    require_type("the avatar", avatar, Avatar, "Avatar.load(path) makes one")


@contextmanager
def _validate_rig(portrait: Portrait, name: str) -> Iterator[None]:
    """Check `portrait`, and turn numerical failures of the enclosed rigging into `InputError`.

    A file or the landmark editor can put a lid or a lip anywhere, and still pass `is_riggable`.
    """
    face = Face.of(portrait.points)
    left, right = face.keypoints[layout.MOUTH_CORNERS, 0]
    if right - left < _MIN_MOUTH_WIDTH:
        raise InputError(f"{name}: the landmarks of the mouth's corners must be left, then right")
    # The landmarks' interquartile box is the middle of the face. An RGB image counts as opaque.
    (left, top), (right, bottom) = np.percentile(portrait.landmarks, [25, 75], axis=0).clip(0)
    middle = np.s_[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
    if not (portrait.matte[middle].any() and portrait.image[middle][..., 3:].all(axis=-1).any()):
        raise InputError(f"{name}: the picture is blank where its landmarks lie")
    try:
        with np.errstate(invalid="raise", divide="raise"):
            yield
    except (ArithmeticError, np.linalg.LinAlgError, QhullError, cv2.error) as error:
        raise InputError(
            f"{name}: the landmarks do not outline the eyes and the mouth of a face"
        ) from error


def _open(path: FilePath) -> IO[bytes]:
    try:
        if Path(path).is_fifo():  # A pipe cannot seek.
            return io.BytesIO(Path(path).read_bytes())
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror})") from None
    except ValueError as error:  # a NUL in the name
        raise InputError(f"{path!r}: cannot be opened ({error})") from None


def _validate_paths(name: str, paths: Iterable[FilePath]) -> list[FilePath]:
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        raise InputError(f"{name} must be a list of paths; put a single one in a list too")
    for path in (paths := list(paths)):
        require_type(f"each of the {name}", path, str | PathLike)
    return paths


def _load_portrait(file: IO[bytes], name: str, options: RigOptions) -> Portrait:
    """Analyse an image, or read an `.avatar` and apply any new landmarks or kind to it."""
    if not is_avatar_file(file, name):
        return analysis.analyse_file(file, name, options)
    portrait, landmarks, kind = read_portrait(file, name), options.landmarks, options.kind
    if kind and (landmarks or kind != portrait.kind):
        landmarks = Landmarks(kind, landmarks.points if landmarks else portrait.original_landmarks)
    return analysis.with_landmarks(portrait, landmarks, name) if landmarks else portrait
