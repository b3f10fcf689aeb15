"""`lipflap prepare`: a dataset from folders of talking videos and audio files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from ...engine.media import FPS
from ..synthetic import noises, synthesisers
from .dataset import MIN_FRAMES, SIZE, Clip, ClipKind, Dataset
from .face_tracks import assign_folds, pair_count_summary
from .jobs import Job, JobResult, run_jobs
from .sources import (
    Listing,
    Reporter,
    Split,
    audio_files,
    load_audio,
    require_dataset_folder,
    video_files,
)
from .talking_video import add_video

_AUDIO_BATCH = 50
_MIN_WAV_BYTES = 2**16  # over a second of audio from either synthesiser


@dataclass(frozen=True)
class TalkingSources:
    """Each path is a file or a folder. The split's lists apply to the videos only."""

    videos: Path
    speech: Sequence[Path] = ()
    singing: Sequence[Path] = ()
    noise: Sequence[Path] = ()
    split: Split = field(default_factory=Split)
    in_sync: bool = False  # trust that each video's audio is its speaker's, with no offset
    size: int = SIZE
    synthetic_speech: float = 0  # minutes
    synthetic_noise: float = 3  # minutes, and as many of music if there is a sound font
    soundfont: Path | None = None
    seed: int = 0


def prepare(sources: TalkingSources, folder: Path, workers: int | None = None) -> list[str]:
    """Write the dataset and return the report: a line for each video or skipped file, then totals.

    Files that an earlier run in the folder has finished are not processed again.
    """
    if sources.soundfont and not sources.soundfont.is_file():
        raise InputError(f"{sources.soundfont}: no such file")
    split = sources.split
    left_out: list[str] = []
    paths = video_files(sources.videos, left_out.append)
    listings = _audio_listings(sources, paths, left_out.append)
    left_out += split.check_lists(sources.videos, paths)
    left_out += split.check_patterns([(sources.videos, paths), *chain(*listings.values())])
    videos = list(split.sources(sources.videos, "video", paths))
    audio_jobs = _audio_jobs(split, listings)
    require_dataset_folder(folder, "video")

    dataset = Dataset(folder)
    jobs = [Job(video, [video.path], [sources.size, sources.in_sync]) for video in videos]
    work = partial(add_video, size=sources.size, in_sync=sources.in_sync)
    report = _collect_results(dataset, jobs, run_jobs(work, jobs, folder, workers))
    if not dataset.select("video"):
        reason = report[0] if report else "every video is skipped"
        reason = "every video is held out" if dataset.select("video", held_out=True) else reason
        raise InputError(f"{sources.videos}: nothing to train on ({reason})")
    for kind, jobs in audio_jobs.items():
        work = partial(_add_recording, kind=kind)
        report += _collect_results(
            dataset, jobs, run_jobs(work, jobs, folder, workers, batch=_AUDIO_BATCH)
        )
    _add_synthetic(dataset, sources)
    dataset.clips = assign_folds(dataset.clips, folder)
    report += left_out
    for kind in ("video", *audio_jobs):
        train, held = (_minutes(dataset.select(kind, held_out=held)) for held in (False, True))
        report.append(f"{kind}: {train:.1f} minutes to train on, {held:.1f} held out")
    report.append(pair_count_summary(dataset.clips))
    dataset.save(report)
    return report


def _audio_listings(
    sources: TalkingSources, videos: Sequence[Path], report: Reporter
) -> dict[ClipKind, list[Listing]]:
    roots: dict[ClipKind, Sequence[Path]] = {
        "speech": sources.speech,
        "singing": sources.singing,
        "noise": sources.noise,
    }
    return {
        kind: [(root, audio_files(root, videos, report)) for root in roots[kind]] for kind in roots
    }


def _audio_jobs(split: Split, files: dict[ClipKind, list[Listing]]) -> dict[ClipKind, list[Job]]:
    split = Split(split.skip, split.hold_out)
    return {
        kind: [
            Job(source, [source.path])
            for root, paths in listings
            for source in split.sources(root, kind, paths)
        ]
        for kind, listings in files.items()
    }


def _collect_results(dataset: Dataset, jobs: list[Job], results: list[JobResult]) -> list[str]:
    """Add the jobs' clips to the dataset, and return their report lines."""
    lines = []
    for (source, *_), result in zip(jobs, results, strict=True):
        dataset.clips += [replace(clip, held_out=source.held_out) for clip in result.clips]
        if result.error:
            lines.append(f"skipped {result.error}")
        elif result.notes:
            lines.append(f"{source.path}: {result.notes}")
    return lines


def _add_recording(dataset: Dataset, job: Job, *, kind: ClipKind) -> None:
    source = job.source
    audio = load_audio(source.path)
    if not _add_audio(dataset, Clip(source.name, kind, source.group, 0, False), audio):
        raise InputError(f"{source.path}: less than a second of sound")


def _add_audio(dataset: Dataset, clip: Clip, audio: Floats) -> bool:
    """Add peak-normalised audio. Returns False if the audio is too short or silent."""
    frames = len(audio) // BLOCK_SIZE
    if usable := frames >= MIN_FRAMES and bool(audio.any()):
        dataset.add(replace(clip, frames=frames), audio * (0.7 / np.abs(audio).max()))
    return usable


def _add_synthetic(dataset: Dataset, sources: TalkingSources) -> None:
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "sound.wav"

        def synthesise(
            write: Callable[[Path, np.random.Generator], None], rng: np.random.Generator
        ) -> Floats:
            write(path, rng)
            # espeak-ng ignores a failed write, and a truncated clip would be retried for ever.
            if path.stat().st_size < _MIN_WAV_BYTES:
                raise InputError(f"{path}: was cut short; the disk of temporary files may be full")
            return load_audio(path)

        # Each group's name, kind, minutes and generator. The order seeds the generators.
        groups: list[tuple[str, ClipKind, float, Callable[[np.random.Generator], Floats]]] = []
        speech = partial(synthesise, synthesisers.write_speech)
        groups.append(("espeak", "speech", sources.synthetic_speech, speech))
        for name in noises.KINDS:
            noise = partial(noises.random_noise, name, 6 * SAMPLE_RATE)
            groups.append((name, "noise", sources.synthetic_noise / len(noises.KINDS), noise))
        if sources.soundfont:
            write_music = partial(synthesisers.write_music, soundfont=sources.soundfont)
            music = partial(synthesise, write_music)
            groups.append(("made-music", "noise", sources.synthetic_noise, music))
        for stream, (group, kind, minutes, generate) in enumerate(groups):
            rng, first = np.random.default_rng([sources.seed, stream]), len(dataset.clips)
            while _minutes(dataset.clips[first:]) < minutes:
                audio, name = generate(rng), f"{group}-{len(dataset.clips) - first}"
                _add_audio(dataset, Clip(name, kind, group, 0, False), audio)


def _minutes(clips: list[Clip]) -> float:
    return sum(clip.frames for clip in clips) / FPS / 60
