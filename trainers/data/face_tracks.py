"""Face tracks: the distinct aligned faces of one character in one segment of video.

A folder's sprites are grouped into tracks by colour. Training pairs come from within a track.
"""

import hashlib
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import crops
from ...engine.face.characters import find_character
from ...engine.face.cuts import (
    HISTOGRAM_CUT,
    HistogramChange,
    colour_histogram,
    histogram_distance,
    landmarks_jumped,
)
from ...engine.face.geometry import is_riggable
from ...engine.face.landmark_file import read_landmarks, require_single
from ...engine.fomm.landmark_image import align_face, landmark_image
from ...engine.media import FPS
from .dataset import (
    FOLDS,
    Clip,
    Dataset,
    encode_jpeg,
    to_pixel_coords,
    to_unit_coords,
    write_frames,
)
from .jobs import Job
from .review_sheet import THUMBNAIL, thumbnail_path
from .sources import open_image, video_frames
from .storage import atomic_path

_COMPARE_SIDE, _BORDER = 64, 5  # pixels: faces are compared at this size, ignoring a border
_DUPLICATE_THRESHOLD = 20  # 8-bit levels: the most that compressed copies of a drawing differ
_HISTORY, _CANDIDATES = 64, 3  # recent faces that are kept, and how many of the closest get aligned
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4)

_MIN_CONFIDENCE = 0.05  # for a face to appear on the review sheet
_KEEP_CONFIDENCE = 0.4  # for a face to be kept by default
_MIN_FACE_SIZE = 20  # pixels of a face's size, which is about its eye distance
_FRAME_STRIDE = 3  # frames between detections: most anime is drawn on threes
_STATIC_LEVELS = 6  # 8-bit levels: the largest change between two frames of a held drawing


class DuplicateFilter:
    """Rejects a face that the track already has, such as a held drawing under a camera pan."""

    def __init__(self) -> None:
        self._seen = deque[Floats](maxlen=_HISTORY)

    def is_new(self, face: Pixels) -> bool:
        small = cv2.resize(face, (_COMPARE_SIDE, _COMPARE_SIDE), interpolation=cv2.INTER_AREA)
        blurred = np.asarray(cv2.GaussianBlur(small.astype(np.float32), (0, 0), 0.8), np.float32)
        closest = sorted(self._seen, key=lambda seen: cv2.norm(seen, blurred, cv2.NORM_L1))
        differences = (_aligned_difference(seen, blurred) for seen in closest[:_CANDIDATES])
        if any(difference < _DUPLICATE_THRESHOLD for difference in differences):
            return False
        self._seen.append(blurred)
        return True


