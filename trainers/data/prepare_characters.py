"""From videos and folders of sprites to a dataset of shots, for the landmark driver."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...engine.errors import InputError
from ...engine.face import crops
from ...engine.fomm.landmark_image import align_face
from .dataset import SIZE, Clip, Dataset, encode_jpeg, read_jpegs, to_unit_coords
from .face_tracks import add_face_track, add_source_faces, assign_folds, pair_totals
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

_SYNTHETIC_BATCH = 4


@dataclass(frozen=True)
class CharacterSources:
    root: Path | None  # videos and sprites; a folder's name is its character's
    split: Split = field(default_factory=Split)
    choices: Path | None = None  # saved from the review sheet
    drawn: int = 0  # characters to draw in code
    size: int = SIZE
    seed: int = 0


def prepare_characters(
    cast: CharacterSources, folder: Path, workers: int | None = None
) -> list[str]:
    """Write the dataset and its review sheet, and return the report.

    What an earlier run in the folder has found is not looked for again, and its choices stand.
    """
    given = read_choices(cast.choices) if cast.choices else {}
    jobs, report = _jobs(cast)
    require_dataset_folder(folder, "shot")
    choices = (
        read_choices(folder / CHOICES_FILE) if (folder / CHOICES_FILE).exists() else {}
    ) | given
    results = run_jobs(partial(add_source_faces, size=cast.size), jobs, folder, workers)
    reels = [_entries(job.source, done, choices) for job, done in zip(jobs, results, strict=True)]
    if given and given.keys().isdisjoint(face.name for faces in reels for face in faces):
        raise InputError(f"{cast.choices}: is about none of the faces under {cast.root}")

    dataset, shown = Dataset(folder), []
    for (source, *_), done, faces in zip(jobs, results, reels, strict=True):
        faults = [done.fault] if done.fault else done.notes["faults"]
        report += [f"skipped {fault}" for fault in faults]
        if faces:
            report.append(
                f"{source.path}: {_add_reviewed_tracks(dataset, source, done.clips[0], faces)}"
            )
            shown.append((source.label, faces))
    dataset.clips += _synthetic_tracks(cast, folder, workers)
    if shown:
        write_sheet(folder, shown)
    if not dataset.clips:
        reason = f"see {folder / SHEET}" if shown else (report or ["every file is skipped"])[0]
        raise InputError(f"{cast.root}: no shot has two different faces ({reason})")
    if given:
        write_choices(folder / CHOICES_FILE, choices)
    dataset.clips = assign_folds(dataset.clips, folder)
    report.append(pair_totals(dataset.clips))
    if shown:
        report.append(f"To drop bad faces and mend shots, open {folder / SHEET}")
    dataset.save(report)
    return report


def _jobs(cast: CharacterSources) -> tuple[list[Job], list[str]]:
    """One for each video and each folder of sprites, and lines for the report."""
    if cast.root is None:
        return [], cast.split.unused([])
    lines: list[str] = []
    paths = files_under(cast.root, IMAGES, VIDEOS, report=lines.append)
    jobs, folders = [], defaultdict[tuple[Path, bool], list[SourceFile]](list)
    for source in cast.split.sources(cast.root, "shot", paths):
        if _is_sprite(source.path):
            folders[source.path.parent, source.held_out].append(source)
        else:
            jobs.append(Job(source, [source.path], [cast.size]))
    for (path, _), sprites in folders.items():
        label = sprites[0].label.rpartition("/")[0] or "."
        inputs = [file for s in sprites for file in (s.path, s.path.with_suffix(".json"))]
        jobs.append(Job(sprites[0]._replace(path=path, label=label), inputs, [cast.size]))
    lines += cast.split.unmatched(cast.root, paths) + cast.split.unused([(cast.root, paths)])
    return sorted(jobs, key=lambda job: job.source.path), lines


def _is_sprite(path: Path) -> bool:
    """An animated GIF or AVIF is a picture too, and gives more faces as a video."""
    named = path.suffix.lower() in IMAGES.usual_suffixes
    return named or (not VIDEOS.matches(path) and IMAGES.matches(path))


def _entries(
    source: SourceFile, done: JobResult, choices: dict[str, FaceReview]
) -> list[SheetEntry]:
    entries = []
    for index, (label, sure, starts) in enumerate([] if done.fault else done.notes["faces"]):
        name = f"{source.label}/{label}"
        choice = choices.get(name, FaceReview(sure, starts, source.group))
        entries.append(SheetEntry(name, label, thumbnail_path(source.name, index), sure, choice))
    return entries


def _add_reviewed_tracks(
    dataset: Dataset, source: SourceFile, reel: Clip, faces: list[SheetEntry]
) -> str:
    """Add the reel's shots that have a pair, and return a line for the report."""
    landmarks, first = dataset.array(reel, "landmarks"), len(dataset.clips)
    for character, kept in _reviewed_tracks(faces):
        jpegs = list(read_jpegs(dataset, reel, kept))
        # The name follows the content, so the last index stays true until it is replaced.
        digest = hashlib.sha256(b"".join([landmarks[kept].tobytes(), *jpegs])).hexdigest()[:8]
        shot = replace(
            reel, name=f"{reel.name}-{digest}", group=character, held_out=source.held_out
        )
        add_face_track(dataset, shot, jpegs, landmarks[kept])
    shots = dataset.clips[first:]
    return (
        f"kept {sum(shot.frames for shot in shots)} of {len(faces)} different faces; "
        f"shots: {len(shots)}, unsure: {sum(not face.sure for face in faces)}"
    )


