"""`lipflap eval --made`: another system's videos, scored against the real ones as ours are."""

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
from .image_metrics import METRICS, REGIONS, Lpips, finite_mean, score_regions
from .metrics import MetricsAccumulator
from .report import MetricRow, Report, videos_to_score
from .videos import ReferenceClip, TrackedVideo

_FRAME_STRIDE = 10  # frames between samples, for the metrics by region
_ASPECT_TOLERANCE = 0.02  # the fraction by which two aspect ratios may differ


def match_videos(roots: Sequence[Path], generated: Path) -> list[tuple[Path, Path]]:
    """Each real video with the one at the same path under `generated`, whatever their suffixes."""
    others = defaultdict[Path, list[Path]](list)
    for path in files_under(generated, VIDEOS):
        name = path.relative_to(generated).with_suffix("") if generated.is_dir() else Path()
        others[name].append(path)
    pairs = []
    for root in roots:
        for real in videos_to_score(root):
            name = (real.relative_to(root) if root.is_dir() else Path(real.name)).with_suffix("")
            matches = others.pop(name if generated.is_dir() else Path(), [])
            if len(matches) != 1:
                raise InputError(
                    f"{generated}: needs one video named {name} for {real}, and has {len(matches)}"
                )
            pairs.append((real, matches[0]))
    return pairs


def evaluate_baseline(
    pairs: Sequence[tuple[Path, Path]],
    weights: Weights,
    lpips: Lpips | None,
    report: Report | None,
) -> list[MetricRow]:
    metrics, region_scores, compared = MetricsAccumulator(weights), [], []
    for real, other in tqdm(pairs, "clips", disable=None):
        reference = ReferenceClip.load(real, weights, 0)
        generated = _load_generated(other, reference.real)
        count = len(generated.images)
        compared.append(count / len(reference.real.images))
        trimmed = TrackedVideo(reference.real.images[:count], reference.real.meshes[:count])
        if not trimmed.has_face.any():
            raise InputError(f"{other}: ends before a face appears in {real}")
        reference = replace(reference, audio=reference.audio[: count * BLOCK_SIZE], real=trimmed)
        metrics.add_speech(reference, generated)
        points = trimmed.points(layout.LANDMARKS)
        frames = np.flatnonzero(trimmed.has_face)[::_FRAME_STRIDE]
        by_frame = [
            score_regions(generated.images[i], trimmed.images[i], points[i], lpips) for i in frames
        ]
        region_scores.append(finite_mean(by_frame))
        if report:
            report.add(reference, generated)
    rows = metrics.rows()
    for region, means in zip(REGIONS, finite_mean(region_scores), strict=True):
        measured = list(zip(METRICS, means, strict=True))[: 3 if lpips else 2]
        rows += [MetricRow(f"{region} {metric}", mean) for metric, mean in measured]
    rows.append(MetricRow("Fraction of the real frames compared", float(np.mean(compared))))
    if report:
        report.finish(rows)
    return rows


def _load_generated(path: Path, real: TrackedVideo) -> TrackedVideo:
    """The video resized to the real one, and cut to its length."""
    height, width = real.images[0].shape[:2]
    images = []
    for image in islice(read_pictures(path), len(real.images)):
        rows, columns = image.shape[:2]
        if abs(columns * height / (rows * width) - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"{path}: {columns}x{rows} is not the shape of the real video; frame both alike"
            )
        images.append(resample(image, crop_transform(0, width / columns), width, height))
    if len(images) < FPS:
        raise InputError(f"{path}: less than a second of video")
    return TrackedVideo.of(images)
