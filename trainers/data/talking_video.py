"""Cutting one talking video into clips: stretches of one face with its own voice, in sync."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.cuts import find_cuts
from ...engine.face.geometry import Face
from ...engine.face.head import Head
from ...engine.face.landmarks import Kind
from ...engine.face.layout import as_landmarks
from ...engine.fomm.landmark_image import align_face
from ...engine.footage import has_audio
from ...engine.framing import frame_transform
from ...engine.media import FPS
from ...engine.media.affine import compose, crop_transform, resample, transform
from ...engine.render.tiles import MOUTH, TILES
from ...engine.settings import ViewSettings
from . import audio_features, av_sync, tracking
from .dataset import MIN_FRAMES, Clip, Dataset, encode_jpeg, to_unit_coords, write_frames
from .face_tracks import DuplicateFilter, add_face_track
from .jobs import Job
from .sources import load_audio, video_frames

_STILL_SIDE = 192  # pixels
_STILL_SPAN = 2.6  # eye distances
_STILL_EVERY = 5 * FPS
_TRACK_EVERY = 9  # frames; about two syllables


def add_video(dataset: Dataset, job: Job, *, size: int, in_sync: bool) -> str:
    """Add the video's clips, and return a line for the report."""
    source, path = job.source, job.source.path
    if not has_audio(path):
        raise InputError(f"{path}: the video has no sound")
    audio = load_audio(path)
    meshes, changes = tracking.cached_track(dataset.folder, path)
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
    pieces = (
        p for a, b in pairwise(edges) if usable[a] for p in tracking.stationary_spans(meshes, a, b)
    )
    spans = [(start, stop) for start, stop in pieces if stop - start >= MIN_FRAMES]
    images, consumed = video_frames(path), 0
    for start, stop in spans:
        clip = Clip(f"{source.name}-{start}", "video", source.group, stop - start, False)
        mesh, head = meshes[start:stop], Head.of(meshes[start:stop])
        clip_images, consumed = islice(images, start - consumed, stop - consumed), stop
        clip_audio = audio[start * BLOCK_SIZE : stop * BLOCK_SIZE]
        dataset.add(
            clip,
            clip_audio,
            windows=audio_features.frame_windows(clip_audio).astype(np.float16),
            keypoints=head.keypoints(mesh),
            pose=head.pose_from(Head.of(mesh[0])),
            gap=gap[start:stop],
            **store_images(dataset, clip, clip_images, mesh, size),
        )
    moved = f"moved {round(-1000 * delay):+d} ms" if checked else "taken as in sync"
    return (
        f"kept {sum(b - a for a, b in spans) / FPS:.1f} of {frames / FPS:.1f} s; "
        f"clips: {len(spans)}, cuts: {len(cuts)}, sound {moved}, "
        f"no face {faceless.sum() / FPS:.1f} s, another voice {dubbed.sum() / FPS:.1f} s"
    )


class _Subject(NamedTuple):
    """The parts of an avatar that `frame_transform` reads."""

    picture: Pixels
    face: Face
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
            if frame % _TRACK_EVERY == 0:
                aligned, points = align_face(image, as_landmarks(mesh), size)
                if duplicates.is_new(aligned):
                    faces.append(encode_jpeg(aligned))
                    landmarks.append(to_unit_coords(points, size))
            if crop is None:
                crop = frame_transform(_Subject(image, _mean_face(meshes)), ViewSettings(size))[0]
            mouth = face.projection @ MOUTH.plane(face.points[:, :2], MOUTH.depth(face))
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
    span = _STILL_SPAN * face.unit
    scale = _STILL_SIDE / span
    crop = crop_transform(mesh[:, :2].mean(axis=0) - span / 2, scale)
    still_mesh = np.column_stack([transform(crop, mesh[:, :2]), mesh[:, 2] * scale])
    return resample(image, crop, _STILL_SIDE, _STILL_SIDE), still_mesh
