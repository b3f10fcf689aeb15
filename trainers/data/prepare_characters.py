"""`lipflap prepare --driver landmark`: face tracks from videos, sprites and drawn characters."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...engine.errors import InputError
from ...engine.fomm.landmark_image import align_face
from ...engine.media.alpha import ANALYSIS_GREY
from .dataset import SIZE, Clip, Dataset, encode_jpeg, read_jpegs, to_unit_coords
from .face_tracks import add_face_track, add_source_faces, assign_folds, pair_count_summary
from .jobs import Job, JobResult, run_jobs
from .review_sheet import (
    CHOICES_FILE,
    SHEET,
    FaceReview,
    SheetEntry,
    read_choices,
    thumbnail_path,
    write_choices,
    write_sheet,
)
from .sources import IMAGES, VIDEOS, SourceFile, Split, files_under, require_dataset_folder

_SYNTHETIC_BATCH = 4  # characters per worker call
_SYNTHETIC_FACES = 8  # per character
_TURN_STD = 0.3  # the standard deviation of an image's head turn about its design's
_CANVAS = 3.4  # half-widths of the face: room for the aligned crop of any design


@dataclass(frozen=True)
class CharacterSources:
    root: Path | None  # videos and sprites; a folder's name is its character's
    split: Split = field(default_factory=Split)
    choices: Path | None = None  # saved from the review sheet
    drawn: int = 0  # how many synthetic characters to add
    size: int = SIZE
    seed: int = 0


def prepare_characters(
    sources: CharacterSources, folder: Path, workers: int | None = None
) -> list[str]:
    """Write the dataset and its review sheet, and return the report.

    Faces that an earlier run in the folder found are not detected again, and its choices still
    apply.
    """
    given = read_choices(sources.choices) if sources.choices else {}
    jobs, report = _jobs(sources)
    require_dataset_folder(folder, "shot")
    earlier = read_choices(folder / CHOICES_FILE) if (folder / CHOICES_FILE).exists() else {}
    choices = earlier | given
    results = run_jobs(partial(add_source_faces, size=sources.size), jobs, folder, workers)
    entries = [
        _entries(job.source, result, choices) for job, result in zip(jobs, results, strict=True)
    ]
    if given and given.keys().isdisjoint(face.name for faces in entries for face in faces):
        raise InputError(f"{sources.choices}: is about none of the faces under {sources.root}")

    dataset, sections = Dataset(folder), []
    for (source, *_), result, faces in zip(jobs, results, entries, strict=True):
        errors = [result.error] if result.error else result.notes["faults"]
        report += [f"skipped {error}" for error in errors]
        if faces:
            summary = _add_reviewed_tracks(dataset, source, result.clips[0], faces)
            report.append(f"{source.path}: {summary}")
            sections.append((source.label, faces))
    dataset.clips += _synthetic_tracks(sources, folder, workers)
    if sections:
        write_sheet(folder, sections)
    if not dataset.clips:
        reason = f"see {folder / SHEET}" if sections else (report or ["every file is skipped"])[0]
        raise InputError(f"{sources.root}: no shot has two different faces ({reason})")
    if given:
        write_choices(folder / CHOICES_FILE, choices)
    dataset.clips = assign_folds(dataset.clips, folder)
    report.append(pair_count_summary(dataset.clips))
    if sections:
        report.append(f"To drop bad faces and mend shots, open {folder / SHEET}")
    dataset.save(report)
    return report


def _jobs(sources: CharacterSources) -> tuple[list[Job], list[str]]:
    """A job for each video and each folder of sprites, and lines for the report."""
    if sources.root is None:
        return [], sources.split.check_patterns([])
    lines: list[str] = []
    paths = files_under(sources.root, IMAGES, VIDEOS, report=lines.append)
    jobs, folders = [], defaultdict[tuple[Path, bool], list[SourceFile]](list)
    for source in sources.split.sources(sources.root, "shot", paths):
        if _is_sprite(source.path):
            folders[source.path.parent, source.held_out].append(source)
        else:
            jobs.append(Job(source, [source.path], [sources.size]))
    for (path, _), sprites in folders.items():
        label = sprites[0].label.rpartition("/")[0] or "."
        inputs = [file for s in sprites for file in (s.path, s.path.with_suffix(".json"))]
        jobs.append(Job(sprites[0]._replace(path=path, label=label), inputs, [sources.size]))
    lines += sources.split.check_lists(sources.root, paths)
    lines += sources.split.check_patterns([(sources.root, paths)])
    return sorted(jobs, key=lambda job: job.source.path), lines


def _is_sprite(path: Path) -> bool:
    """An animated GIF or AVIF is an image too, but gives more faces as a video."""
    named = path.suffix.lower() in IMAGES.usual_suffixes
    return named or (not VIDEOS.matches(path) and IMAGES.matches(path))


def _entries(
    source: SourceFile, result: JobResult, choices: dict[str, FaceReview]
) -> list[SheetEntry]:
    """A source's faces, each with its saved review or else the detector's default."""
    if result.error:
        return []
    entries = []
    for index, (label, confident, starts) in enumerate(result.notes["faces"]):
        name, thumbnail = f"{source.label}/{label}", thumbnail_path(source.name, index)
        review = choices.get(name, FaceReview(confident, starts, source.group))
        entries.append(SheetEntry(name, label, thumbnail, confident, review))
    return entries


def _add_reviewed_tracks(
    dataset: Dataset, source: SourceFile, all_faces: Clip, faces: list[SheetEntry]
) -> str:
    """Cut a source's faces into the reviewed tracks, and return a line for the report."""
    landmarks, first = dataset.array(all_faces, "landmarks"), len(dataset.clips)
    for character, kept in _reviewed_tracks(faces):
        jpegs = list(read_jpegs(dataset, all_faces, kept))
        # Content-hashed names keep the old index valid until the new one replaces it.
        digest = hashlib.sha256(b"".join([landmarks[kept].tobytes(), *jpegs])).hexdigest()[:8]
        track = replace(
            all_faces, name=f"{all_faces.name}-{digest}", group=character, held_out=source.held_out
        )
        add_face_track(dataset, track, jpegs, landmarks[kept])
    tracks = dataset.clips[first:]
    return (
        f"kept {sum(track.frames for track in tracks)} of {len(faces)} different faces; "
        f"shots: {len(tracks)}, unsure: {sum(not face.confident for face in faces)}"
    )


