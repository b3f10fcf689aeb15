"""The teacher: learns lips from video with hindsight, then labels speech that has no video."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from ...engine.arrays import Floats
from ...engine.drivers.blendshapes import BLENDSHAPES, CLOSURE, GAP, GAP_UNIT
from ...networks.teacher import Teacher
from .. import lip_metrics
from ..checkpoints import Checkpoint
from ..data import targets
from ..data.dataset import VOICE_KINDS, Clip, Dataset, WeightedClipSampler
from ..data.pseudo_labels import HINTS, WHISPER_STEPS, PseudoLabels, WhisperEncoder, video_checksum
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..losses import weighted_mean
from ..presets import Preset


class TeacherExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._whisper = WhisperEncoder(preset.backbone, dataset.folder / "cache")
        takes = dataset.select("video")
        self._drawer = WeightedClipSampler(takes)
        self.basis = targets.fit_basis([dataset.array(take, "keypoints") for take in takes])
        self._labels = {
            take: targets.shape_labels(dataset.array(take, "keypoints"), self.basis)
            for take in takes
        }
        self.features = {take: self.hear(take) for take in tqdm(takes, "whisper", disable=None)}

    def draw(self, rng: np.random.Generator) -> Example:
        take, frames = self._drawer.draw(rng), self.preset.frames
        count = min(frames, take.frames)
        start = rng.integers(take.frames - count + 1)
        heard = self.features[take][WHISPER_STEPS * start : WHISPER_STEPS * (start + count)]
        return {
            "features": np.pad(heard, ((0, WHISPER_STEPS * (frames - count)), (0, 0))),
            "real": np.pad(
                self._labels[take][start : start + count], ((0, frames - count), (0, 0))
            ),
            "known": (np.arange(frames) < count)[:, None].astype(np.float32),
        }

    def hear(self, take: Clip) -> Floats:
        return self._whisper.features(self.dataset.audio(take))


class TeacherStage(TrainingStage):
    TERMS = ("gap", "shapes", "closure")
    _mean: Tensor
    _deviation: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = TeacherExamples(preset, dataset, run)
        self._hear, self._features, self._basis = examples.hear, examples.features, examples.basis
        sample = np.concatenate([take[::11] for take in self._features.values()], dtype=np.float32)
        self.constant("_mean", torch.from_numpy(sample.mean(axis=0)))
        self.constant("_deviation", torch.from_numpy(sample.std(axis=0) + 1e-3))
        self.teacher = Teacher(sample.shape[1], preset.width, BLENDSHAPES + 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        real, known = batch["real"], batch["known"]
        features = self._standardised(batch["features"]) * known.repeat_interleave(
            WHISPER_STEPS, dim=1
        )
        # Dropping and shifting whole channels hides who is speaking.
        kept = (torch.rand_like(features[:, :1]) > 0.25) / 0.75
        features.add_(0.4 * torch.randn_like(kept)).mul_(kept)
        with self.mixed_precision():
            made = self.teacher(features).float()
        real = real.expand_as(made)
        errors = functional.smooth_l1_loss(
            made[..., :BLENDSHAPES], real[..., :BLENDSHAPES], reduction="none"
        )
        closure = functional.binary_cross_entropy_with_logits(
            made[..., CLOSURE:], real[..., CLOSURE:], reduction="none"
        )
        return {
            "gap": weighted_mean(errors[..., GAP, None], known),
            "shapes": weighted_mean(errors[..., GAP + 1 :], known),
            "closure": weighted_mean(closure, known),
        }

    def refuse_stale(self, saved: Checkpoint) -> None:
        if lessons := PseudoLabels.find(self.run):
            lessons.require_same_videos(self.dataset, self.run)

    def validate(self) -> dict[str, float]:
        pairs = [
            (self._read(self._hear(take))[:, GAP] * GAP_UNIT, self.dataset.array(take, "gap"))
            for take in self.dataset.select("video", held_out=True)
        ]
        return lip_metrics.gap_metrics(pairs) if pairs else {}

    def finish(self) -> None:
        sample = torch.cat([self._per_frame(take)[::5] for take in self._features.values()])
        _, spread, axes = torch.pca_lowrank(sample, q=min(HINTS, *sample.shape), niter=4)
        projection = functional.pad(
            axes / (spread / len(sample) ** 0.5 + 1e-2), (0, HINTS - len(spread))
        )
        labels = {}
        takes = [take for take in self.dataset.clips if take.kind in VOICE_KINDS]
        for take in tqdm(takes, "labelling", disable=None):
            features = self._hear(take)
            hints = (self._per_frame(features) @ projection).cpu().numpy()
            labels[take.name] = np.hstack([self._read(features), hints])
        PseudoLabels(self._basis, labels, video_checksum(self.dataset)).save(self.run)

    def _standardised(self, features: Tensor) -> Tensor:
        return (features.float() - self._mean) / self._deviation

    def _per_frame(self, features: Floats) -> Tensor:
        """What is said, more than who says it: the take's own mean is taken away."""
        frames = (
            self._standardised(self.tensor(features)).unflatten(0, (-1, WHISPER_STEPS)).mean(dim=1)
        )
        return frames - frames.mean(dim=0)

    def _read(self, features: Floats) -> Floats:
        made = self.teacher(self._standardised(self.tensor(features))[None]).mean(dim=0)[0]
        made[:, CLOSURE].sigmoid_()
        return made.cpu().numpy()
