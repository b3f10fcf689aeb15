"""Cutting one talking video into clips: stretches of one face with its own voice, in sync.

`add_video` tracks the face, corrects the audio's offset, splits the track, and stores each clip.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.cuts import HISTOGRAM_CUT, HistogramChange, find_cuts
from ...engine.face.detection import find_face_mesh
from ...engine.face.geometry import Face
from ...engine.face.head import HeadTransform
from ...engine.face.landmarks import Kind
from ...engine.face.layout import as_landmarks
from ...engine.face.tracker import FaceCrop, FaceTracker
from ...engine.fomm.landmark_image import align_face
from ...engine.footage import LONGEST_SIDE, has_audio
from ...engine.framing import frame_transform
from ...engine.media import FPS
from ...engine.media.affine import compose, crop_transform, resample, transform
from ...engine.render.tiles import MOUTH, TILES
from ...engine.settings import ViewSettings
from . import audio_features, av_sync
from .dataset import MIN_FRAMES, Clip, Dataset, encode_jpeg, to_unit_coords, write_frames
from .face_tracks import DuplicateFilter, add_face_track
from .jobs import Job
from .sources import load_audio, video_frames
from .storage import atomic_buffer

# The most that the head may move within one fixed crop.
_MAX_TRAVEL, _MAX_ZOOM = 2.0, 1.5  # eye distances, and a scale ratio
_MAX_FRAMES = 240 * FPS  # frames of a clip, whose tiles are held in memory
_CROP_SIDE, _CROP_SPAN = 320, 5  # a `FaceCrop`'s side, in pixels and in eye distances
_SEARCH_INTERVAL = 2 * FPS  # frames between searches, while there is no face

_STILL_SIDE = 192  # pixels
_STILL_SPAN = 2.6  # eye distances
_STILL_EVERY = 5 * FPS
_FACE_TRACK_STRIDE = 9  # frames between a face track's faces: about two syllables


def add_video(dataset: Dataset, job: Job, *, size: int, in_sync: bool) -> str:
    """Add the video's clips, and return a line for the report."""
    source, path = job.source, job.source.path
    if not has_audio(path):
        raise InputError(f"{path}: the video has no sound")
    audio = load_audio(path)
    meshes, changes = _cached_track(dataset.folder, path)
    frames = min(len(meshes), len(audio) // BLOCK_SIZE)
    if frames < MIN_FRAMES or not audio.any():
        raise InputError(f"{path}: less than a second of video with sound")
    meshes, changes, audio = meshes[:frames], changes[:frames], audio[: frames * BLOCK_SIZE]
    gap = layout.mesh_lip_gap(meshes)
    faceless, dubbed, delay = np.isnan(gap), np.zeros(frames, bool), 0.0
    if faceless.all():
        raise InputError(f"{path}: no face found")
    checked = not in_sync and (~faceless).sum() >= av_sync.MIN_SYNC_FRAMES
    if checked:
        delay = av_sync.audio_delay(audio_features.predict_lip_gap(audio), gap)
        audio = av_sync.shift_earlier(audio, round(delay * SAMPLE_RATE))
        dubbed = av_sync.dubbed_frames(audio_features.predict_lip_gap(audio), gap) & ~faceless
    cuts = find_cuts(meshes, changes)
    # Shifting the audio leaves frames at one end without any.
    with_audio = av_sync.shift_earlier(np.ones(frames, np.float32), round(delay * FPS)) > 0
    usable = ~faceless & ~dubbed & with_audio
    edges = sorted({0, frames, *cuts, *(np.flatnonzero(np.diff(usable)) + 1).tolist()})
    pieces = (p for a, b in pairwise(edges) if usable[a] for p in stationary_spans(meshes, a, b))
    spans = [(start, stop) for start, stop in pieces if stop - start >= MIN_FRAMES]
    images, consumed = video_frames(path), 0
    for start, stop in spans:
        clip = Clip(f"{source.name}-{start}", "video", source.group, stop - start, False)
        mesh, head = meshes[start:stop], HeadTransform.of(meshes[start:stop])
        clip_images, consumed = islice(images, start - consumed, stop - consumed), stop
        clip_audio = audio[start * BLOCK_SIZE : stop * BLOCK_SIZE]
        dataset.add(
            clip,
            clip_audio,
            windows=audio_features.frame_windows(clip_audio).astype(np.float16),
            keypoints=head.keypoints(mesh),
            pose=head.pose_from(HeadTransform.of(mesh[0])),
            gap=gap[start:stop],
            **store_images(dataset, clip, clip_images, mesh, size),
        )
    moved = f"moved {round(-1000 * delay):+d} ms" if checked else "taken as in sync"
    return (
        f"kept {sum(b - a for a, b in spans) / FPS:.1f} of {frames / FPS:.1f} s; "
        f"clips: {len(spans)}, cuts: {len(cuts)}, sound {moved}, "
        f"no face {faceless.sum() / FPS:.1f} s, another voice {dubbed.sum() / FPS:.1f} s"
    )


def _cache_path(folder: Path, video: Path) -> Path:
    """The cache file for a video's `meshes` and histogram `changes`, named by content hash."""
    try:
        with video.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{video}: {error.strerror}") from error
    return folder / "cache" / f"{digest[:24]}.npz"


def _cached_track(folder: Path, video: Path) -> tuple[Floats, Floats]:
    """As `_track_video`, but cached in the dataset, and in the pixels of `video_frames`."""
    cache = _cache_path(folder, video)
    if not cache.exists():
        meshes, changes = _track_video(video)
        with atomic_buffer(cache) as file:
            np.savez(file, meshes=meshes, changes=changes)
    with np.load(cache) as arrays:
        meshes, changes = arrays["meshes"], arrays["changes"]
    return _scale_meshes(meshes, _scale_factor(next(video_frames(video)))), changes


def _track_video(path: Path) -> tuple[Floats, Floats]:
    """Face meshes (frames, 478, 3), NaN with no face, and histogram distances (frames,).

    Mesh coordinates are those of the frame at the engine's default reading size, `LONGEST_SIDE`.
    """
    meshes, changes, change = [], [], HistogramChange()
    missing = np.full((layout.MESH_POINTS, 3), np.nan, np.float32)
    with FaceTracker() as full_frame, FaceTracker() as cropped:
        tracker = _SmallFaceTracker(full_frame, cropped)
        for image in video_frames(path):
            changes.append(change(image))
            mesh = tracker(image, cut=changes[-1] > HISTOGRAM_CUT)
            meshes.append(
                missing if mesh is None else _scale_meshes(mesh, 1 / _scale_factor(image))
            )
    return np.array(meshes, np.float32), np.array(changes, np.float32)


class _SmallFaceTracker:
    """Tracks a small face in a `FaceCrop`, as mediapipe finds only a face large in its image."""

    def __init__(self, full_frame: FaceTracker, cropped: FaceTracker) -> None:
        self._full_frame, self._cropped = full_frame, cropped
        self._cropped_mesh: Floats | None = None  # the last mesh, if it needed a crop
        self._frames_to_search = 0

    def __call__(self, image: Pixels, *, cut: bool) -> Floats | None:
        if self._cropped_mesh is not None:
            self._cropped_mesh = self._track_in_crop(image, self._cropped_mesh)
        mesh = self._full_frame(image) if self._cropped_mesh is None else self._cropped_mesh
        if mesh is not None:
            self._frames_to_search = 0
            return mesh
        self._frames_to_search -= 1
        if cut or self._frames_to_search < 0:
            found, self._frames_to_search = find_face_mesh(image)[0], _SEARCH_INTERVAL
            self._cropped_mesh = None if found is None else self._track_in_crop(image, found)
        return self._cropped_mesh

    def _track_in_crop(self, image: Pixels, last: Floats) -> Floats | None:
        span = _CROP_SPAN * float(layout.eye_distance(last))
        crop = FaceCrop(last[:, :2].mean(axis=0), span, _CROP_SIDE, cv2.BORDER_REPLICATE)
        return crop.track(self._cropped, image)


def _scale_factor(image: Pixels) -> float:
    """How many times larger this frame is than one read at `LONGEST_SIDE`."""
    return max(max(image.shape[:2]) / LONGEST_SIDE, 1)


def _scale_meshes(meshes: Floats, scale: float) -> Floats:
    return meshes * np.float32(scale) + np.array([0.5, 0.5, 0], np.float32) * (scale - 1)


def stationary_spans(meshes: Floats, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Split `start` to `stop` into spans, in each of which the head stays in one fixed crop."""
    while start < stop:
        piece = meshes[start : min(stop, start + _MAX_FRAMES)]
        eye_distances = layout.eye_distance(piece)
        positions = np.column_stack(
            [piece[..., :2].mean(axis=1) / eye_distances[0], np.log(eye_distances)]
        )
        ranges = np.maximum.accumulate(positions) - np.minimum.accumulate(positions)
        length = int((ranges < [_MAX_TRAVEL, _MAX_TRAVEL, np.log(_MAX_ZOOM)]).all(axis=1).sum())
        yield start, start + length
        start += length


class _Subject(NamedTuple):
    """The parts of an avatar that `frame_transform` reads."""

    picture: Pixels
    framed_face: Face
    kind: Kind = "photo"


def store_images(
    dataset: Dataset, clip: Clip, images: Iterable[Pixels], meshes: Floats, size: int
) -> dict[str, NDArray]:
    """Write a clip's frames and its face track, and return its other image arrays.

    The frames are one fixed square crop, framed as a call is.

    - `mouths` (frames, 2, 3): affine maps from mouth tile texels to the crop's unit coordinates.
    - Each tile's name: (frames, height, width, 3).
    - `stills`: face crops that stand in for a user's image, with their `still_meshes` and their
      indices, `still_frames`.
    """
    count = len(meshes) // _STILL_EVERY + 1
    chosen = ((np.arange(count) + 0.5) * len(meshes) / count).astype(int)
    arrays = defaultdict[str, list[NDArray]](list)
    duplicates, faces, landmarks = DuplicateFilter(), [], []

    def frames() -> Iterator[bytes]:
        crop = None
        for frame, (mesh, image) in enumerate(zip(meshes, images, strict=False)):
            face = Face.of(mesh)
            for name, tile in TILES.items():
                arrays[name].append(tile.crop(image, face))
            if frame in chosen:
                still, still_mesh = _crop_still(image, mesh, face)
                arrays["stills"].append(still)
                arrays["still_meshes"].append(still_mesh)
            if frame % _FACE_TRACK_STRIDE == 0:
                aligned, points = align_face(image, as_landmarks(mesh), size)
                if duplicates.is_new(aligned):
                    faces.append(encode_jpeg(aligned))
                    landmarks.append(to_unit_coords(points, size))
            if crop is None:
                crop = frame_transform(_Subject(image, _mean_face(meshes)), ViewSettings(size))[0]
            mouth = face.projection @ MOUTH.plane(face.keypoints[:, :2], MOUTH.depth(face))
            unit_coords = (compose(crop, mouth) + np.array([0, 0, 0.5])) / size
            arrays["mouths"].append(unit_coords.astype(np.float32))
            yield encode_jpeg(resample(image, crop, size, size))

    write_frames(dataset, clip, frames())
    if len(faces) > 1:
        add_face_track(dataset, replace(clip, name=f"{clip.name}-faces"), faces, landmarks)
    return {name: np.stack(rows) for name, rows in arrays.items()} | {"still_frames": chosen}


def _mean_face(meshes: Floats) -> Face:
    """The mean face, centred in the range over which the head moves."""
    centres = meshes.mean(axis=1)
    midway = (centres.min(axis=0) + centres.max(axis=0)) / 2
    return Face.of(meshes.mean(axis=0) + midway - centres.mean(axis=0))


def _crop_still(image: Pixels, mesh: Floats, face: Face) -> tuple[Pixels, Floats]:
    """A square crop round the face, and the mesh in the crop's pixels."""
    span = _STILL_SPAN * face.eye_distance
    scale = _STILL_SIDE / span
    crop = crop_transform(mesh[:, :2].mean(axis=0) - span / 2, scale)
    still_mesh = np.column_stack([transform(crop, mesh[:, :2]), mesh[:, 2] * scale])
    return resample(image, crop, _STILL_SIDE, _STILL_SIDE), still_mesh
