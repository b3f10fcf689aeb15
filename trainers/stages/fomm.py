"""The fomm and landmark stages."""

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
from ..logger import contact_sheet, psnr, with_dots
from ..loop import TrainingStage
from ..losses import Pyramid
from ..presets import Preset
from .sync import as_tensor

# MERGED:
# FOMM's stage: keypoints with no labels, learnt by rebuilding one frame from another.


HELD_OUT = 64  # examples in validation
_REMEMBERED = 240  # frames, at least, in the running statistics of a batch normalisation


def shown(images: Tensor, colours: Tensor | None = None) -> Tensor:
    """uint8 (batch, ..., side, side, 3) as the networks take them, each in its `colour_jitter`."""
    if colours is not None:
        images = (images.flatten(1, -2).float() @ colours.mT).clamp(0, 255).view(images.shape)
    return as_tensor(images)


def steady_statistics(stage: nn.Module, frames: int) -> None:
    """With few `frames` a step, a checkpoint would otherwise suit only its last few colours."""
    for module in stage.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = min(0.1, frames / _REMEMBERED)


class TwoPictures(Examples):
    """A `source` and a `driving` picture, with `colours` for both and a `spline` for the second."""

    def draw(self, rng: np.random.Generator) -> Example:
        pair = self.pair(rng)
        return pair | {"colours": colour_jitter(rng), "spline": losses.random_spline(rng)}

    @abstractmethod
    def pair(self, rng: np.random.Generator) -> Example: ...

    @abstractmethod
    def fixed(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        """A batch that is always the same and is not varied; empty if there are no such takes."""


class FrameExamples(TwoPictures):
    """Two frames of one take."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._clips = SequenceSampler(dataset, Sizes(**preset.sizes).side, 1)

    def pair(self, rng: np.random.Generator) -> Example:
        clip, way = self._clips.draw(rng, 1), rng.choice([-1, 1])
        return {"source": clip.source[0, :, ::way], "driving": clip.frames[0, 0, :, ::way]}

    def fixed(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        if not len(sampler := SequenceSampler(self.dataset, self._clips.size, 1, held_out)):
            return {}
        clips = sampler.fixed(count)
        return {"source": clips.source, "driving": clips.frames[:, 0]}


class FommStage(TrainingStage):
    EXAMPLES: ClassVar[type[TwoPictures]] = FrameExamples
    TERMS = ("perceptual", "equivariance", "jacobian_equivariance")
    SETTINGS = ("sizes", "taps", "scales")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = self.EXAMPLES(preset, dataset, run)
        self._fixed = examples.fixed
        sizes = Sizes(**preset.sizes)
        self.detector = KeypointDetector(sizes)
        self.generator = OcclusionAwareGenerator(sizes)
        self.pyramid = Pyramid(preset)
        steady_statistics(self, preset.batch)
        self.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, driving, guide, target = views(batch, self.preset.sees)
        bent = losses.warped(target, batch["spline"])
        with self.mixed_precision():
            before, after, in_bent = map(self.detector, (guide, target, bent))
            made = self.generator(source, guide, before, after).float()
            terms = {"perceptual": self.pyramid(made, driving)} | self.judged(made, driving, batch)
        places, jacobians = losses.equivariance(after, in_bent, batch["spline"])
        return terms | {"equivariance": places, "jacobian_equivariance": jacobians}

    def judged(self, made: Tensor, real: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Further terms on the frames that were made."""
        return {}

    def validate(self) -> dict[str, float]:
        if not (batch := self._fixed(HELD_OUT, True)):
            return {}
        source, driving, _, made, _ = self._rebuilt(batch)
        return {"psnr": psnr(made, driving), "unchanged_psnr": psnr(source, driving)}

    def sample(self) -> Tensor:
        """Rows of sources, of what drives them with its keypoints, of made and of real frames."""
        batch = self._fixed(10, True) or self._fixed(10, False)
        source, driving, target, made, keypoints = self._rebuilt(batch)
        return contact_sheet(source, with_dots(target, keypoints), made, driving)

    def _rebuilt(self, arrays: dict[str, np.ndarray]) -> tuple[Tensor, ...]:
        batch = {name: self.tensor(array) for name, array in arrays.items()}
        source, driving, guide, target = views(batch, self.preset.sees)
        keypoints = self.detector(target)
        made = self.generator(source, guide, self.detector(guide), keypoints)
        return source, driving, target, made, keypoints


def views(batch: Batch, sees: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The source and the driving frame, then each as the motion module sees it."""
    source, driving = (shown(batch[name], batch.get("colours")) for name in ("source", "driving"))
    guide = shown(batch["source_marks"]) if sees == "ll" else source
    target = shown(batch["driving_marks"]) if sees in ("ll", "base") else driving
    return source, driving, guide, target


# MERGED:
# Oshiba et al.'s stage: FOMM whose motion module may see landmark images in place of faces.


class PairExamples(TwoPictures):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._pairs = PairSampler(dataset, Sizes(**preset.sizes).side, preset.fold)

    def pair(self, rng: np.random.Generator) -> Example:
        return {name: part[0] for name, part in self._pairs.draw(rng, 1)._asdict().items()}

    def fixed(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        sampler = PairSampler(self.dataset, self._pairs.size, self.preset.fold, held_out)
        return sampler.fixed(count)._asdict() if len(sampler) else {}


class LandmarkStage(FommStage):
    """The estimator learns from real frames while it judges made ones, and never from those."""

    EXAMPLES = PairExamples
    NEEDS_VIDEO = False
    TERMS = (*FommStage.TERMS, "landmarks", "estimator")
    SETTINGS = (*FommStage.SETTINGS, "sees", "fold")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.estimator = None
        if "landmarks" in preset.losses or "estimator" in preset.losses:
            estimator = LandmarkUNet(Sizes(**preset.sizes))
            self.estimator = estimator.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def judged(self, made: Tensor, real: Tensor, batch: Batch) -> dict[str, Tensor]:
        if self.estimator is None:
            return {}
        marks, mask = shown(batch["driving_marks"]), batch["mask"]
        of_made, of_real = losses.frozen(self.estimator, made), self.estimator(real)
        everywhere = (of_real - marks).square().sum(dim=1).mean()
        return {
            "landmarks": losses.landmark_estimation(of_made, marks, mask),
            "estimator": losses.landmark_estimation(of_real, marks, mask) + everywhere,
        }


@dataclass(frozen=True)
class Reenactor:
    """A run's trained networks, on the CPU."""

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
        detector.load_state_dict(saved.part("detector"))
        generator.load_state_dict(saved.part("generator"))
        return cls(saved.preset, sizes.side, detector.eval(), generator.eval())

    @torch.no_grad()
    def __call__(self, pairs: Pairs) -> Pixels:
        """Each source, moved as its driving frame: (batch, side, side, 3)."""
        batch = {name: torch.from_numpy(part) for name, part in pairs._asdict().items()}
        source, _, guide, target = views(batch, self.preset.sees)
        made = self.generator(source, guide, self.detector(guide), self.detector(target))
        return (255 * made).round().byte().permute(0, 2, 3, 1).numpy()