def _reviewed_tracks(faces: list[SheetEntry]) -> Iterator[tuple[str, list[int]]]:
    """The character and kept face indices of each track that has at least one pair."""
    starts = {index for index, face in enumerate(faces) if face.review.starts}
    for start, stop in pairwise(sorted({0, *starts, len(faces)})):
        kept = [index for index in range(start, stop) if faces[index].review.keep]
        if len(kept) > 1:
            yield faces[start].review.character, kept


def _synthetic_tracks(sources: CharacterSources, folder: Path, workers: int | None) -> list[Clip]:
    if not sources.drawn:
        return []
    names = [f"drawn-{sources.seed}-{number}" for number in range(sources.drawn)]
    jobs = [
        Job(SourceFile(Path(name), name, name, name, False), (), [sources.size]) for name in names
    ]
    work = partial(_add_synthetic_track, size=sources.size)
    results = run_jobs(work, jobs, folder, workers, batch=_SYNTHETIC_BATCH)
    return [clip for result in results for clip in result.clips]


def _add_synthetic_track(dataset: Dataset, job: Job, *, size: int) -> None:
    """One random character in several head turns and expressions, seeded by the source's name."""
    # Imported late: only drawing needs skia.
    from ..synthetic.design import random_design, random_expression
    from ..synthetic.drawer import draw_character

    rng = np.random.default_rng(list(job.source.name.encode()))
    design = random_design(rng)
    style = random_expression(rng, design)
    backdrop = rng.uniform(40, 255, 3) if rng.random() < 0.6 else ANALYSIS_GREY
    side = 2 * size
    to_pixels = np.array([[1, 0, _CANVAS / 2], [0, 1, _CANVAS * 0.42]]) * side / _CANVAS
    jpegs, landmarks = [], []
    for _ in range(_SYNTHETIC_FACES):
        turn = design.turn / 2 + rng.normal(0, _TURN_STD) * (rng.random() < 0.7)
        face = replace(random_expression(rng, design), cavity=style.cavity, teeth=style.teeth)
        turned = replace(design, turn=float(np.clip(turn, -1.1, 1.1)))
        image, points = draw_character(turned, face, (side, side), to_pixels)
        aligned, points = align_face(image, points, size, backdrop)
        jpegs.append(encode_jpeg(aligned, full_chroma=True))
        landmarks.append(to_unit_coords(points, size))
    clip = Clip(job.source.name, "shot", job.source.group, 0, False)
    add_face_track(dataset, clip, jpegs, landmarks)
