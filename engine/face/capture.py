"""What a camera shows of one person, frame after frame."""

from contextlib import ExitStack
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..errors import InputError
from ..media import FPS
from ..media.affine import crop_transform, inverse, resample, transform_with_depth
from . import layout
from .cuts import CutDetector
from .head import Head
from .optical_flow import RigidHeadTracker, ShoulderTracker
from .stabiliser import Stabiliser
from .tracker import FaceTracker, detect_faces, segment_person

CameraView = Pixels | Floats | None  # an RGB image, a mesh (478, 3) in its pixels, or no face

_SEARCH_SIDE, _CLOSE_SIDE = 192, 384  # pixels
_CLOSE_VIEW = 4  # face widths


@dataclass(frozen=True, slots=True)
class TrackedFace:
    mesh: Floats  # (478, 3), picture space, less the camera's motion
    shoulders: Floats | None = None  # (2, 2): their shifts since the first, in its eye distances
    head: Head | None = None  # steadier than the mesh's own
    cuts: int = 0  # how many the video has had so far
    unstabilised: bool = False  # whether the camera's motion is unknown, as before a plain wall


class FaceCapture:
    """Tracks face, skull and shoulders. Use it from one thread at a time, and close it."""

    def __init__(self) -> None:
        self._held = ExitStack()
        self._faces = self._held.enter_context(FaceTracker())
        self._body: tuple[Stabiliser, ShoulderTracker, RigidHeadTracker] | None = None
        self._close_view: Floats | None = None
        self._misses = self._cuts = 0
        self._is_cut = CutDetector()

    def __call__(self, view: CameraView) -> TrackedFace | None:
        """For what `validate_view` returned."""
        if view is None:
            return None
        if view.dtype != np.uint8:
            return TrackedFace(np.asarray(view, np.float32))
        image = np.asarray(view, np.uint8)
        mesh = self._mesh(image)
        if mesh is None and self._misses % FPS == 0:
            self._close_view = _search(image)
            mesh = self._mesh(image)
        if mesh is None:
            self._misses += 1
            return None
        self._misses = 0
        grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
        if self._is_cut(grey, mesh):
            self._body, self._cuts = None, self._cuts + 1
        elif self._is_cut.is_stale:
            return None
        if self._body is None:
            person = (segment_person([image])[0] > 0.5) * np.uint8(255)
            first = grey, mesh, person
            self._body = Stabiliser(*first), ShoulderTracker(*first), RigidHeadTracker(*first)
        stabiliser, shoulders, skull = self._body
        steady = stabiliser(grey, mesh)
        mesh = transform_with_depth(steady, mesh)
        head, unstabilised = skull(grey, steady, mesh), not stabiliser.sees_background
        return TrackedFace(mesh, shoulders(grey, steady), head, self._cuts, unstabilised)

    def close(self) -> None:
        self._held.close()

    def _mesh(self, image: Pixels) -> Floats | None:
        if self._close_view is None:
            return self._faces(image)
        view = resample(image, self._close_view, _CLOSE_SIDE, _CLOSE_SIDE, cv2.BORDER_CONSTANT)
        if (mesh := self._faces(view)) is None:
            return None
        return transform_with_depth(inverse(self._close_view), mesh)


def validate_view(view: CameraView) -> CameraView:
    """A copy of an image or a mesh. A mesh that has no shape counts as no face."""
    if view is None:
        return None
    if isinstance(view, np.ndarray) and view.size:
        if view.dtype == np.uint8 and view.shape[2:] in ((3,), (4,)):
            return view[..., :3].copy()
        if view.dtype.kind == "f" and view.shape == (layout.MESH_POINTS, 3):
            with np.errstate(all="ignore"):
                mesh = view.astype(np.float32)
                return mesh if (abs(Head.of(mesh).to_head(mesh)) < 10).all() else None
    found = f"{view.dtype} {view.shape}" if isinstance(view, np.ndarray) else type(view).__name__
    raise InputError(
        "a camera's view must be uint8 RGB (height, width, 3) or a float mesh "
        f"({layout.MESH_POINTS}, 3), not {found}"
    )


def _search(image: Pixels) -> Floats | None:
    """The map into a close view of the largest face. The tracker alone misses distant ones."""
    side = max(image.shape[:2])
    into_search = crop_transform(0, _SEARCH_SIDE / side)
    (faces,) = detect_faces(
        [resample(image, into_search, _SEARCH_SIDE, _SEARCH_SIDE, cv2.BORDER_CONSTANT)]
    )
    if not len(faces):
        return None
    x, y, width = faces[faces[:, 2].argmax()] * side
    extent = _CLOSE_VIEW * width
    return (
        crop_transform([x - extent / 2, y - extent / 2], _CLOSE_SIDE / extent)
        if extent < side
        else None
    )
