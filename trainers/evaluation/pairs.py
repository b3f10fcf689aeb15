"""All that can be asked to move a pair's source to its driving face: a row each in the table."""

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
from . import image_metrics
from .report import format_table

Reenact = Callable[[Pairs], Pixels]


class LandmarkModel(NamedTuple):
    folder: Path
    name: str  # of its preset
    side: int
    fold: int
    reenact: Reenact


def load_model(folder: Path) -> LandmarkModel:
    """From a training run, or from the weights that were exported from one."""
    if not (folder / MANIFEST).exists():
        from ..stages.fomm import Reenactor  # Only a run needs torch.

        run = Reenactor.load(folder)
        return LandmarkModel(folder, run.preset.name, run.side, run.preset.fold, run.__call__)
    papers = Weights.load(folder).fomm
    if papers is None or papers.sees == FONT:
        raise InputError(f"{folder}: these weights are not a landmark preset's")
    models = load_models(Weights.load(folder))

    def reenact(pairs: Pairs) -> Pixels:
        rows = zip(
            pairs.source, pairs.source_marks, pairs.driving, pairs.driving_marks, strict=True
        )
        return np.stack([models.reenact(*row) for row in rows])

    return LandmarkModel(folder, papers.name, papers.side, papers.fold, reenact)


def unchanged(pairs: Pairs) -> Pixels:
    return pairs.source


class ShippedReenactor:
    """The shipped generator, given only what the others are: the square and both sets of points.

    A face that it refuses is left unchanged, and counted in `refused`.
    """

    def __init__(self, weights: Weights) -> None:
        self.refused = 0
        self._weights, self._generator = weights, generator_for(weights)
        self._staged = lru_cache(64)(self._stage)

    def __call__(self, pairs: Pairs) -> Pixels:
        made = pairs.source.copy()
        for picture, points, targets in zip(
            made, pairs.source_points, pairs.driving_points, strict=True
        ):
            try:
                driver, scene = self._staged(picture.tobytes(), len(picture), points.tobytes())
                picture[:] = self._generator.render([(scene, driver(targets.astype(float)))])[0]
            except InputError:
                self.refused += 1
        return made

    def _stage(self, pixels: bytes, side: int, points: bytes) -> tuple[LandmarkDriver, object]:
        picture = np.frombuffer(pixels, np.uint8).reshape(side, side, 3)
        seen = find_character(picture, self._weights)
        kind = "photo" if seen and seen.drawing < 0.5 else "drawing"
        landmarks = Landmarks(kind, np.frombuffer(points, np.float32).reshape(-1, 2))
        avatar = Avatar.from_pixels(picture, landmarks=landmarks)
        return LandmarkDriver(avatar), self._generator.prepare(
            avatar, ViewSettings(None, "picture")
        )


# MERGED:
# The anime paper's table: each model on the pairs that it never saw, pooled over its folds.


UNCHANGED, SHIPPED = "unchanged picture", "shipped generator"
_BATCH = 8
_SAMPLES = 12  # pairs in the picture


class PairResult(NamedTuple):
    name: str
    folds: tuple[int, ...]  # 0 stands for the shots that the dataset holds out
    pairs: int
    figures: Floats  # (folds, REGIONS, MEASURES)


class PairTable(NamedTuple):
    lines: list[PairResult]
    side: int
    refused: int  # pairs that the shipped generator left unchanged
    samples: Pixels  # a row for each pair: its source, the real frame, then each line's of one fold
    shown: list[str]  # those lines

    def __str__(self) -> str:
        titles = image_metrics.table_headings(
            bool(np.isfinite(self.lines[0].figures[..., -1]).any())
        )
        rows = [[f"At {self.side} pixels", "", "", *titles[0]], ["", "Folds", "Pairs", *titles[1]]]
        for name, folds, pairs, figures in self.lines:
            which = ",".join(str(fold or "held out") for fold in folds)
            rows.append([name, which, str(pairs), *image_metrics.table_cells(figures.mean(axis=0))])
            if len(folds) > 1:
                rows.append(
                    ["  deviation", "", "", *image_metrics.table_cells(figures.std(axis=0, ddof=1))]
                )
        note = f"\nThe shipped generator refused {self.refused} pairs, which count as unchanged."
        return format_table(rows) + note * bool(self.refused)


