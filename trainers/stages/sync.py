"""The sync stage: the lip-sync discriminator learns from matched and mismatched pairs."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.audio.features import COEFFICIENTS, WINDOW_ROWS
from ...engine.render.tiles import MOUTH
from ...networks.sync import SyncDiscriminator
from .. import lip_metrics
from ..checkpoints import Checkpoint
from ..data import audio_features
from ..data.dataset import Clip, Dataset, WeightedClipSampler
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..presets import Preset

_SHARPNESS = 8.0  # turns cosines into logits


def build_discriminator(preset: Preset) -> SyncDiscriminator:
    return SyncDiscriminator(WINDOW_ROWS * COEFFICIENTS, preset.width)


def trained_discriminator(run: Path) -> SyncDiscriminator:
    saved = Checkpoint.needed(run, "sync", "the sync loss")
    discriminator = build_discriminator(saved.preset).requires_grad_(False)
    discriminator.load_state_dict(saved.part("discriminator"))
    return discriminator


def window_reader(dataset: Dataset) -> Callable[[Clip], np.ndarray]:
    """Gives a take's MFCC windows. A dataset of format 1 has not stored them."""
    heard = lru_cache(2000)(lambda take: audio_features.frame_windows(dataset.audio(take)))
    return lambda take: (
        dataset.array(take, "windows") if dataset.path(take, "windows").exists() else heard(take)
    )


def as_tensor(tiles: np.ndarray | Tensor) -> Tensor:
    """uint8 tiles (..., height, width, 3) as (..., 3, height, width), from 0 to 1."""
    return (tiles if isinstance(tiles, Tensor) else torch.tensor(tiles)).movedim(-1, -3) / 255


class SyncExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._drawer = WeightedClipSampler(dataset.select("video"))
        self._frames = min(preset.frames, *(take.frames for take in self._drawer.clips))
        self._windows = window_reader(dataset)

    def draw(self, rng: np.random.Generator) -> Example:
        take = self._drawer.draw(rng)
        start = rng.integers(take.frames - self._frames + 1)
        span = slice(start, start + self._frames)
        mouths = self.dataset.array(take, MOUTH.name)[span, :, :: rng.choice([-1, 1])]
        return {
            "mouths": np.roll(mouths, tuple(rng.integers(-3, 4, 2)), axis=(1, 2)),
            "windows": self._windows(take)[span].astype(np.float32) * rng.uniform(0.8, 1.2),
        }


class SyncStage(TrainingStage):
    """A mismatched pair is a mouth and the same speaker's sound at another moment."""

    TERMS = ("matching",)

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = SyncExamples(preset, dataset, run)
        self.discriminator = build_discriminator(preset)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with self.mixed_precision():
            seen, heard = self.discriminator(as_tensor(batch["mouths"]), batch["windows"])
        logits = _SHARPNESS * seen.float() @ heard.float().mT
        matched = torch.arange(logits.shape[1], device=self.device).expand(len(logits), -1)
        both_ways = [functional.cross_entropy(scores, matched) for scores in (logits, logits.mT)]
        return {"matching": torch.stack(both_ways).mean()}

    def validate(self) -> dict[str, float]:
        embeddings = []
        for take in self.dataset.select("video", held_out=True):
            mouths = as_tensor(self.tensor(self.dataset.array(take, MOUTH.name)))
            windows = self.tensor(audio_features.frame_windows(self.dataset.audio(take)))
            seen, heard = self.discriminator(mouths[None], windows[None])
            embeddings.append((seen[0].cpu().numpy(), heard[0].cpu().numpy()))
        return lip_metrics.sync_metrics(embeddings) if embeddings else {}
