"""From folders of videos and sounds to a dataset."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soxr
from tqdm import tqdm

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK, RATE
from ...engine.audio.reading import read_sound
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.head import Head
from ...engine.footage import read_pictures
from ...engine.motion import FPS
from ..storage import replacing
from . import dubbing, footage, music, noises, voices
from .dataset import INDEX, Dataset, Kind, Take
from .pictures import picture_arrays

REPORT = "report.txt"
_VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"}
_SOUNDS = {".aac", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav"}
_SHORTEST = FPS  # frames


@dataclass(frozen=True)
class Sources:
    """Each path is a file or a folder. Patterns match the name of a file or of its folders."""

    videos: Path
    speech: Sequence[Path] = ()
    singing: Sequence[Path] = ()
    noise: Sequence[Path] = ()
    skip: Sequence[str] = ()
    hold_out: Sequence[str] = ()
    in_sync: bool = False  # trust that each video's sound is its speaker's, and on time
    synthetic_speech: float = 0  # minutes
    synthetic_noise: float = 3  # minutes, and as many of music if there is a sound font
    soundfont: Path | None = None
    seed: int = 0


def prepare(sources: Sources, folder: Path) -> list[str]:
    """Write the dataset and return the report: a line for each video or skipped file, then totals.

    Tracked faces are cached in the folder, so a second run is quick.
    """
    _check(sources, folder)
    roots: list[tuple[Kind, Sequence[Path]]] = [
        ("video", [sources.videos]),
        ("speech", sources.speech),
        ("singing", sources.singing),
        ("noise", sources.noise),
    ]
    files = [
        found for kind, paths in roots for root in paths for found in _files(root, kind, sources)
    ]
    dataset, report = Dataset(folder), []
    for path, take in tqdm(files, "files", disable=None):
        try:
            sound = whole_sound(path)
            if take.kind == "video":
                report.append(f"{path}: {_add_video(dataset, take, path, sound, sources.in_sync)}")
            else:
                _add_sound(dataset, take, path, sound)
        except _Unusable as error:
            report.append(f"skipped {error}")
    if not dataset.select("video"):
        reason = report[0] if report else "every video is skipped"
        reason = "every video is held out" if dataset.select("video", held_out=True) else reason
        raise InputError(f"{sources.videos}: nothing to train on ({reason})")
    _add_synthetic(dataset, sources)
    dataset.save()
    for kind, _ in roots:
        kept, held = (_minutes(dataset.select(kind, held_out=held)) for held in (False, True))
        report.append(f"{kind}: {kept:.1f} minutes to train on, {held:.1f} held out")
    with replacing(folder / REPORT) as draft:
        draft.write_text("\n".join(report) + "\n", encoding="utf-8", errors="replace")
    return report


class _Unusable(InputError):
    """One file is of no use; the others still are."""


def _check(sources: Sources, folder: Path) -> None:
    ours = (folder / INDEX).exists() or (folder / "cache").is_dir()
    if folder.exists() and not ours and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: exists and is not a dataset; choose a new folder")
    if sources.soundfont and not sources.soundfont.is_file():
        raise InputError(f"{sources.soundfont}: no such file")


def media_files(root: Path, kind: Kind) -> list[Path]:
    """`root` if it is a file, or else the videos or the sounds under it."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    endings = _VIDEOS if kind == "video" else _SOUNDS
    paths = (
        [root] if root.is_file() else [p for p in root.rglob("*") if p.suffix.lower() in endings]
    )
    if not paths:
        raise InputError(f"{root}: holds no {', '.join(sorted(endings))} file")
    return sorted(paths)


def _files(root: Path, kind: Kind, sources: Sources) -> Iterator[tuple[Path, Take]]:
    for path in media_files(root, kind):
        parts = (root.resolve().name, *path.relative_to(root).parts)
        if not _matches(parts, sources.skip):
            digest = hashlib.sha256(repr((kind, path.resolve())).encode()).hexdigest()[:8]
            group = parts[-2] if len(parts) > 1 else kind
            name = f"{group[:40]}-{path.stem[:40]}-{digest}"
            yield path, Take(name, kind, group, 0, _matches(parts, sources.hold_out))


def _matches(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatch(part, pattern) for part in parts for pattern in patterns)


def whole_sound(path: Path) -> Floats:
    """A file's sound, mono at 16 kHz."""
    try:
        chunks, rates = zip(*read_sound(path), strict=True)
    except InputError as error:
        raise _Unusable(error) from error
    return soxr.resample(np.nan_to_num(np.concatenate(chunks), posinf=0, neginf=0), rates[0], RATE)


