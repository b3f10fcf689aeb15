"""`lipflap eval --pairs`: the table of Oshiba et al., on held-out pairs, pooled over folds."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...engine import Avatar
from ...engine.arrays import Floats, Pixels
from ...engine.backend_selection import generator_for
from ...engine.drivers.landmarks import LandmarkDriver
from ...engine.errors import InputError
from ...engine.face.characters import find_character
from ...engine.face.landmarks import Landmarks
from ...engine.fomm.models import load_models
from ...engine.settings import ViewSettings
from ...engine.weights import Weights
from ...engine.weights.folder import FONT, MANIFEST
from ..data.dataset import Dataset, stored_size
from ..data.samplers import Pairs, PairSampler
from .image_metrics import Lpips, finite_mean, score_regions, table_cells, table_headings
from .report import format_table

Reenact = Callable[[Pairs], Pixels]  # moves each source to its driving face: (batch, size, size, 3)

UNCHANGED, SHIPPED = "unchanged picture", "shipped generator"
_BATCH = 8
_SAMPLES = 12  # pairs in the sample image


class LandmarkModel(NamedTuple):
    folder: Path
    name: str  # the preset's name
    side: int
    fold: int
    reenact: Reenact


def load_model(folder: Path) -> LandmarkModel:
    """Load a training run, or the weights that were exported from one."""
    if not (folder / MANIFEST).exists():
        from ..stages.fomm import Reenactor  # Only a run needs torch.

        run = Reenactor.load(folder)
        return LandmarkModel(folder, run.preset.name, run.side, run.preset.fold, run.__call__)
    fomm = Weights.load(folder).fomm
    if fomm is None or fomm.sees == FONT:
        raise InputError(f"{folder}: these weights are not a landmark preset's")
    models = load_models(Weights.load(folder))

    def reenact(pairs: Pairs) -> Pixels:
        rows = zip(
            pairs.source,
            pairs.source_landmark_image,
            pairs.driving,
            pairs.driving_landmark_image,
            strict=True,
        )
        return np.stack([models.reenact(*row) for row in rows])

    return LandmarkModel(folder, fomm.name, fomm.side, fomm.fold, reenact)


def unchanged(pairs: Pairs) -> Pixels:
    """The identity baseline."""
    return pairs.source


class ShippedReenactor:
    """The mesh generator, given the same inputs as the models: the crop and both sets of points.

    A face that cannot be rigged is left unchanged, and counted in `refused`.
    """

    def __init__(self, weights: Weights) -> None:
        self.refused = 0
        self._weights, self._generator = weights, generator_for(weights)
        self._cached_prepare = lru_cache(64)(self._prepare)

    def __call__(self, pairs: Pairs) -> Pixels:
        generated = pairs.source.copy()
        for image, points, targets in zip(
            generated, pairs.source_points, pairs.driving_points, strict=True
        ):
            try:
                driver, scene = self._cached_prepare(image.tobytes(), len(image), points.tobytes())
                image[:] = self._generator.render([(scene, driver(targets.astype(float)))])[0]
            except InputError:
                self.refused += 1
        return generated

    def _prepare(self, pixels: bytes, side: int, points: bytes) -> tuple[LandmarkDriver, object]:
        image = np.frombuffer(pixels, np.uint8).reshape(side, side, 3)
        detection = find_character(image, self._weights)
        kind = "photo" if detection and detection.drawing < 0.5 else "drawing"
        landmarks = Landmarks(kind, np.frombuffer(points, np.float32).reshape(-1, 2))
        avatar = Avatar.from_pixels(image, landmarks=landmarks)
        view = ViewSettings(None, "picture")
        return LandmarkDriver(avatar), self._generator.prepare(avatar, view)


class PairResult(NamedTuple):
    """One row of the table."""

    name: str
    folds: tuple[int, ...]  # 0 stands for the face tracks that the dataset holds out
    pairs: int
    scores: Floats  # (folds, REGIONS, METRICS)


class PairTable(NamedTuple):
    results: list[PairResult]
    side: int
    refused: int  # pairs that the shipped generator left unchanged
    samples: Pixels  # a row for each pair: source, real frame, then each model's output on one fold
    sample_names: list[str]  # the names of the models in `samples`

    def __str__(self) -> str:
        titles = table_headings(bool(np.isfinite(self.results[0].scores[..., -1]).any()))
        rows = [[f"At {self.side} pixels", "", "", *titles[0]], ["", "Folds", "Pairs", *titles[1]]]
        for name, folds, pairs, scores in self.results:
            fold_names = ",".join(str(fold or "held out") for fold in folds)
            rows.append([name, fold_names, str(pairs), *table_cells(scores.mean(axis=0))])
            if len(folds) > 1:
                rows.append(["  deviation", "", "", *table_cells(scores.std(axis=0, ddof=1))])
        note = f"\nThe shipped generator refused {self.refused} pairs, which count as unchanged."
        return format_table(rows) + note * bool(self.refused)


def score_pairs(
    folder: Path,
    models: Sequence[LandmarkModel],
    weights: Weights,
    lpips: Lpips | None,
    limit: int,
) -> PairTable:
    """Score at most `limit` pairs of each fold, pooling a preset's models over their folds."""
    dataset = Dataset.load(folder)
    tracks = [clip for clip in dataset.clips if clip.kind == "shot"]
    if not tracks:
        raise InputError(f"{folder}: has no pairs of faces; make it again with `lipflap prepare`")
    side = models[0].side if models else stored_size(dataset, tracks[0])
    if other := next((model for model in models if model.side != side), None):
        raise InputError(f"{other.folder}: makes {other.side} pixels and the first model {side}")
    test_tracks = {
        fold: [t for t in tracks if t.fold == fold] for fold in {track.fold for track in tracks}
    }
    entries = _pool_folds(models, set(test_tracks), folder)
    shipped = ShippedReenactor(weights)
    # Rows can be compared only on the same pairs, so each set of folds gets its own baselines.
    fold_sets = dict.fromkeys(tuple(sorted(by_fold)) for _, by_fold in entries)
    for folds in fold_sets or [(0,) if 0 in test_tracks else tuple(sorted(test_tracks))]:
        entries += [(UNCHANGED, dict.fromkeys(folds, unchanged))]
        entries += [(SHIPPED, dict.fromkeys(folds, shipped))]

    fold_scores: dict[tuple[int, Reenact], Floats] = {}
    counts, samples, sample_names = {}, [], []
    for fold in sorted({fold for _, by_fold in entries for fold in by_fold}):
        names = {by_fold[fold]: name for name, by_fold in entries if fold in by_fold}
        sampler = PairSampler(Dataset(folder, test_tracks[fold]), side, fold, held_out=True)
        scores, images = _score_fold(sampler, list(names), lpips, limit)
        fold_scores |= {(fold, reenact): scores[index] for index, reenact in enumerate(names)}
        counts[fold] = min(len(sampler), limit)
        if not sample_names:
            samples, sample_names = images, list(names.values())
    results = []
    for name, by_fold in entries:
        folds = tuple(sorted(by_fold))
        scores = np.array([fold_scores[fold, by_fold[fold]] for fold in folds])
        results.append(PairResult(name, folds, sum(counts[fold] for fold in folds), scores))
    return PairTable(results, side, shipped.refused, np.vstack(samples), sample_names)