def _reviewed_tracks(faces: list[SheetEntry]) -> Iterator[tuple[str, list[int]]]:
    starts = {index for index, face in enumerate(faces) if face.choice.starts}
    for start, stop in pairwise(sorted({0, *starts, len(faces)})):
        kept = [index for index in range(start, stop) if faces[index].choice.keep]
        if len(kept) > 1:
            yield faces[start].choice.character, kept


def _synthetic_tracks(cast: CharacterSources, folder: Path, workers: int | None) -> list[Clip]:
    if not cast.drawn:
        return []
    names = [f"drawn-{cast.seed}-{number}" for number in range(cast.drawn)]
    jobs = [Job(SourceFile(Path(name), name, name, name, False), (), [cast.size]) for name in names]
    work = partial(_add_synthetic_track, size=cast.size)
    results = run_jobs(work, jobs, folder, workers, batch=_SYNTHETIC_BATCH)
    return [take for done in results for take in done.clips]


# MERGED:
# A shot of a character drawn in code: one design, in several turns and expressions.


_SYNTHETIC_FACES = 8
_TURN_STD = 0.3  # the deviation of a picture's turn from its design's
_CANVAS = 3.4  # half-widths of the face: room for the square of any design


def _add_synthetic_track(dataset: Dataset, job: Job, *, size: int) -> None:
    """The source's name is the seed."""
    # Imported late: only drawing needs skia.
    from ..synthetic.design import random_design, random_expression
    from ..synthetic.drawer import draw_character

    rng = np.random.default_rng(list(job.source.name.encode()))
    design = random_design(rng)
    habits = random_expression(rng, design)
    backdrop = rng.uniform(40, 255, 3) if rng.random() < 0.6 else crops.BACKDROP
    side = 2 * size
    placing = np.array([[1, 0, _CANVAS / 2], [0, 1, _CANVAS * 0.42]]) * side / _CANVAS
    jpegs, shares = [], []
    for _ in range(_SYNTHETIC_FACES):
        turn = design.turn / 2 + rng.normal(0, _TURN_STD) * (rng.random() < 0.7)
        face = replace(random_expression(rng, design), cavity=habits.cavity, teeth=habits.teeth)
        turned = replace(design, turn=float(np.clip(turn, -1.1, 1.1)))
        picture, points = draw_character(turned, face, (side, side), placing)
        square, points = align_face(picture, points, size, backdrop)
        jpegs.append(encode_jpeg(square, inked=True))
        shares.append(to_unit_coords(points, size))
    add_face_track(
        dataset, Clip(job.source.name, "shot", job.source.group, 0, False), jpegs, shares
    )
