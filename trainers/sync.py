"""The sync stage: the lip-sync discriminator learns from matched and mismatched pairs."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..engine.arrays import Floats
from ..engine.audio.features import COEFFICIENTS, WINDOW_ROWS
from ..engine.generators.tiles import MOUTH
from ..networks.sync import SyncDiscriminator
from . import hearing, sync_figures
from .data.dataset import Dataset, Take
from .data.drawing import TakeDrawer
from .loop import Stage
from .presets import Preset

_SHARPNESS = 8.0  # turns cosines into logits


def build_discriminator(preset: Preset) -> SyncDiscriminator:
    return SyncDiscriminator(WINDOW_ROWS * COEFFICIENTS, preset.width)


def as_tensor(tiles: np.ndarray) -> Tensor:
    """uint8 tiles (..., height, width, 3) as (..., 3, height, width), from 0 to 1."""
    return torch.tensor(tiles).movedim(-1, -3) / 255


class SyncStage(Stage):
    """A mismatched pair is a mouth and the same speaker's sound at another moment."""

    TERMS = ("matching",)

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._drawer = TakeDrawer(dataset.select("video"))
        self._windows = {take: self._hear(take) for take in self._drawer.takes}
        self._frames = min(preset.frames, *(take.frames for take in self._drawer.takes))
        self.discriminator = build_discriminator(preset)

    def losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        pairs = [self._draw(rng) for _ in range(self.preset.batch)]
        mouths, windows = (np.stack(part) for part in zip(*pairs, strict=True))
        with self.mixed_precision():
            seen, heard = self.discriminator(as_tensor(mouths), torch.from_numpy(windows))
        logits = _SHARPNESS * seen.float() @ heard.float().mT
        matched = torch.arange(logits.shape[1]).expand(len(logits), -1)
        both_ways = [functional.cross_entropy(scores, matched) for scores in (logits, logits.mT)]
        return {"matching": torch.stack(both_ways).mean()}

    def validate(self) -> dict[str, float]:
        embeddings = []
        for take in self.dataset.select("video", held_out=True):
            mouths = as_tensor(self.dataset.array(take, MOUTH.name))
            seen, heard = self.discriminator(mouths[None], torch.from_numpy(self._hear(take))[None])
            embeddings.append((seen[0].numpy(), heard[0].numpy()))
        return sync_figures.summary(embeddings) if embeddings else {}

    def _hear(self, take: Take) -> Floats:
        return hearing.frame_windows(self.dataset.sound(take))

    def _draw(self, rng: np.random.Generator) -> tuple[np.ndarray, Floats]:
        take = self._drawer.draw(rng)
        start = rng.integers(take.frames - self._frames + 1)
        span = slice(start, start + self._frames)
        mouths = self.dataset.array(take, MOUTH.name)[span, :, :: rng.choice([-1, 1])]
        mouths = np.roll(mouths, tuple(rng.integers(-3, 4, 2)), axis=(1, 2))
        return mouths, self._windows[take][span] * np.float32(rng.uniform(0.8, 1.2))