def _aligned_difference(first: Floats, second: Floats) -> float:
    """The largest pixel difference after ECC alignment, which removes the landmarks' jitter."""
    greys = [cv2.cvtColor(face, cv2.COLOR_RGB2GRAY) for face in (first, second)]
    start, inner = np.eye(2, 3, dtype=np.float32), np.s_[_BORDER:-_BORDER, _BORDER:-_BORDER]
    try:
        _, warp = cv2.findTransformECC(greys[0], greys[1], start, cv2.MOTION_AFFINE, _ECC_CRITERIA)
    except cv2.error:  # ECC raises when the images have too little in common.
        return np.inf
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(
        second, warp, (_COMPARE_SIDE,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return float(abs(moved - first)[inner].max())


def add_face_track(
    dataset: Dataset, clip: Clip, jpegs: Sequence[bytes], landmarks: ArrayLike
) -> None:
    """Store JPEG faces and their landmarks (frames, 60, 2), in unit coordinates, as `clip`."""
    clip = replace(clip, kind="shot", frames=len(jpegs))
    write_frames(dataset, clip, jpegs)
    dataset.add_arrays(clip, landmarks=np.array(landmarks, np.float32))


def assign_folds(clips: Sequence[Clip], folder: Path) -> list[Clip]:
    """Assign the characters to cross-validation folds of equal size.

    A character keeps the fold that it has in `folder`, so an earlier run's test set stays unseen.
    """
    before = Dataset.existing_clips(folder)
    trained = [clip.kind == "shot" and not clip.held_out for clip in clips]
    characters = {clip.group for clip, is_trained in zip(clips, trained, strict=True) if is_trained}
    folds = {clip.group: clip.fold for clip in before if clip.fold and clip.group in characters}
    sizes = Counter(folds.values())
    for name in sorted(characters - folds.keys(), key=_shuffle_key):
        folds[name] = min(range(1, FOLDS + 1), key=sizes.__getitem__)
        sizes[folds[name]] += 1
    return [
        replace(clip, fold=folds[clip.group] if is_trained else 0)
        for clip, is_trained in zip(clips, trained, strict=True)
    ]


def _shuffle_key(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()


def pair_count_summary(clips: Sequence[Clip]) -> str:
    def total(held_out: bool) -> str:
        tracks = [clip for clip in clips if clip.kind == "shot" and clip.held_out == held_out]
        pairs = sum(track.frames * (track.frames - 1) for track in tracks)
        return f"{pairs} of {len({track.group for track in tracks})} characters"

    return f"pairs: {total(False)} to train on, {total(True)} held out"


class _DetectedFace(NamedTuple):
    label: str
    jpeg: bytes
    landmarks: Floats  # (60, 2), in unit coordinates
    thumbnail: bytes
    confident: bool


@dataclass
class _FaceTrack:
    colours: Floats  # the first face's histogram
    faces: list[_DetectedFace] = field(default_factory=list)
    duplicates: DuplicateFilter = field(default_factory=DuplicateFilter)

    def resembles(self, aligned: Pixels) -> bool:
        return histogram_distance(self.colours, colour_histogram(aligned)) < HISTOGRAM_CUT

    def add(self, label: str, aligned: Pixels, points: Floats, confidence: float) -> None:
        if self.duplicates.is_new(aligned):
            unit_coords = to_unit_coords(points, len(aligned))
            jpeg, small = encode_jpeg(aligned, full_chroma=True), _thumbnail(aligned, unit_coords)
            self.faces.append(
                _DetectedFace(label, jpeg, unit_coords, small, confidence >= _KEEP_CONFIDENCE)
            )


def add_source_faces(dataset: Dataset, job: Job, *, size: int) -> dict[str, list]:
    """Store all of a source's faces as one clip, which `prepare_characters` cuts into tracks.

    Returns `faces`, each as (label, confident, starts a track), and `faults`, the reasons for
    skipped files.
    """
    source, errors = job.source, []
    if source.path.is_dir():
        tracks = _sprite_tracks([p for p in job.inputs if p.suffix != ".json"], size, errors)
    else:
        tracks = _video_tracks(source.path, size)
        errors += [] if tracks else [f"{source.path}: no face found"]
    faces = [face for track in tracks for face in track.faces]
    if faces:
        clip = Clip(source.name, "shot", source.group, 0, False)
        add_face_track(
            dataset, clip, [face.jpeg for face in faces], [face.landmarks for face in faces]
        )
    for index, face in enumerate(faces):
        dataset.written.append(dataset.folder / thumbnail_path(source.name, index))
        with atomic_path(dataset.written[-1]) as temporary:
            temporary.write_bytes(face.thumbnail)
    notes = [(f.label, f.confident, f is track.faces[0]) for track in tracks for f in track.faces]
    return {"faces": notes, "faults": errors}


def _sprite_tracks(paths: Sequence[Path], size: int, errors: list[str]) -> list[_FaceTrack]:
    """Sprites are unordered, so each joins the first track with a similar colour histogram."""
    tracks: list[_FaceTrack] = []
    for path in paths:
        try:
            image = open_image(path)
            found = _sidecar_landmarks(path) or _detect_face(image)
        except InputError as error:
            errors.append(str(error))
            continue
        if not found:
            errors.append(f"{path}: no face found")
            continue
        aligned, points = align_face(image, found[0], size)
        track = next((track for track in tracks if track.resembles(aligned)), None)
        if track is None:
            tracks.append(track := _FaceTrack(colour_histogram(aligned)))
        track.add(path.name, aligned, points, found[1])
    return tracks


def _video_tracks(path: Path, size: int) -> list[_FaceTrack]:
    tracks: list[_FaceTrack] = []
    last = None  # the track's last landmarks
    for frame, image, cut in _changed_frames(path):
        last = None if cut else last
        if found := _detect_face(image):
            aligned, points = align_face(image, found[0], size)
            continues = last is not None and not landmarks_jumped(last, found[0])
            if not (continues and tracks[-1].resembles(aligned)):
                tracks.append(_FaceTrack(colour_histogram(aligned)))
            minutes, seconds = divmod(frame / FPS, 60)
            tracks[-1].add(f"{minutes:.0f}:{seconds:05.2f}", aligned, points, found[1])
            last = found[0]
    return tracks


def _changed_frames(path: Path) -> Iterator[tuple[int, Pixels, bool]]:
    """(index, image, follows a cut) for each frame that is worth running the detector on."""
    change, last_small, next_due = HistogramChange(), None, 0
    for frame, image in enumerate(video_frames(path)):
        cut = change(image) > HISTOGRAM_CUT
        if cut or frame >= next_due:
            small = cv2.resize(image, (240, 160), interpolation=cv2.INTER_AREA)
            moved = last_small is None or cv2.norm(small, last_small, cv2.NORM_INF) > _STATIC_LEVELS
            if cut or moved:
                last_small, next_due = small, frame + _FRAME_STRIDE
                yield frame, image, cut


def _detect_face(image: Pixels) -> tuple[Floats, float] | None:
    """Landmarks and confidence, which is zero for a tiny face; None with no usable face."""
    face = find_character(image)
    if face and face.confidence > _MIN_CONFIDENCE and is_riggable(face.points):
        large = crops.face_box(face.points)[1] >= _MIN_FACE_SIZE
        return face.points, face.confidence * large
    return None


def _sidecar_landmarks(path: Path) -> tuple[Floats, float] | None:
    """As `_detect_face`, from the landmark file beside the image, if there is one."""
    file = path.with_suffix(".json")
    if not file.exists():
        return None
    points = require_single(read_landmarks(file), str(file)).points
    if not is_riggable(points):
        raise InputError(f"{file}: the landmarks are not a face's")
    return points, 1.0


def _thumbnail(aligned: Pixels, unit_coords: Floats) -> bytes:
    """The face, and beside it the face blended with its landmark image."""
    small = cv2.resize(aligned, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    overlay = landmark_image(to_pixel_coords(unit_coords, THUMBNAIL), THUMBNAIL)
    both = np.hstack([small, cv2.addWeighted(small, 0.55, overlay, 0.55, 0)])
    return encode_jpeg(both.astype(np.uint8, copy=False))
