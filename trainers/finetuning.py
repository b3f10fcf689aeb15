"""`lipflap finetune`: from a few minutes of one person's video to a weights folder."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ..engine.audio.features import BLOCK_SIZE
from ..engine.errors import InputError
from ..engine.media import FPS
from .checkpoints import Checkpoint
from .data.dataset import MIN_FRAMES, Dataset
from .data.prepare import TalkingSources, prepare
from .export.weights import export_run, require_weights_folder
from .hardware import Hardware
from .loop import fit
from .presets import Preset
from .stages import build_stage

MIN_SECONDS = 25
_HELD_OUT_SHARE = 0.2  # of the video, at its end
_FRAME_SIZE = 32  # of the stored frames, which these stages never read


def pose_score(metrics: dict[str, float]) -> float:
    """1 if sampled motion has the real sway and speed, falling to 0 as either departs."""
    ratios = [metrics.get(name, math.nan) for name in ("sway", "speed")]
    return math.prod(ratio if ratio < 1 else 1 / ratio for ratio in ratios)


# By stage: the score's name for the user, and the score from the validation metrics.
_SCORES: dict[str, tuple[str, Callable[[dict[str, float]], float]]] = {
    "keypoints": ("lip sync", lambda metrics: metrics["lip_sync"]),
    "pose": ("likeness of the head's motion", pose_score),
}


def fine_tune(
    videos: Path, folder: Path, presets: list[Preset], hardware: Hardware, in_sync: bool = False
) -> Iterator[str]:
    """Yields report lines. A model that scores no better on the held-out tail stays as shipped."""
    require_weights_folder(folder)
    if any(preset.start != "shipped" for preset in presets):
        raise InputError("start: only `lipflap train finetune` starts from other weights")
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        data, run = Path(scratch) / "data", Path(scratch) / "run"
        sources = TalkingSources(videos, in_sync=in_sync, size=_FRAME_SIZE, synthetic_noise=1)
        yield from (line for line in prepare(sources, data) if str(videos) in line)
        dataset = Dataset.load(data)
        seconds = sum(clip.frames for clip in dataset.select("video")) / FPS
        if seconds < MIN_SECONDS:
            raise InputError(
                f"{videos}: shows {seconds:.0f} s of a face talking; fine-tuning needs "
                f"{MIN_SECONDS} s, and is better with a few minutes"
            )
        hold_out_tail(dataset)
        improved = False
        for preset in presets:
            stage, (title, score) = build_stage(preset, data, run), _SCORES[preset.stage]
            with torch.no_grad():
                before = score(stage.eval().validate())
            after = score(fit(stage, hardware))
            if better := after > before:
                improved = True
            else:
                Checkpoint.path(run, preset.stage).unlink()
            verdict = "" if better else "; the shipped model is kept"
            yield f"{title} on the last fifth: {before:.3f} shipped, {after:.3f} tuned{verdict}"
        export_run(run if improved else None, folder)


def hold_out_tail(dataset: Dataset) -> None:
    """Holds out the last fifth of the video, splitting the clip in which that fifth begins."""
    videos = dataset.select("video")
    remaining = round((1 - _HELD_OUT_SHARE) * sum(clip.frames for clip in videos))
    dataset.clips = dataset.select("noise")
    for clip in videos:
        split, remaining = remaining, remaining - clip.frames
        if not MIN_FRAMES <= split <= clip.frames - MIN_FRAMES:
            dataset.clips.append(replace(clip, held_out=split < clip.frames / 2))
            continue
        for start, stop in ((0, split), (split, clip.frames)):
            piece = replace(
                clip, name=f"{clip.name}-from-{start}", frames=stop - start, held_out=start > 0
            )
            tracks = {n: dataset.array(clip, n)[start:stop] for n in ("keypoints", "pose", "gap")}
            dataset.add(piece, dataset.audio(clip, start * BLOCK_SIZE, stop * BLOCK_SIZE), **tracks)
    dataset.save()
