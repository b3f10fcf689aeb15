"""Shots for the landmark driver: where they begin, which of their faces differ, and their folds."""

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
from ...engine.face.cuts import HISTOGRAM_CUT, colour_histogram, histogram_distance
from ...engine.face.geometry import is_riggable
from ...engine.face.landmark_file import read_landmarks, single
from ...engine.fomm.landmark_image import align_face, landmark_image
from ...engine.media import FPS
from . import tracking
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
from .sources import open_image
from .storage import atomic_path

_GLANCE, _RIM = 64, 5  # pixels: faces are compared at this size, but for their rim
_SAME = 20  # levels by which no place in two copies of one drawing differs, after compression
_REMEMBERED, _ALIGNED = 64, 3  # the last faces, and the likest of those that get a close look
_ALIGNING = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4)


class DuplicateFilter:
    """Tells a new face from one that the shot has shown, even if the camera has moved since."""

    def __init__(self) -> None:
        self._seen = deque[Floats](maxlen=_REMEMBERED)

    def is_new(self, face: Pixels) -> bool:
        small = cv2.resize(face, (_GLANCE, _GLANCE), interpolation=cv2.INTER_AREA)
        glance = np.asarray(cv2.GaussianBlur(small.astype(np.float32), (0, 0), 0.8), np.float32)
        likest = sorted(self._seen, key=lambda seen: cv2.norm(seen, glance, cv2.NORM_L1))
        if any(_aligned_difference(seen, glance) < _SAME for seen in likest[:_ALIGNED]):
            return False
        self._seen.append(glance)
        return True


