"""FONT's last two stages: distillation of FOMM's keypoints, then joint training with pixels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.audio.features import COEFFICIENTS, WINDOW_ROWS
from ...engine.drivers.blendshapes import POSE_UNITS
from ...engine.errors import InputError
from ...engine.render.tiles import MOUTH
from ...networks.fomm import (
    Encoding,
    FontPredictor,
    KeypointDetector,
    OcclusionAwareGenerator,
    Sizes,
)
from ...networks.sync import SYNC_FRAMES
from .. import losses
from ..checkpoints import Checkpoint
from ..data.augment import colour_jitter
from ..data.dataset import Dataset
from ..data.samplers import Sequences, SequenceSampler
from ..loader import Batch, Example, Examples
from ..logger import image_grid, psnr
from ..loop import TrainingStage
from ..presets import Preset
from .fomm import VALIDATION_EXAMPLES, set_batch_norm_momentum, to_jittered_images
from .sync import load_discriminator

_STATE_CARRY_PROBABILITY = 0.6  # of inheriting a recurrent state, as calls outlast any example


class SequenceExamples(Examples):
    """Audio and poses, with images for the last frames only. Earlier frames warm up the LSTM."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        if preset.frames < SYNC_FRAMES:
            raise InputError(
                f"frames = {preset.frames}: the {preset.stage} stage needs {SYNC_FRAMES}"
            )
        self._sequences = SequenceSampler(dataset, Sizes(**preset.sizes).side, preset.frames)

    def draw(self, rng: np.random.Generator) -> Example:
        sequence = {
            name: part[0]
            for name, part in _to_example(self._sequences.draw(rng, 1, SYNC_FRAMES)).items()
        }
        return sequence | {
            "colours": colour_jitter(rng),
            "inherits_state": float(rng.random() < _STATE_CARRY_PROBABILITY),
        }

    def fixed_batch(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        sampler = SequenceSampler(self.dataset, self._sequences.size, self.preset.frames, held_out)
        return _to_example(sampler.fixed(count, SYNC_FRAMES)) if len(sampler) else {}


class PredictorStage(TrainingStage):
    """The audio-driven predictor learns the frozen detector's keypoints."""

    LOSS_TERMS = ("keypoints", "jacobians")
    OPTIONAL_SETTINGS = ()
    FROZEN = ("detector",)
    carried: Tensor  # the previous batch's final LSTM state

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        fomm = Checkpoint.require(run, "fomm", f"the {preset.stage} stage")
        preset = replace(preset, sizes=fomm.preset.sizes)
        super().__init__(preset, dataset, run)
        self.examples = examples = SequenceExamples(preset, dataset, run)
        self._fixed_batch = examples.fixed_batch
        self.sizes = Sizes(**preset.sizes)
        self.detector = KeypointDetector(self.sizes).requires_grad_(False)
        self.detector.load_state_dict(fomm.module_state("detector"))
        self.predictor = FontPredictor(self.sizes, WINDOW_ROWS * COEFFICIENTS)
        self.register_buffer("carried", self.predictor.initial_state(preset.batch))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return distillation_losses(*self.predict_keypoints(batch)[-2:])

    def predict_keypoints(self, batch: Batch) -> tuple[Tensor, ...]:
        """Source image, real frames, source keypoints, predicted keypoints, detected keypoints."""
        source, real = (
            to_jittered_images(batch[name], batch.get("colours")) for name in ("source", "frames")
        )
        with torch.no_grad():  # In FP32: 16-bit rounding would be as large as the lips' motion.
            source_keypoints = self.detector(source)
            detected = self.detector(real.flatten(0, 1)).unflatten(0, real.shape[:2])
        state = self.predictor.initial_state(len(source))
        if self.training:
            state = self.carried * batch["inherits_state"][:, None]
        face = self.predictor.face(source, source_keypoints)
        predicted, state = self.predictor(
            batch["windows"], batch["pose"], face, source_keypoints, state
        )
        if self.training:
            self.carried = state.detach()
        return source, real, source_keypoints, predicted[:, -SYNC_FRAMES:], detected

    def validate(self) -> dict[str, float]:
        """The errors, relative to a baseline that keeps the source's keypoints."""
        if not (batch := self.fixed_batch(4 * VALIDATION_EXAMPLES, held_out=True)):
            return {}
        source_keypoints, predicted, detected = self.predict_keypoints(batch)[-3:]
        errors, baseline = (
            distillation_losses(predicted, detected),
            distillation_losses(source_keypoints[:, None], detected),
        )
        return {f"{name}_error": float(errors[name] / baseline[name]) for name in errors}

    def fixed_batch(self, count: int, held_out: bool) -> Batch:
        return {
            name: self.tensor(part) for name, part in self._fixed_batch(count, held_out).items()
        }


class FontStage(PredictorStage):
    """The predictor and the generator are fine-tuned together, with perceptual and sync losses."""

    LOSS_TERMS = (*PredictorStage.LOSS_TERMS, "perceptual", "sync")
    OPTIONAL_SETTINGS = ("taps", "scales")
    FROZEN = ("detector", "discriminator")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        distilled = Checkpoint.require(run, "predictor", "the font stage")
        self.check_compatible(distilled)
        self.predictor.load_state_dict(distilled.module_state("predictor"))
        generator = OcclusionAwareGenerator(self.sizes)
        generator.load_state_dict(
            Checkpoint.require(run, "fomm", "the font stage").module_state("generator")
        )
        self.generator = generator.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        set_batch_norm_momentum(generator, preset.batch * SYNC_FRAMES)
        self.pyramid = losses.PyramidPerceptualLoss(self.preset)
        self.discriminator = load_discriminator(run) if preset.losses.get("sync") else None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, real, source_keypoints, keypoints, detected = self.predict_keypoints(batch)
        with self.mixed_precision():
            generated = self._generate(source, source_keypoints, keypoints)
            perceptual = self.pyramid(generated.flatten(0, 1), real.flatten(0, 1))
        sync = generated.new_zeros(())
        if self.discriminator:
            tiles = crop_mouths(generated, batch["mouths"])
            sync = losses.sync_loss(*self.discriminator(tiles, batch["windows"][:, -SYNC_FRAMES:]))
        return distillation_losses(keypoints, detected) | {"perceptual": perceptual, "sync": sync}

    def validate(self) -> dict[str, float]:
        if not (batch := self.fixed_batch(VALIDATION_EXAMPLES, held_out=True)):
            return {}
        source, generated, real = self._last_frames(batch)
        return super().validate() | {
            "psnr": psnr(generated, real),
            "source_psnr": psnr(source, real),
        }

    def sample_image(self) -> Tensor:
        """Rows: source, frame generated from the audio and the real pose, real frame."""
        return image_grid(
            *self._last_frames(self.fixed_batch(10, True) or self.fixed_batch(10, False))
        )

    def _last_frames(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        source, real, source_keypoints, keypoints, _ = self.predict_keypoints(batch)
        return (
            source,
            self._generate(source, source_keypoints, keypoints[:, -1:])[:, 0],
            real[:, -1],
        )

    def _generate(self, source: Tensor, source_keypoints: Tensor, keypoints: Tensor) -> Tensor:
        """(batch, frames, 3, side, side). Each source is encoded once."""
        batch, frames = keypoints.shape[:2]
        parts = (*self.generator.encode(source, source), source_keypoints)
        features, guide, source_keypoints = (
            part.repeat_interleave(frames, dim=0) for part in parts
        )
        generated = self.generator.decode(
            Encoding(features, guide), source_keypoints, keypoints.flatten(0, 1)
        )
        return generated.float().unflatten(0, (batch, frames))


def distillation_losses(predicted: Tensor, detected: Tensor) -> dict[str, Tensor]:
    """L1 on the positions and on the Jacobians of keypoints (..., 6), averaged over keypoints."""
    errors = (predicted - detected).abs()
    return {
        "keypoints": errors[..., :2].sum(dim=-1).mean(),
        "jacobians": errors[..., 2:].sum(dim=-1).mean(),
    }


def crop_mouths(frames: Tensor, maps: Tensor) -> Tensor:
    """Differentiable mouth tiles of (batch, frames, 3, side, side), by `Sequences.mouths`."""
    x, y = (torch.arange(length, device=maps.device) for length in (MOUTH.width, MOUTH.height))
    across, down, corner = maps.flatten(0, 1)[:, None, None].unbind(-1)
    pixels = corner + x[:, None] * across + y[:, None, None] * down
    grid = (2 * pixels + 1) / frames.shape[-1] - 1
    tiles = functional.grid_sample(frames.flatten(0, 1), grid, "bilinear", "border", False)
    return tiles.unflatten(0, frames.shape[:2])


def _to_example(sequences: Sequences) -> dict[str, np.ndarray]:
    return sequences._asdict() | {"pose": (sequences.pose / POSE_UNITS).astype(np.float32)}
