"""The teacher stage: a non-causal model learns lips from video, then pseudo-labels all speech."""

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
from ..data.pseudo_labels import (
    DISTILLED_FEATURES,
    WHISPER_STEPS,
    PseudoLabels,
    WhisperEncoder,
    video_checksum,
)
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..losses import weighted_mean
from ..presets import Preset


class TeacherExamples(Examples):
    """Random spans of the videos' Whisper features, zero-padded where a clip is too short."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._whisper = WhisperEncoder(preset.backbone, dataset.folder / "cache")
        clips = dataset.select("video")
        self._clip_sampler = WeightedClipSampler(clips)
        self.basis = targets.fit_basis([dataset.array(clip, "keypoints") for clip in clips])
        self._labels = {
            clip: targets.shape_labels(dataset.array(clip, "keypoints"), self.basis)
            for clip in clips
        }
        self.features = {
            clip: self.whisper_features(clip) for clip in tqdm(clips, "whisper", disable=None)
        }

    def draw(self, rng: np.random.Generator) -> Example:
        clip, frames = self._clip_sampler.draw(rng), self.preset.frames
        count = min(frames, clip.frames)
        start = rng.integers(clip.frames - count + 1)
        features = self.features[clip][WHISPER_STEPS * start : WHISPER_STEPS * (start + count)]
        return {
            "features": np.pad(features, ((0, WHISPER_STEPS * (frames - count)), (0, 0))),
            "real": np.pad(
                self._labels[clip][start : start + count], ((0, frames - count), (0, 0))
            ),
            "valid": (np.arange(frames) < count)[:, None].astype(np.float32),
        }

    def whisper_features(self, clip: Clip) -> Floats:
        return self._whisper.features(self.dataset.audio(clip))


class TeacherStage(TrainingStage):
    LOSS_TERMS = ("gap", "shapes", "closure")
    _mean: Tensor
    _deviation: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = TeacherExamples(preset, dataset, run)
        self._whisper_features, self._features = examples.whisper_features, examples.features
        self._basis = examples.basis
        sample = np.concatenate([each[::11] for each in self._features.values()], dtype=np.float32)
        self.register_constant("_mean", torch.from_numpy(sample.mean(axis=0)))
        self.register_constant("_deviation", torch.from_numpy(sample.std(axis=0) + 1e-3))
        self.teacher = Teacher(sample.shape[1], preset.width, BLENDSHAPES + 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        real, valid = batch["real"], batch["valid"]
        features = self._standardise(batch["features"]) * valid.repeat_interleave(
            WHISPER_STEPS, dim=1
        )
        # Channel dropout and a random bias per channel hide the speaker's identity.
        keep_mask = (torch.rand_like(features[:, :1]) > 0.25) / 0.75
        features.add_(0.4 * torch.randn_like(keep_mask)).mul_(keep_mask)
        with self.mixed_precision():
            predicted = self.teacher(features).float()
        real = real.expand_as(predicted)
        errors = functional.smooth_l1_loss(
            predicted[..., :BLENDSHAPES], real[..., :BLENDSHAPES], reduction="none"
        )
        closure = functional.binary_cross_entropy_with_logits(
            predicted[..., CLOSURE:], real[..., CLOSURE:], reduction="none"
        )
        return {
            "gap": weighted_mean(errors[..., GAP, None], valid),
            "shapes": weighted_mean(errors[..., GAP + 1 :], valid),
            "closure": weighted_mean(closure, valid),
        }

    def check_compatible(self, saved: Checkpoint) -> None:
        if pseudo_labels := PseudoLabels.find(self.run):
            pseudo_labels.require_same_videos(self.dataset, self.run)

    def validate(self) -> dict[str, float]:
        pairs = [
            (
                self._predict(self._whisper_features(clip))[:, GAP] * GAP_UNIT,
                self.dataset.array(clip, "gap"),
            )
            for clip in self.dataset.select("video", held_out=True)
        ]
        return lip_metrics.gap_metrics(pairs) if pairs else {}

    def finish(self) -> None:
        """Saves each voice clip's pseudo-labels: lips, and whitened PCA of Whisper's features."""
        sample = torch.cat([self._content_features(each)[::5] for each in self._features.values()])
        _, singular_values, axes = torch.pca_lowrank(
            sample, q=min(DISTILLED_FEATURES, *sample.shape), niter=4
        )
        projection = functional.pad(
            axes / (singular_values / len(sample) ** 0.5 + 1e-2),
            (0, DISTILLED_FEATURES - len(singular_values)),
        )
        labels = {}
        clips = [clip for clip in self.dataset.clips if clip.kind in VOICE_KINDS]
        for clip in tqdm(clips, "labelling", disable=None):
            features = self._whisper_features(clip)
            distilled = (self._content_features(features) @ projection).cpu().numpy()
            labels[clip.name] = np.hstack([self._predict(features), distilled])
        PseudoLabels(self._basis, labels, video_checksum(self.dataset)).save(self.run)

    def _standardise(self, features: Tensor) -> Tensor:
        return (features.float() - self._mean) / self._deviation

    def _content_features(self, features: Floats) -> Tensor:
        """Features at the video's frame rate, less the clip's mean, which encodes the speaker."""
        frames = (
            self._standardise(self.tensor(features)).unflatten(0, (-1, WHISPER_STEPS)).mean(dim=1)
        )
        return frames - frames.mean(dim=0)

    def _predict(self, features: Floats) -> Floats:
        """The ensemble's mean (frames, BLENDSHAPES + 1), with the closure as a probability."""
        predicted = self.teacher(self._standardise(self.tensor(features))[None]).mean(dim=0)[0]
        predicted[:, CLOSURE].sigmoid_()
        return predicted.cpu().numpy()