def _aligned_difference(first: Floats, second: Floats) -> float:
    """The greatest difference at any place, once the landmarks' jitter has been taken out."""
    greys = [cv2.cvtColor(face, cv2.COLOR_RGB2GRAY) for face in (first, second)]
    start, inner = np.eye(2, 3, dtype=np.float32), np.s_[_RIM:-_RIM, _RIM:-_RIM]
    try:
        _, warp = cv2.findTransformECC(greys[0], greys[1], start, cv2.MOTION_AFFINE, _ALIGNING)
    except cv2.error:  # It raises if the two have too little in common.
        return np.inf
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(
        second, warp, (_GLANCE,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return float(abs(moved - first)[inner].max())


def add_face_track(dataset: Dataset, take: Clip, jpegs: Sequence[bytes], shares: ArrayLike) -> None:
    """`take` names the shot; its length is that of its faces and their landmarks."""
    take = replace(take, kind="shot", frames=len(jpegs))
    write_frames(dataset, take, jpegs)
    dataset.add_arrays(take, landmarks=np.array(shares, np.float32))


def assign_folds(takes: Sequence[Clip], folder: Path) -> list[Clip]:
    """Deal the characters into folds of equal size.

    A character keeps the fold that it has in `folder`, so that no earlier run has seen its test.
    """
    before = Dataset.existing_clips(folder)
    trained = [take.kind == "shot" and not take.held_out for take in takes]
    characters = {take.group for take, dealt in zip(takes, trained, strict=True) if dealt}
    folds = {take.group: take.fold for take in before if take.fold and take.group in characters}
    sizes = Counter(folds.values())
    for name in sorted(characters - folds.keys(), key=_shuffle_key):
        folds[name] = min(range(1, FOLDS + 1), key=sizes.__getitem__)
        sizes[folds[name]] += 1
    return [
        replace(take, fold=folds[take.group] if dealt else 0)
        for take, dealt in zip(takes, trained, strict=True)
    ]


def _shuffle_key(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()


def pair_totals(takes: Sequence[Clip]) -> str:
    def total(held_out: bool) -> str:
        shots = [take for take in takes if take.kind == "shot" and take.held_out == held_out]
        pairs = sum(shot.frames * (shot.frames - 1) for shot in shots)
        return f"{pairs} of {len({shot.group for shot in shots})} characters"

    return f"pairs: {total(False)} to train on, {total(True)} held out"


# MERGED:
# The different faces in one video or one folder of sprites, normalised and divided into shots.


_POSSIBLE, _SURE = 0.05, 0.4  # confidence: a face between these is shown, and starts as dropped
_SMALLEST = 20  # pixels of a face's size, which is about its eye distance
_EVERY = 3  # frames between looks: most anime is drawn on threes
_STILL = 6  # levels by which no place in a small copy of a held frame changes
_JUMP, _ZOOM = 1.0, 1.5  # face sizes, and a ratio, between two looks: it is another face


class _DetectedFace(NamedTuple):
    label: str
    jpeg: bytes
    shares: Floats
    thumbnail: bytes
    sure: bool


@dataclass
class _FaceTrack:
    colours: Floats  # of its first face
    faces: list[_DetectedFace] = field(default_factory=list)
    held: DuplicateFilter = field(default_factory=DuplicateFilter)

    def resembles(self, square: Pixels) -> bool:
        return histogram_distance(self.colours, colour_histogram(square)) < HISTOGRAM_CUT

    def add(self, label: str, square: Pixels, points: Floats, confidence: float) -> None:
        if self.held.is_new(square):
            shares = to_unit_coords(points, len(square))
            jpeg, small = encode_jpeg(square, inked=True), _thumbnail(square, shares)
            self.faces.append(_DetectedFace(label, jpeg, shares, small, confidence >= _SURE))


def add_source_faces(dataset: Dataset, job: Job, *, size: int) -> dict[str, list]:
    """Store all of a source's faces as one take, from which `casting` cuts the shots.

    Returns `faces`, each a label, whether it is kept and whether it starts a shot; and `faults`.
    """
    source, faults = job.source, []
    if source.path.is_dir():
        shots = _sprite_tracks([p for p in job.inputs if p.suffix != ".json"], size, faults)
    else:
        shots = _video_tracks(source.path, size)
        faults += [] if shots else [f"{source.path}: no face found"]
    faces = [face for shot in shots for face in shot.faces]
    if faces:
        take = Clip(source.name, "shot", source.group, 0, False)
        add_face_track(
            dataset, take, [face.jpeg for face in faces], [face.shares for face in faces]
        )
    for index, face in enumerate(faces):
        dataset.written.append(dataset.folder / thumbnail_path(source.name, index))
        with atomic_path(dataset.written[-1]) as draft:
            draft.write_bytes(face.thumbnail)
    notes = [(f.label, f.sure, f is shot.faces[0]) for shot in shots for f in shot.faces]
    return {"faces": notes, "faults": faults}


def _sprite_tracks(paths: Sequence[Path], size: int, faults: list[str]) -> list[_FaceTrack]:
    """Sprites come in no order, so each joins the first shot whose colours it has."""
    shots: list[_FaceTrack] = []
    for path in paths:
        try:
            picture = open_image(path)
            found = _sidecar_landmarks(path) or _detect_face(picture)
        except InputError as error:
            faults.append(str(error))
            continue
        if not found:
            faults.append(f"{path}: no face found")
            continue
        square, points = align_face(picture, found[0], size)
        shot = next((shot for shot in shots if shot.resembles(square)), None)
        if shot is None:
            shots.append(shot := _FaceTrack(colour_histogram(square)))
        shot.add(path.name, square, points, found[1])
    return shots


def _video_tracks(path: Path, size: int) -> list[_FaceTrack]:
    shots: list[_FaceTrack] = []
    last = None  # the shot's last landmarks
    for frame, picture, cut in _changed_frames(path):
        last = None if cut else last
        if found := _detect_face(picture):
            square, points = align_face(picture, found[0], size)
            if last is None or _jumped(last, found[0]) or not shots[-1].resembles(square):
                shots.append(_FaceTrack(colour_histogram(square)))
            minutes, seconds = divmod(frame / FPS, 60)
            shots[-1].add(f"{minutes:.0f}:{seconds:05.2f}", square, points, found[1])
            last = found[0]
    return shots


def _changed_frames(path: Path) -> Iterator[tuple[int, Pixels, bool]]:
    """The frames that are worth a look, and whether each is the first after a cut."""
    before, seen, due = None, None, 0
    for frame, picture in enumerate(tracking.video_frames(path)):
        colours = colour_histogram(picture)
        cut, before = before is None or histogram_distance(before, colours) > HISTOGRAM_CUT, colours
        if cut or frame >= due:
            small = cv2.resize(picture, (240, 160), interpolation=cv2.INTER_AREA)
            if cut or seen is None or cv2.norm(small, seen, cv2.NORM_INF) > _STILL:
                seen, due = small, frame + _EVERY
                yield frame, picture, cut


def _detect_face(picture: Pixels) -> tuple[Floats, float] | None:
    face = find_character(picture)
    if face and face.confidence > _POSSIBLE and is_riggable(face.points):
        large = crops.face_box(face.points)[1] >= _SMALLEST
        return face.points, face.confidence * large
    return None


def _sidecar_landmarks(picture: Path) -> tuple[Floats, float] | None:
    """From a landmark file beside the picture, if there is one."""
    file = picture.with_suffix(".json")
    if not file.exists():
        return None
    points = single(read_landmarks(file), str(file)).points
    if not is_riggable(points):
        raise InputError(f"{file}: the landmarks are not a face's")
    return points, 1.0


def _jumped(before: Floats, after: Floats) -> bool:
    (start, was, _), (end, now, _) = crops.face_box(before), crops.face_box(after)
    return bool(np.hypot(*(end - start)) > _JUMP * was or not 1 / _ZOOM < now / was < _ZOOM)


def _thumbnail(square: Pixels, shares: Floats) -> bytes:
    """The face, and beside it the face under its landmark image."""
    small = cv2.resize(square, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    marks = landmark_image(to_pixel_coords(shares, THUMBNAIL), THUMBNAIL)
    both = np.hstack([small, cv2.addWeighted(small, 0.55, marks, 0.55, 0)])
    return encode_jpeg(both.astype(np.uint8, copy=False))
