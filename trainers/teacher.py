"""The teacher: learns lips from video with hindsight, then labels speech that has no video."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from ..engine.arrays import Floats
from ..engine.drivers.shapes import CLOSURE, GAP, GAP_UNIT, SHAPES
from ..networks.teacher import Teacher
from . import lip_figures
from .data import targets
from .data.dataset import VOICES, Dataset, Take
from .data.drawing import TakeDrawer
from .data.lessons import HINTS, Lessons
from .data.whisper import STEPS, Whisper
from .loop import Stage
from .losses import weighted_mean
from .presets import Preset


class TeacherStage(Stage):
    TERMS = ("gap", "shapes", "closure")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._whisper = Whisper(preset.backbone, dataset.folder / "cache")
        takes = dataset.select("video")
        self._drawer = TakeDrawer(takes)
        self._basis = targets.fit_basis([dataset.array(take, "keypoints") for take in takes])
        self._labels = {
            take: targets.labels(dataset.array(take, "keypoints"), self._basis) for take in takes
        }
        self._features = {take: self._hear(take) for take in tqdm(takes, "whisper", disable=None)}
        sample = np.concatenate([take[::11] for take in self._features.values()], dtype=np.float32)
        self._mean = torch.from_numpy(sample.mean(axis=0))
        self._deviation = torch.from_numpy(sample.std(axis=0) + 1e-3)
        self.teacher = Teacher(sample.shape[1], preset.width, SHAPES + 1)

    def losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        batch, frames = self.preset.batch, self.preset.frames
        features = torch.zeros(batch, STEPS * frames, len(self._mean))
        real, known = torch.zeros(batch, frames, SHAPES + 1), torch.zeros(batch, frames, 1)
        for row in range(batch):
            take = self._drawer.draw(rng)
            count = min(frames, take.frames)
            start = rng.integers(take.frames - count + 1)
            heard = self._features[take][STEPS * start : STEPS * (start + count)]
            features[row, : STEPS * count] = self._standardised(heard)
            real[row, :count] = torch.from_numpy(self._labels[take][start : start + count])
            known[row, :count] = 1
        # Dropping and shifting whole channels hides who is speaking.
        kept = (torch.rand_like(features[:, :1]) > 0.25) / 0.75
        features.add_(0.4 * torch.randn_like(kept)).mul_(kept)
        with self.mixed_precision():
            made = self.teacher(features).float()
        real = real.expand_as(made)
        errors = functional.smooth_l1_loss(made[..., :SHAPES], real[..., :SHAPES], reduction="none")
        closure = functional.binary_cross_entropy_with_logits(
            made[..., CLOSURE:], real[..., CLOSURE:], reduction="none"
        )
        return {
            "gap": weighted_mean(errors[..., GAP, None], known),
            "shapes": weighted_mean(errors[..., GAP + 1 :], known),
            "closure": weighted_mean(closure, known),
        }

    def validate(self) -> dict[str, float]:
        pairs = [
            (self._read(self._hear(take))[:, GAP] * GAP_UNIT, self.dataset.array(take, "gap"))
            for take in self.dataset.select("video", held_out=True)
        ]
        return lip_figures.summary(pairs) if pairs else {}

    def finish(self) -> None:
        sample = torch.cat([self._per_frame(take)[::5] for take in self._features.values()])
        _, spread, axes = torch.pca_lowrank(sample, q=min(HINTS, *sample.shape), niter=4)
        projection = functional.pad(
            axes / (spread / len(sample) ** 0.5 + 1e-2), (0, HINTS - len(spread))
        )
        labels = {}
        takes = [take for take in self.dataset.takes if take.kind in VOICES]
        for take in tqdm(takes, "labelling", disable=None):
            features = self._hear(take)
            hints = (self._per_frame(features) @ projection).numpy()
            labels[take.name] = np.hstack([self._read(features), hints])
        Lessons(self._basis, labels).save(self.run)

    def _hear(self, take: Take) -> Floats:
        return self._whisper.features(self.dataset.sound(take))

    def _standardised(self, features: Floats) -> Tensor:
        return (torch.tensor(features).float() - self._mean) / self._deviation

    def _per_frame(self, features: Floats) -> Tensor:
        """What is said, more than who says it: the take's own mean is taken away."""
        frames = self._standardised(features).unflatten(0, (-1, STEPS)).mean(dim=1)
        return frames - frames.mean(dim=0)

    def _read(self, features: Floats) -> Floats:
        made = self.teacher(self._standardised(features)[None]).mean(dim=0)[0]
        made[:, CLOSURE].sigmoid_()
        return made.numpy()