def _add_sound(dataset: Dataset, take: Take, path: Path, sound: Floats) -> None:
    frames = len(sound) // BLOCK
    if frames < _SHORTEST or not sound.any():
        raise _Unusable(f"{path}: less than a second of sound")
    whole = Take(take.name, take.kind, take.group, frames, take.held_out)
    dataset.add(whole, sound * (0.7 / np.abs(sound).max()))


def tracking_cache(folder: Path, video: Path) -> Path:
    """Where a video's `meshes` and colour `changes` are kept. The name follows its content."""
    with video.open("rb") as file:
        return folder / "cache" / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:24]}.npz"


def _tracked(folder: Path, video: Path) -> tuple[Floats, Floats]:
    cache = tracking_cache(folder, video)
    if not cache.exists():
        try:
            meshes, changes = footage.track(video)
        except InputError as error:
            raise _Unusable(error) from error
        with replacing(cache) as draft:
            np.savez(draft, meshes=meshes, changes=changes)
    with np.load(cache) as arrays:
        return arrays["meshes"], arrays["changes"]


def _add_video(dataset: Dataset, take: Take, path: Path, sound: Floats, in_sync: bool) -> str:
    meshes, changes = _tracked(dataset.folder, path)
    frames = min(len(meshes), len(sound) // BLOCK)
    if frames < _SHORTEST or not sound.any():
        raise _Unusable(f"{path}: less than a second of video with sound")
    meshes, changes, sound = meshes[:frames], changes[:frames], sound[: frames * BLOCK]
    gap = layout.lip_gap(meshes)
    faceless, dubbed, delay = np.isnan(gap), np.zeros(frames, bool), 0.0
    if not in_sync:
        from ..hearing import heard_gap

        delay = dubbing.sound_delay(heard_gap(sound), gap)
        sound = dubbing.advanced(sound, round(delay * RATE))
        dubbed = dubbing.other_voice(heard_gap(sound), gap) & ~faceless
    cuts = footage.cuts(meshes, changes)
    usable = ~faceless & ~dubbed
    edges = sorted({0, frames, *cuts, *(np.flatnonzero(np.diff(usable)) + 1).tolist()})
    spans = [(a, b) for a, b in pairwise(edges) if usable[a] and b - a >= _SHORTEST]
    pictures, seen = read_pictures(path), 0
    for start, stop in spans:
        mesh, head = meshes[start:stop], Head.of(meshes[start:stop])
        shown, seen = islice(pictures, start - seen, stop - seen), stop
        dataset.add(
            Take(f"{take.name}-{start}", "video", take.group, stop - start, take.held_out),
            sound[start * BLOCK :],
            keypoints=head.keypoints(mesh),
            pose=head.pose_from(Head.of(mesh[0])),
            gap=gap[start:stop],
            **picture_arrays(shown, mesh),
        )
    return (
        f"kept {sum(b - a for a, b in spans) / FPS:.1f} of {frames / FPS:.1f} s; "
        f"takes: {len(spans)}, cuts: {len(cuts)}, sound moved {round(-1000 * delay):+d} ms, "
        f"no face {faceless.sum() / FPS:.1f} s, another voice {dubbed.sum() / FPS:.1f} s"
    )


def _add_synthetic(dataset: Dataset, sources: Sources) -> None:
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "sound.wav"

        def record(
            write: Callable[[Path, np.random.Generator], None], rng: np.random.Generator
        ) -> Floats:
            write(path, rng)
            return whole_sound(path)

        plan: list[tuple[str, Kind, float, Callable[[np.random.Generator], Floats]]] = [
            ("espeak", "speech", sources.synthetic_speech, partial(record, voices.speak)),
        ]
        for name in noises.KINDS:
            share = sources.synthetic_noise / len(noises.KINDS)
            plan.append((name, "noise", share, partial(noises.random_noise, name, 6 * RATE)))
        if sources.soundfont:
            play = partial(music.play, soundfont=sources.soundfont)
            plan.append(("made-music", "noise", sources.synthetic_noise, partial(record, play)))
        for stream, (group, kind, minutes, make) in enumerate(plan):
            rng, first = np.random.default_rng([sources.seed, stream]), len(dataset.takes)
            while _minutes(dataset.takes[first:]) < minutes:
                sound, name = make(rng), f"{group}-{len(dataset.takes) - first}"
                if sound.any():
                    _add_sound(dataset, Take(name, kind, group, 0, False), path, sound)


def _minutes(takes: list[Take]) -> float:
    return sum(take.frames for take in takes) / FPS / 60
