"""The `fomm` and `landmark` stages: self-supervised keypoints, by reconstruction of a frame.

`landmark` is Oshiba et al.'s variant, whose motion module may see landmark images.
"""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...engine.arrays import Pixels
from ...engine.errors import InputError
from ...networks.fomm import KeypointDetector, LandmarkUNet, OcclusionAwareGenerator, Sizes
from .. import losses
from ..checkpoints import Checkpoint
from ..data.augment import colour_jitter
from ..data.dataset import Dataset
from ..data.samplers import Pairs, PairSampler, SequenceSampler
from ..loader import Batch, Example, Examples
from ..logger import draw_keypoints, image_grid, psnr
from ..loop import TrainingStage
from ..losses import PyramidPerceptualLoss
from ..presets import Preset
from .sync import to_float_images

VALIDATION_EXAMPLES = 64
_BATCH_NORM_FRAMES = 240  # frames, at least, in the running statistics of a batch normalisation


def to_jittered_images(images: Tensor, colours: Tensor | None = None) -> Tensor:
    """uint8 (batch, ..., side, side, 3) as float images, each under its `colour_jitter` matrix."""
    if colours is not None:
        images = (images.flatten(1, -2).float() @ colours.mT).clamp(0, 255).view(images.shape)
    return to_float_images(images)


def set_batch_norm_momentum(stage: nn.Module, frames: int) -> None:
    """Lowers the momentum for few `frames` a step, or the last colour jitters would dominate."""
    for module in stage.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = min(0.1, frames / _BATCH_NORM_FRAMES)


