"""The `sync` and `judge` stages: contrastive training of a SyncNet-style discriminator.

`sync` trains the one behind the sync loss. `judge` trains a separate one, for evaluation.
"""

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

_LOGIT_SCALE = 8.0  # the inverse temperature of the contrastive loss


def build_discriminator(preset: Preset) -> SyncDiscriminator:
    return SyncDiscriminator(WINDOW_ROWS * COEFFICIENTS, preset.width)


def load_discriminator(run: Path) -> SyncDiscriminator:
    """The frozen discriminator from the run's `sync` stage."""
    saved = Checkpoint.require(run, "sync", "the sync loss")
    discriminator = build_discriminator(saved.preset).requires_grad_(False)
    discriminator.load_state_dict(saved.module_state("discriminator"))
    return discriminator


def mfcc_reader(dataset: Dataset) -> Callable[[Clip], np.ndarray]:
    """A function from a clip to its MFCC windows, which a dataset of format 1 did not store."""
    compute = lru_cache(2000)(lambda clip: audio_features.frame_windows(dataset.audio(clip)))
    return lambda clip: (
        dataset.array(clip, "windows") if dataset.path(clip, "windows").exists() else compute(clip)
    )


def to_float_images(tiles: np.ndarray | Tensor) -> Tensor:
    """uint8 tiles (..., height, width, 3) as (..., 3, height, width), from 0 to 1."""
    return (tiles if isinstance(tiles, Tensor) else torch.tensor(tiles)).movedim(-1, -3) / 255


class SyncExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._clip_sampler = WeightedClipSampler(dataset.select("video"))
        self._frames = min(preset.frames, *(clip.frames for clip in self._clip_sampler.clips))
        self._windows = mfcc_reader(dataset)

    def draw(self, rng: np.random.Generator) -> Example:
        clip = self._clip_sampler.draw(rng)
        start = rng.integers(clip.frames - self._frames + 1)
        span = slice(start, start + self._frames)
        mouths = self.dataset.array(clip, MOUTH.name)[span, :, :: rng.choice([-1, 1])]
        return {
            "mouths": np.roll(mouths, tuple(rng.integers(-3, 4, 2)), axis=(1, 2)),
            "windows": self._windows(clip)[span].astype(np.float32) * rng.uniform(0.8, 1.2),
        }


class SyncStage(TrainingStage):
    """Symmetric InfoNCE. The negatives are the same speaker's audio at other moments."""

    LOSS_TERMS = ("contrastive",)

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = SyncExamples(preset, dataset, run)
        self.discriminator = build_discriminator(preset)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with self.mixed_precision():
            video, audio = self.discriminator(to_float_images(batch["mouths"]), batch["windows"])
        logits = _LOGIT_SCALE * video.float() @ audio.float().mT
        targets = torch.arange(logits.shape[1], device=self.device).expand(len(logits), -1)
        both_ways = [functional.cross_entropy(scores, targets) for scores in (logits, logits.mT)]
        return {"contrastive": torch.stack(both_ways).mean()}

    def validate(self) -> dict[str, float]:
        embeddings = []
        for clip in self.dataset.select("video", held_out=True):
            mouths = to_float_images(self.tensor(self.dataset.array(clip, MOUTH.name)))
            windows = self.tensor(audio_features.frame_windows(self.dataset.audio(clip)))
            video, audio = self.discriminator(mouths[None], windows[None])
            embeddings.append((video[0].cpu().numpy(), audio[0].cpu().numpy()))
        return lip_metrics.sync_metrics(embeddings) if embeddings else {}