def _pool_folds(
    models: Sequence[LandmarkModel], folds: set[int], folder: Path
) -> list[tuple[str, dict[int, Reenact]]]:
    """Each row's name, and its model for each fold."""
    tested = [model.fold if model.fold in folds else 0 for model in models]
    keys = [(model.name, fold) for model, fold in zip(models, tested, strict=True)]
    rows: dict[str, dict[int, Reenact]] = {}
    for model, (name, fold) in zip(models, keys, strict=True):
        if fold not in folds:
            raise InputError(
                f"{folder}: holds out no character from {model.folder}; train with a fold, "
                "or prepare other characters with --hold-out '*'"
            )
        same_preset = [key for key in keys if key[0] == name]
        separate = len(set(same_preset)) < len(same_preset) or (not fold and len(same_preset) > 1)
        rows.setdefault(f"{name} ({model.folder})" if separate else name, {})[fold] = model.reenact
    return list(rows.items())


def _score_fold(
    sampler: PairSampler, reenactors: list[Reenact], lpips: Lpips | None, limit: int
) -> tuple[Floats, list[Pixels]]:
    """Each model's mean scores, and the first pairs as rows of images."""
    fixed_pairs, scores, samples = sampler.fixed_pairs(limit), [], []
    for first in tqdm(range(0, len(fixed_pairs), _BATCH), "pairs", unit_scale=_BATCH, disable=None):
        pairs = sampler.load(fixed_pairs[first : first + _BATCH])
        generated = np.stack([reenact(pairs) for reenact in reenactors], axis=1)
        for source, real, points, outputs in zip(
            pairs.source, pairs.driving, pairs.driving_points, generated, strict=True
        ):
            scores.append([score_regions(output, real, points, lpips) for output in outputs])
            if len(samples) < _SAMPLES:
                samples.append(np.hstack([source, real, *outputs]))
    return finite_mean(np.array(scores)), samples
