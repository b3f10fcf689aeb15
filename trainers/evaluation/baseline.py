"""Another system's videos, scored against the real ones as ours are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...engine.audio.features import BLOCK_SIZE
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.footage import read_pictures
from ...engine.media import FPS
from ...engine.media.affine import crop_transform, resample
from ...engine.weights import Weights
from ..data.sources import VIDEOS, files_under
from . import image_metrics
from .metrics import MetricsAccumulator
from .report import MetricRow, Report, clips_under
from .videos import ReferenceClip, TrackedVideo

_FRAME_STRIDE = 10  # frames, for the figures by region
_SAME_SHAPE = 0.02  # the share by which two aspect ratios may differ


def match_videos(roots: Sequence[Path], made: Path) -> list[tuple[Path, Path]]:
    """Each real video and the made one at its path under `made`, whatever their endings."""
    others = defaultdict[Path, list[Path]](list)
    for path in files_under(made, VIDEOS):
        others[path.relative_to(made).with_suffix("") if made.is_dir() else Path()].append(path)
    pairs = []
    for root in roots:
        for real in clips_under(root):
            name = (real.relative_to(root) if root.is_dir() else Path(real.name)).with_suffix("")
            there = others.pop(name if made.is_dir() else Path(), [])
            if len(there) != 1:
                raise InputError(
                    f"{made}: needs one video named {name} for {real}, and has {len(there)}"
                )
            pairs.append((real, there[0]))
    return pairs


def evaluate_baseline(
    pairs: Sequence[tuple[Path, Path]],
    weights: Weights,
    lpips: image_metrics.Lpips | None,
    report: Report | None,
) -> list[MetricRow]:
    tally, figures, compared = MetricsAccumulator(weights), [], []
    for real, other in tqdm(pairs, "clips", disable=None):
        trial = ReferenceClip.load(real, weights, 0)
        made = _load_generated(other, trial.real)
        count = len(made.images)
        compared.append(count / len(trial.real.images))
        cut = TrackedVideo(trial.real.images[:count], trial.real.meshes[:count])
        if not cut.has_face.any():
            raise InputError(f"{other}: ends before a face appears in {real}")
        trial = replace(trial, sound=trial.sound[: count * BLOCK_SIZE], real=cut)
        tally.speech(trial, made)
        points = cut.points(layout.LANDMARKS)
        frames = np.flatnonzero(cut.has_face)[::_FRAME_STRIDE]
        by_frame = [
            image_metrics.score_regions(made.images[i], cut.images[i], points[i], lpips)
            for i in frames
        ]
        figures.append(image_metrics.finite_mean(by_frame))
        if report:
            report.add(trial, made)
    rows = tally.rows()
    for region, means in zip(
        image_metrics.REGIONS, image_metrics.finite_mean(figures), strict=True
    ):
        measured = list(zip(image_metrics.METRICS, means, strict=True))[: 3 if lpips else 2]
        rows += [MetricRow(f"{region} {measure}", mean) for measure, mean in measured]
    rows.append(MetricRow("Share of the real frames compared", float(np.mean(compared))))
    if report:
        report.finish(rows)
    return rows


def _load_generated(path: Path, real: TrackedVideo) -> TrackedVideo:
    height, width = real.images[0].shape[:2]
    images = []
    for picture in islice(read_pictures(path), len(real.images)):
        rows, columns = picture.shape[:2]
        if abs(columns * height / (rows * width) - 1) > _SAME_SHAPE:
            raise InputError(
                f"{path}: {columns}x{rows} is not the shape of the real video; frame both alike"
            )
        images.append(resample(picture, crop_transform(0, width / columns), width, height))
    if len(images) < FPS:
        raise InputError(f"{path}: less than a second of video")
    return TrackedVideo.of(images)
