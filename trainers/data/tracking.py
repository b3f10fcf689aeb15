"""Following the face through a video, and finding the stretches that can be trained on."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.cuts import HISTOGRAM_CUT, colour_histogram, face_jumped, histogram_distance
from ...engine.face.detection import find_face_mesh
from ...engine.face.tracker import FaceTracker
from ...engine.footage import LONGEST_SIDE, read_pictures
from ...engine.media import FPS
from ...engine.media.affine import crop_transform, resample
from .storage import atomic_buffer

MAX_SIDE = 1920  # pixels along a picture's longer side

_ROAMING, _ZOOMING = 2.0, 1.5  # eye distances, and a ratio: more would not fit one fixed square
_LONGEST = 240 * FPS  # frames of a take, whose tiles are held in memory
_CLOSE_SIDE, _CLOSE_SPAN = 320, 5  # a close view of a small face, in pixels and in eye distances
_PATIENCE = 2 * FPS  # frames between searches, while there is no face


def tracking_cache(folder: Path, video: Path) -> Path:
    """Where a video's `meshes` and colour `changes` are kept. The name follows its content."""
    try:
        with video.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{video}: {error.strerror}") from error
    return folder / "cache" / f"{digest[:24]}.npz"


def cached_track(folder: Path, video: Path) -> tuple[Floats, Floats]:
    """As `track_video`, through the dataset's cache, and in the pixels of `video_frames`."""
    cache = tracking_cache(folder, video)
    if not cache.exists():
        meshes, changes = track_video(video)
        with atomic_buffer(cache) as file:
            np.savez(file, meshes=meshes, changes=changes)
    with np.load(cache) as arrays:
        meshes, changes = arrays["meshes"], arrays["changes"]
    return _scale_meshes(meshes, _scale_factor(next(video_frames(video)))), changes


def video_frames(path: Path) -> Iterator[Pixels]:
    return read_pictures(path, longest_side=MAX_SIDE)


def track_video(path: Path) -> tuple[Floats, Floats]:
    """Meshes (frames, 478, 3), NaN where there is no face, and each frame's change of colour.

    The meshes are in the pixels of a picture of at most `LONGEST_SIDE`.
    """
    meshes, changes, before = [], [], None
    missing = np.full((layout.MESH_POINTS, 3), np.nan, np.float32)
    with FaceTracker() as wide, FaceTracker() as close:
        follower = _ZoomingTracker(wide, close)
        for picture in video_frames(path):
            colours = colour_histogram(picture)
            changes.append(0 if before is None else histogram_distance(before, colours))
            mesh, before = follower(picture, cut=changes[-1] > HISTOGRAM_CUT), colours
            meshes.append(
                missing if mesh is None else _scale_meshes(mesh, 1 / _scale_factor(picture))
            )
    return np.array(meshes, np.float32), np.array(changes, np.float32)


class _ZoomingTracker:
    """The tracker finds only a face that is large in its picture. A small one gets a close view."""

    def __init__(self, wide: FaceTracker, close: FaceTracker) -> None:
        self._wide, self._close = wide, close
        self._small: Floats | None = None  # the last mesh, if it needed a close view
        self._wait = 0

    def __call__(self, picture: Pixels, *, cut: bool) -> Floats | None:
        if self._small is not None:
            self._small = self._near(picture, self._small)
        mesh = self._wide(picture) if self._small is None else self._small
        if mesh is not None:
            self._wait = 0
            return mesh
        self._wait -= 1
        if cut or self._wait < 0:
            found, self._wait = find_face_mesh(picture)[0], _PATIENCE
            self._small = None if found is None else self._near(picture, found)
        return self._small

    def _near(self, picture: Pixels, last: Floats) -> Floats | None:
        span = _CLOSE_SPAN * float(layout.eye_distance(last))
        corner, scale = last[:, :2].mean(axis=0) - span / 2, _CLOSE_SIDE / span
        mesh = self._close(
            resample(picture, crop_transform(corner, scale), _CLOSE_SIDE, _CLOSE_SIDE)
        )
        return None if mesh is None else _scale_meshes(mesh, 1 / scale) + np.append(corner, 0)


def _scale_factor(picture: Pixels) -> float:
    return max(max(picture.shape[:2]) / LONGEST_SIDE, 1)


def _scale_meshes(meshes: Floats, scale: float) -> Floats:
    return meshes * np.float32(scale) + np.array([0.5, 0.5, 0], np.float32) * (scale - 1)


def find_cuts(meshes: Floats, changes: Floats) -> list[int]:
    """The frames that start a new shot: the colours change, or the face jumps.

    A call needs both, as a false cut would upset it. Here, one that is missed would be learnt.
    """
    jumps = face_jumped(meshes[:-1], meshes[1:])
    return (np.flatnonzero(jumps | (changes[1:] > HISTOGRAM_CUT)) + 1).tolist()


def stationary_spans(meshes: Floats, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """A span of frames in pieces, in each of which the head stays within one fixed square."""
    while start < stop:
        piece = meshes[start : min(stop, start + _LONGEST)]
        units = layout.eye_distance(piece)
        places = np.column_stack([piece[..., :2].mean(axis=1) / units[0], np.log(units)])
        ranges = np.maximum.accumulate(places) - np.minimum.accumulate(places)
        length = int((ranges < [_ROAMING, _ROAMING, np.log(_ZOOMING)]).all(axis=1).sum())
        yield start, start + length
        start += length
