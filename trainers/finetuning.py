"""From a few minutes of one person's video to a weights folder."""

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

LEAST_SECONDS = 25
_HELD_OUT = 0.2  # of the video, at its end
_FRAME_SIZE = 32  # of the stored frames, which these stages never read


def _likeness(figures: dict[str, float]) -> float:
    """1 if sampled motion has the real sway and speed, and less the further they are off."""
    ratios = [figures.get(name, math.nan) for name in ("sway", "speed")]
    return math.prod(ratio if ratio < 1 else 1 / ratio for ratio in ratios)


_SCORES: dict[str, tuple[str, Callable[[dict[str, float]], float]]] = {
    "keypoints": ("lip sync", lambda figures: figures["lip_sync"]),
    "pose": ("likeness of the head's motion", _likeness),
}


def fine_tune(
    videos: Path, folder: Path, presets: list[Preset], hardware: Hardware, in_sync: bool = False
) -> Iterator[str]:
    """Lines for the user. A model that does no better on the video's end stays as shipped."""
    require_weights_folder(folder)
    if any(preset.start != "shipped" for preset in presets):
        raise InputError("start: only `lipflap train finetune` starts from other weights")
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        data, run = Path(scratch) / "data", Path(scratch) / "run"
        sources = TalkingSources(videos, in_sync=in_sync, size=_FRAME_SIZE, synthetic_noise=1)
        yield from (line for line in prepare(sources, data) if str(videos) in line)
        dataset = Dataset.load(data)
        seconds = sum(take.frames for take in dataset.select("video")) / FPS
        if seconds < LEAST_SECONDS:
            raise InputError(
                f"{videos}: shows {seconds:.0f} s of a face talking; fine-tuning needs "
                f"{LEAST_SECONDS} s, and is better with a few minutes"
            )
        hold_out_the_end(dataset)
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


def hold_out_the_end(dataset: Dataset) -> None:
    """The last takes are held out, and the one in which the last fifth begins is cut in two."""
    videos = dataset.select("video")
    left = round((1 - _HELD_OUT) * sum(take.frames for take in videos))
    dataset.clips = dataset.select("noise")
    for take in videos:
        cut, left = left, left - take.frames
        if not MIN_FRAMES <= cut <= take.frames - MIN_FRAMES:
            dataset.clips.append(replace(take, held_out=cut < take.frames / 2))
            continue
        for start, stop in ((0, cut), (cut, take.frames)):
            piece = replace(
                take, name=f"{take.name}-from-{start}", frames=stop - start, held_out=start > 0
            )
            tracks = {n: dataset.array(take, n)[start:stop] for n in ("keypoints", "pose", "gap")}
            dataset.add(piece, dataset.audio(take, start * BLOCK_SIZE, stop * BLOCK_SIZE), **tracks)
    dataset.save()
