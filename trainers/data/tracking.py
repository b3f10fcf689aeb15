"""Tracking the face through a training video, and splitting the track at large moves."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.cuts import HISTOGRAM_CUT, HistogramChange
from ...engine.face.detection import find_face_mesh
from ...engine.face.tracker import CloseCrop, FaceTracker
from ...engine.footage import LONGEST_SIDE
from ...engine.media import FPS
from .sources import video_frames
from .storage import atomic_buffer

# The most that the head may move within one fixed crop.
_MAX_TRAVEL, _MAX_ZOOM = 2.0, 1.5  # eye distances, and a scale ratio
_MAX_FRAMES = 240 * FPS  # frames of a clip, whose tiles are held in memory
_CLOSE_SIDE, _CLOSE_SPAN = 320, 5  # a `CloseCrop`'s side, in pixels and in eye distances
_SEARCH_INTERVAL = 2 * FPS  # frames between searches, while there is no face


def _cache_path(folder: Path, video: Path) -> Path:
    """The cache file for a video's `meshes` and histogram `changes`, named by content hash."""
    try:
        with video.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{video}: {error.strerror}") from error
    return folder / "cache" / f"{digest[:24]}.npz"


def cached_track(folder: Path, video: Path) -> tuple[Floats, Floats]:
    """As `track_video`, but cached in the dataset, and in the pixels of `video_frames`."""
    cache = _cache_path(folder, video)
    if not cache.exists():
        meshes, changes = track_video(video)
        with atomic_buffer(cache) as file:
            np.savez(file, meshes=meshes, changes=changes)
    with np.load(cache) as arrays:
        meshes, changes = arrays["meshes"], arrays["changes"]
    return _scale_meshes(meshes, _scale_factor(next(video_frames(video)))), changes


def track_video(path: Path) -> tuple[Floats, Floats]:
    """Face meshes (frames, 478, 3), NaN with no face, and histogram distances (frames,).

    Mesh coordinates are those of the frame at the engine's default reading size, `LONGEST_SIDE`.
    """
    meshes, changes, change = [], [], HistogramChange()
    missing = np.full((layout.MESH_POINTS, 3), np.nan, np.float32)
    with FaceTracker() as wide, FaceTracker() as close:
        tracker = _SmallFaceTracker(wide, close)
        for image in video_frames(path):
            changes.append(change(image))
            mesh = tracker(image, cut=changes[-1] > HISTOGRAM_CUT)
            meshes.append(
                missing if mesh is None else _scale_meshes(mesh, 1 / _scale_factor(image))
            )
    return np.array(meshes, np.float32), np.array(changes, np.float32)


class _SmallFaceTracker:
    """Tracks a small face in a `CloseCrop`, as mediapipe finds only a face large in its image."""

    def __init__(self, wide: FaceTracker, close: FaceTracker) -> None:
        self._wide, self._close = wide, close
        self._small: Floats | None = None  # the last mesh, if it needed a crop
        self._wait = 0

    def __call__(self, image: Pixels, *, cut: bool) -> Floats | None:
        if self._small is not None:
            self._small = self._track_in_crop(image, self._small)
        mesh = self._wide(image) if self._small is None else self._small
        if mesh is not None:
            self._wait = 0
            return mesh
        self._wait -= 1
        if cut or self._wait < 0:
            found, self._wait = find_face_mesh(image)[0], _SEARCH_INTERVAL
            self._small = None if found is None else self._track_in_crop(image, found)
        return self._small

    def _track_in_crop(self, image: Pixels, last: Floats) -> Floats | None:
        span = _CLOSE_SPAN * float(layout.eye_distance(last))
        crop = CloseCrop(last[:, :2].mean(axis=0), span, _CLOSE_SIDE, cv2.BORDER_REPLICATE)
        return crop.track(self._close, image)


def _scale_factor(image: Pixels) -> float:
    """How many times larger this frame is than one read at `LONGEST_SIDE`."""
    return max(max(image.shape[:2]) / LONGEST_SIDE, 1)


def _scale_meshes(meshes: Floats, scale: float) -> Floats:
    return meshes * np.float32(scale) + np.array([0.5, 0.5, 0], np.float32) * (scale - 1)


def stationary_spans(meshes: Floats, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Split `start` to `stop` into spans, in each of which the head stays in one fixed crop."""
    while start < stop:
        piece = meshes[start : min(stop, start + _MAX_FRAMES)]
        units = layout.eye_distance(piece)
        positions = np.column_stack([piece[..., :2].mean(axis=1) / units[0], np.log(units)])
        ranges = np.maximum.accumulate(positions) - np.minimum.accumulate(positions)
        length = int((ranges < [_MAX_TRAVEL, _MAX_TRAVEL, np.log(_MAX_ZOOM)]).all(axis=1).sum())
        yield start, start + length
        start += length
