"""FONT's last two stages: the predictor learns FOMM's keypoints, then learns with the generator."""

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
from ...networks.sync import SPAN
from .. import losses
from ..checkpoints import Checkpoint
from ..data.augment import colour_jitter
from ..data.dataset import Dataset
from ..data.samplers import Sequences, SequenceSampler
from ..loader import Batch, Example, Examples
from ..logger import contact_sheet, psnr
from ..loop import TrainingStage
from ..presets import Preset
from .fomm import HELD_OUT, shown, steady_statistics
from .sync import trained_discriminator

_CARRIED = 0.6  # of the examples start from another's last state, as calls outlast any example


class ClipExamples(Examples):
    """A run of sound and poses. Only its last frames are seen; those before fill the LSTM."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        if preset.frames < SPAN:
            raise InputError(f"frames = {preset.frames}: the {preset.stage} stage needs {SPAN}")
        self._clips = SequenceSampler(dataset, Sizes(**preset.sizes).side, preset.frames)

    def draw(self, rng: np.random.Generator) -> Example:
        clip = {name: part[0] for name, part in _named(self._clips.draw(rng, 1, SPAN)).items()}
        return clip | {"colours": colour_jitter(rng), "carries": float(rng.random() < _CARRIED)}

    def fixed(self, count: int, held_out: bool) -> dict[str, np.ndarray]:
        sampler = SequenceSampler(self.dataset, self._clips.size, self.preset.frames, held_out)
        return _named(sampler.fixed(count, SPAN)) if len(sampler) else {}


class PredictorStage(TrainingStage):
    TERMS = ("keypoints", "jacobians")
    SETTINGS = ()
    FROZEN = ("detector",)
    carried: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        fomm = Checkpoint.needed(run, "fomm", f"the {preset.stage} stage")
        preset = replace(preset, sizes=fomm.preset.sizes)
        super().__init__(preset, dataset, run)
        self.examples = examples = ClipExamples(preset, dataset, run)
        self._fixed = examples.fixed
        self.sizes = Sizes(**preset.sizes)
        self.detector = KeypointDetector(self.sizes).requires_grad_(False)
        self.detector.load_state_dict(fomm.part("detector"))
        self.predictor = FontPredictor(self.sizes, WINDOW_ROWS * COEFFICIENTS)
        self.register_buffer("carried", self.predictor.start(preset.batch))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return distillation(*self.predicted(batch)[-2:])

    def predicted(self, batch: Batch) -> tuple[Tensor, ...]:
        """The source and the real frames; the source's keypoints; predicted and detected ones."""
        source, real = (shown(batch[name], batch.get("colours")) for name in ("source", "frames"))
        with torch.no_grad():  # In 16 bits, its rounding would be as large as the lips' motion.
            start = self.detector(source)
            found = self.detector(real.flatten(0, 1)).unflatten(0, real.shape[:2])
        state = self.predictor.start(len(source))
        if self.training:
            state = self.carried * batch["carries"][:, None]
        face = self.predictor.face(source, start)
        made, state = self.predictor(batch["windows"], batch["pose"], face, start, state)
        if self.training:
            self.carried = state.detach()
        return source, real, start, made[:, -SPAN:], found

    def validate(self) -> dict[str, float]:
        """The errors over those of keypoints that stay as in the source."""
        if not (batch := self.fixed(4 * HELD_OUT, held_out=True)):
            return {}
        start, made, found = self.predicted(batch)[-3:]
        errors, unmoved = distillation(made, found), distillation(start[:, None], found)
        return {f"{name}_error": float(errors[name] / unmoved[name]) for name in errors}

    def fixed(self, count: int, held_out: bool) -> Batch:
        return {name: self.tensor(part) for name, part in self._fixed(count, held_out).items()}


class FontStage(PredictorStage):
    TERMS = (*PredictorStage.TERMS, "perceptual", "sync")
    SETTINGS = ("taps", "scales")
    FROZEN = ("detector", "discriminator")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        distilled = Checkpoint.needed(run, "predictor", "the font stage")
        self.refuse_stale(distilled)
        self.predictor.load_state_dict(distilled.part("predictor"))
        generator = OcclusionAwareGenerator(self.sizes)
        generator.load_state_dict(
            Checkpoint.needed(run, "fomm", "the font stage").part("generator")
        )
        self.generator = generator.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        steady_statistics(generator, preset.batch * SPAN)
        self.pyramid = losses.Pyramid(self.preset)
        self.discriminator = trained_discriminator(run) if preset.losses.get("sync") else None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, real, start, keypoints, found = self.predicted(batch)
        with self.mixed_precision():
            made = self._painted(source, start, keypoints)
            perceptual = self.pyramid(made.flatten(0, 1), real.flatten(0, 1))
        sync = made.new_zeros(())
        if self.discriminator:
            tiles = mouth_tiles(made, batch["mouths"])
            sync = losses.lip_sync(*self.discriminator(tiles, batch["windows"][:, -SPAN:]))
        return distillation(keypoints, found) | {"perceptual": perceptual, "sync": sync}

    def validate(self) -> dict[str, float]:
        if not (batch := self.fixed(HELD_OUT, held_out=True)):
            return {}
        source, made, real = self._last_frames(batch)
        return super().validate() | {"psnr": psnr(made, real), "unchanged_psnr": psnr(source, real)}

    def sample(self) -> Tensor:
        """Rows of sources, of frames made from the sound and the real pose, and of real frames."""
        return contact_sheet(*self._last_frames(self.fixed(10, True) or self.fixed(10, False)))

    def _last_frames(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        source, real, start, keypoints, _ = self.predicted(batch)
        return source, self._painted(source, start, keypoints[:, -1:])[:, 0], real[:, -1]

    def _painted(self, source: Tensor, start: Tensor, keypoints: Tensor) -> Tensor:
        """(batch, frames, 3, side, side). Each source is encoded once."""
        batch, frames = keypoints.shape[:2]
        parts = (*self.generator.encode(source, source), start)
        features, guide, start = (part.repeat_interleave(frames, dim=0) for part in parts)
        made = self.generator.paint(Encoding(features, guide), start, keypoints.flatten(0, 1))
        return made.float().unflatten(0, (batch, frames))


def distillation(made: Tensor, found: Tensor) -> dict[str, Tensor]:
    """L1 on the places and on the Jacobians of keypoints (..., 6), averaged over the keypoints."""
    errors = (made - found).abs()
    return {
        "keypoints": errors[..., :2].sum(dim=-1).mean(),
        "jacobians": errors[..., 2:].sum(dim=-1).mean(),
    }


def mouth_tiles(frames: Tensor, maps: Tensor) -> Tensor:
    """What the discriminator sees of (batch, frames, 3, side, side), by `Sequences.mouths`."""
    x, y = (torch.arange(length, device=maps.device) for length in (MOUTH.width, MOUTH.height))
    across, down, corner = maps.flatten(0, 1)[:, None, None].unbind(-1)
    pixels = corner + x[:, None] * across + y[:, None, None] * down
    places = (2 * pixels + 1) / frames.shape[-1] - 1
    tiles = functional.grid_sample(frames.flatten(0, 1), places, "bilinear", "border", False)
    return tiles.unflatten(0, frames.shape[:2])


def _named(clips: Sequences) -> dict[str, np.ndarray]:
    return clips._asdict() | {"pose": (clips.pose / POSE_UNITS).astype(np.float32)}