def score_pairs(
    folder: Path,
    models: Sequence[LandmarkModel],
    weights: Weights,
    lpips: image_metrics.Lpips | None,
    most: int,
) -> PairTable:
    """On at most `most` pairs of each fold. Models of one preset and different folds are pooled."""
    dataset = Dataset.load(folder)
    shots = [take for take in dataset.clips if take.kind == "shot"]
    if not shots:
        raise InputError(f"{folder}: has no pairs of faces; make it again with `lipflap prepare`")
    side = models[0].side if models else stored_size(dataset, shots[0])
    if other := next((model for model in models if model.side != side), None):
        raise InputError(f"{other.folder}: makes {other.side} pixels and the first model {side}")
    tests = {fold: [s for s in shots if s.fold == fold] for fold in {shot.fold for shot in shots}}
    entries = _pool_folds(models, set(tests), folder)
    shipped = ShippedReenactor(weights)
    # Rows can be compared only on the same pairs, so each set of folds gets its own baselines.
    sets = dict.fromkeys(tuple(sorted(by_fold)) for _, by_fold in entries)
    for folds in sets or [(0,) if 0 in tests else tuple(sorted(tests))]:
        entries += [(UNCHANGED, dict.fromkeys(folds, unchanged))]
        entries += [(SHIPPED, dict.fromkeys(folds, shipped))]

    found: dict[tuple[int, Reenact], Floats] = {}
    counts, samples, shown = {}, [], []
    for fold in sorted({fold for _, by_fold in entries for fold in by_fold}):
        names = {by_fold[fold]: name for name, by_fold in entries if fold in by_fold}
        sampler = PairSampler(Dataset(folder, tests[fold]), side, fold, held_out=True)
        figures, pictures = _score_fold(sampler, list(names), lpips, most)
        found |= {(fold, reenact): figures[index] for index, reenact in enumerate(names)}
        counts[fold] = min(len(sampler), most)
        if not shown:
            samples, shown = pictures, list(names.values())
    lines = []
    for name, by_fold in entries:
        folds = tuple(sorted(by_fold))
        figures = np.array([found[fold, by_fold[fold]] for fold in folds])
        lines.append(PairResult(name, folds, sum(counts[fold] for fold in folds), figures))
    return PairTable(lines, side, shipped.refused, np.vstack(samples), shown)


def _pool_folds(
    models: Sequence[LandmarkModel], folds: set[int], folder: Path
) -> list[tuple[str, dict[int, Reenact]]]:
    """Each row's name, and who answers for it in each fold."""
    tested = [model.fold if model.fold in folds else 0 for model in models]
    keys = [(model.name, fold) for model, fold in zip(models, tested, strict=True)]
    rows: dict[str, dict[int, Reenact]] = {}
    for model, (name, fold) in zip(models, keys, strict=True):
        if fold not in folds:
            raise InputError(
                f"{folder}: holds out no character from {model.folder}; train with a fold, "
                "or prepare other characters with --hold-out '*'"
            )
        kin = [key for key in keys if key[0] == name]
        apart = len(set(kin)) < len(kin) or (not fold and len(kin) > 1)
        rows.setdefault(f"{name} ({model.folder})" if apart else name, {})[fold] = model.reenact
    return list(rows.items())


def _score_fold(
    sampler: PairSampler, rivals: list[Reenact], lpips: image_metrics.Lpips | None, most: int
) -> tuple[Floats, list[Pixels]]:
    """Each rival's mean figures, and the first pairs as rows of pictures."""
    listed, figures, samples = sampler.listed(most), [], []
    for first in tqdm(range(0, len(listed), _BATCH), "pairs", unit_scale=_BATCH, disable=None):
        pairs = sampler.load(listed[first : first + _BATCH])
        made = np.stack([reenact(pairs) for reenact in rivals], axis=1)
        for source, real, points, answers in zip(
            pairs.source, pairs.driving, pairs.driving_points, made, strict=True
        ):
            figures.append(
                [image_metrics.score_regions(answer, real, points, lpips) for answer in answers]
            )
            if len(samples) < _SAMPLES:
                samples.append(np.hstack([source, real, *answers]))
    return image_metrics.finite_mean(np.array(figures)), samples