class ImagePairExamples(Examples):
    """A `source` and a `driving` image, a colour jitter for both, and an equivariance spline."""

    def draw(self, rng: np.random.Generator) -> Example:
        pair = self.pair(rng)
        return pair | {"colours": colour_jitter(rng), "spline": losses.random_tps(rng)}

    @abstractmethod
    def pair(self, rng: np.random.Generator) -> Example: ...

    @abstractmethod
    def fixed_batch(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        """A repeatable batch with no augmentation; empty if the split has no clips."""


class FramePairExamples(ImagePairExamples):
    """Two frames of one clip."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._sequences = SequenceSampler(dataset, Sizes(**preset.sizes).side, 1)

    def pair(self, rng: np.random.Generator) -> Example:
        sequence, flip = self._sequences.draw(rng, 1), rng.choice([-1, 1])
        return {
            "source": sequence.source[0, :, ::flip],
            "driving": sequence.frames[0, 0, :, ::flip],
        }

    def fixed_batch(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        if not len(sampler := SequenceSampler(self.dataset, self._sequences.size, 1, held_out)):
            return {}
        sequences = sampler.fixed(count)
        return {"source": sequences.source, "driving": sequences.frames[:, 0]}


class FommStage(TrainingStage):
    """The keypoint detector and the generator, trained together."""

    EXAMPLES: ClassVar[type[ImagePairExamples]] = FramePairExamples
    LOSS_TERMS = ("perceptual", "equivariance", "jacobian_equivariance")
    OPTIONAL_SETTINGS = ("sizes", "taps", "scales")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = self.EXAMPLES(preset, dataset, run)
        self._fixed_batch = examples.fixed_batch
        sizes = Sizes(**preset.sizes)
        self.detector = KeypointDetector(sizes)
        self.generator = OcclusionAwareGenerator(sizes)
        self.pyramid = PyramidPerceptualLoss(preset)
        set_batch_norm_momentum(self, preset.batch)
        self.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, driving, source_guide, driving_guide = images_and_guides(batch, self.preset.sees)
        warped = losses.tps_warp(driving_guide, batch["spline"])
        with self.mixed_precision():
            source_keypoints, driving_keypoints, warped_keypoints = map(
                self.detector, (source_guide, driving_guide, warped)
            )
            generated = self.generator(
                source, source_guide, source_keypoints, driving_keypoints
            ).float()
            terms = {"perceptual": self.pyramid(generated, driving)} | self.extra_losses(
                generated, driving, batch
            )
        positions, jacobians = losses.equivariance_losses(
            driving_keypoints, warped_keypoints, batch["spline"]
        )
        return terms | {"equivariance": positions, "jacobian_equivariance": jacobians}

    def extra_losses(self, generated: Tensor, real: Tensor, batch: Batch) -> dict[str, Tensor]:
        """A subclass's further terms on the generated frames."""
        return {}

    def validate(self) -> dict[str, float]:
        if not (batch := self._fixed_batch(VALIDATION_EXAMPLES, True)):
            return {}
        source, driving, _, generated, _ = self._reconstruct(batch)
        return {"psnr": psnr(generated, driving), "source_psnr": psnr(source, driving)}

    def sample_image(self) -> Tensor:
        """Rows: source, driving input with its keypoints, generated frame, real frame."""
        batch = self._fixed_batch(10, True) or self._fixed_batch(10, False)
        source, driving, driving_guide, generated, keypoints = self._reconstruct(batch)
        return image_grid(source, draw_keypoints(driving_guide, keypoints), generated, driving)

    def _reconstruct(self, arrays: dict[str, np.ndarray]) -> tuple[Tensor, ...]:
        batch = {name: self.tensor(array) for name, array in arrays.items()}
        source, driving, source_guide, driving_guide = images_and_guides(batch, self.preset.sees)
        keypoints = self.detector(driving_guide)
        generated = self.generator(source, source_guide, self.detector(source_guide), keypoints)
        return source, driving, driving_guide, generated, keypoints


def images_and_guides(batch: Batch, sees: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The source and driving images, then their guides: what the motion module sees of each.

    `sees` is "ii" for both images, "ll" for both landmark images, or "base" for the source image
    and the driving landmark image.
    """
    source, driving = (
        to_jittered_images(batch[name], batch.get("colours")) for name in ("source", "driving")
    )
    source_guide = to_jittered_images(batch["source_landmark_image"]) if sees == "ll" else source
    driving_guide = (
        to_jittered_images(batch["driving_landmark_image"]) if sees in ("ll", "base") else driving
    )
    return source, driving, source_guide, driving_guide


class LandmarkPairExamples(ImagePairExamples):
    """Two faces of one character, with their landmark images and the loss's mask."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._pairs = PairSampler(dataset, Sizes(**preset.sizes).side, preset.fold)

    def pair(self, rng: np.random.Generator) -> Example:
        return {name: part[0] for name, part in self._pairs.draw(rng, 1)._asdict().items()}

    def fixed_batch(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        sampler = PairSampler(self.dataset, self._pairs.size, self.preset.fold, held_out)
        return sampler.fixed(count)._asdict() if len(sampler) else {}


class LandmarkStage(FommStage):
    """The landmark estimator scores generated frames, but learns only from real ones."""

    EXAMPLES = LandmarkPairExamples
    NEEDS_VIDEO = False
    LOSS_TERMS = (*FommStage.LOSS_TERMS, "landmarks", "estimator")
    OPTIONAL_SETTINGS = (*FommStage.OPTIONAL_SETTINGS, "sees", "fold")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.estimator = None
        if "landmarks" in preset.losses or "estimator" in preset.losses:
            estimator = LandmarkUNet(Sizes(**preset.sizes))
            self.estimator = estimator.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def extra_losses(self, generated: Tensor, real: Tensor, batch: Batch) -> dict[str, Tensor]:
        if self.estimator is None:
            return {}
        target, mask = to_jittered_images(batch["driving_landmark_image"]), batch["mask"]
        from_generated, from_real = (
            losses.call_frozen(self.estimator, generated),
            self.estimator(real),
        )
        unmasked_error = (from_real - target).square().sum(dim=1).mean()
        return {
            "landmarks": losses.landmark_loss(from_generated, target, mask),
            "estimator": losses.landmark_loss(from_real, target, mask) + unmasked_error,
        }


@dataclass(frozen=True)
class Reenactor:
    """A `landmark` run's trained networks on the CPU, for evaluation."""

    preset: Preset
    side: int
    detector: KeypointDetector
    generator: OcclusionAwareGenerator

    @classmethod
    def load(cls, run: Path) -> "Reenactor":
        if not (saved := Checkpoint.find(run, "landmark")):
            raise InputError(f"{run}: holds no checkpoint of a landmark preset")
        sizes = Sizes(**saved.preset.sizes)
        detector, generator = KeypointDetector(sizes), OcclusionAwareGenerator(sizes)
        detector.load_state_dict(saved.module_state("detector"))
        generator.load_state_dict(saved.module_state("generator"))
        return cls(saved.preset, sizes.side, detector.eval(), generator.eval())

    @torch.no_grad()
    def __call__(self, pairs: Pairs) -> Pixels:
        """Each source, reenacting its driving frame: (batch, side, side, 3)."""
        batch = {name: torch.from_numpy(part) for name, part in pairs._asdict().items()}
        source, _, source_guide, driving_guide = images_and_guides(batch, self.preset.sees)
        generated = self.generator(
            source, source_guide, self.detector(source_guide), self.detector(driving_guide)
        )
        return (255 * generated).round().byte().permute(0, 2, 3, 1).numpy()
