"""The keypoints stage: the causal predictor learns from tracked video and pseudo-labels."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.audio.features import (
    BLOCK_SIZE,
    COEFFICIENTS,
    FEATURE_SIZE,
    MEL_BANDS,
    ROWS_PER_BLOCK,
    WINDOW_ROWS,
)
from ...engine.drivers.blendshapes import (
    BLENDSHAPES,
    CLOSURE,
    GAP,
    GAP_UNIT,
    GATE,
    OUTPUTS,
    PROPORTIONS,
)
from ...engine.drivers.lips import BlendshapeFilter
from ...engine.errors import InputError
from ...engine.media import FPS
from ...engine.motion import local_jacobians
from ...engine.weights import Weights
from ...engine.weights.folder import KEYPOINTS_FILE
from ...networks.keypoints import KeypointPredictor, SpectrumEncoder
from .. import lip_metrics
from ..checkpoints import Checkpoint
from ..data import audio_features
from ..data.audio_features import LOOK_AHEAD
from ..data.augment import add_noise
from ..data.dataset import Dataset
from ..data.mixtures import MixtureSampler
from ..data.pseudo_labels import DISTILLED_FEATURES, PseudoLabels
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..losses import contrast_structure, weighted_mean
from ..presets import SPEECH_FILTER_SETTINGS, Preset, weights_folder
from ..pretrained import load_exported
from ..speech_filter import filter_speech

_SILENCE_WEIGHT = 0.25  # of lip errors in silence, where the gate shuts the lips anyway
_VALIDATION_SNR = 10  # dB
_STATE_CARRY_PROBABILITY = 0.4  # that an example starts from the previous batch's final state


def build_predictor(preset: Preset) -> KeypointPredictor:
    width = preset.width
    encoder = (
        SpectrumEncoder(ROWS_PER_BLOCK, MEL_BANDS, preset.filters, width)
        if preset.filters
        else None
    )
    if encoder and width < encoder.state_width:
        raise InputError(f"width {width}: with filters it must be {encoder.state_width} or more")
    window = WINDOW_ROWS * COEFFICIENTS
    return KeypointPredictor(
        window, FEATURE_SIZE, PROPORTIONS, width, OUTPUTS, encoder, preset.dropout
    )


class KeypointExamples(Examples):
    """Augmented mixtures of speech and noise."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        labels = self.pseudo_labels()
        scores = filter_speech(preset, dataset, labels, run) if preset.speech_filter else []
        dropped = {score.clip for score in scores if score.dropped}
        self.filter_metrics = {"speech_dropped": len(dropped) / len(scores)} if scores else {}
        kept = Dataset(dataset.folder, (clip for clip in dataset.clips if clip not in dropped))
        self.mixtures = MixtureSampler(kept, preset.frames + LOOK_AHEAD, labels, preset.seed)

    def pseudo_labels(self) -> PseudoLabels | None:
        if pseudo_labels := PseudoLabels.find(self.run):
            pseudo_labels.require_coverage(self.dataset, self.run)
        return pseudo_labels

    def draw(self, rng: np.random.Generator) -> Example:
        return vars(self.mixtures.draw(rng))


class KeypointStage(TrainingStage):
    """The teacher's student, which predicts blendshapes, lip closure and the speech gate."""

    LOSS_TERMS = ("keypoints", "jacobians", "gap", "ssim", "closure", "gate", "distillation")
    OPTIONAL_SETTINGS = ("width", "dropout", *SPEECH_FILTER_SETTINGS)
    EXAMPLES: ClassVar[type[KeypointExamples]] = KeypointExamples
    basis: Tensor  # (BLENDSHAPES, KEYPOINTS, 2): each blendshape's keypoint offsets
    mean_face: Tensor  # (KEYPOINTS, 2)
    carried: Tensor  # the previous batch's final recurrent state
    _keypoint_basis: Tensor
    _jacobian_basis: Tensor
    _ssim_weights: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = self.EXAMPLES(preset, dataset, run)
        self._filter_metrics = examples.filter_metrics
        self.predictor = build_predictor(preset)
        self.hinter = nn.Linear(preset.width, DISTILLED_FEATURES)  # the feature-distillation head
        basis, face = examples.mixtures.basis, examples.mixtures.mean_face
        self.register_buffer("basis", torch.tensor(basis))
        self.register_buffer("mean_face", torch.tensor(face))
        self.register_buffer("carried", self.predictor.initial_state(preset.batch))
        # Keypoints and Jacobians are both linear in the blendshapes, and so are their errors.
        self.register_constant("_keypoint_basis", _error_basis(basis))
        self.register_constant(
            "_jacobian_basis", _error_basis(local_jacobians(face, face + basis) - np.eye(2))
        )
        self.register_constant(
            "_ssim_weights", torch.where(torch.arange(BLENDSHAPES) == GAP, 1.0, 0.15)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        batch = dict(batch)
        windows, features = batch.pop("windows"), batch.pop("features")
        face = batch.pop("face")[:, None].expand(-1, features.shape[1], -1)
        # Calls last far longer than an example, so some examples inherit a recurrent state.
        state = self.carried * (
            torch.rand(self.preset.batch, 1, device=self.device) < _STATE_CARRY_PROBABILITY
        )
        with self.mixed_precision(recurrent=True):
            hidden, state = self.predictor.hidden(windows, features, batch["pose"], face, state)
            hidden = hidden[:, LOOK_AHEAD:]
            distilled = self.hinter(hidden).float()
        self.carried = state.detach().float()
        predicted = self.predictor.read(hidden.float())
        return self._loss_terms(predicted, distilled, batch)

    def _loss_terms(self, predicted: Tensor, distilled: Tensor, batch: Batch) -> dict[str, Tensor]:
        real = {name: labels[:, :-LOOK_AHEAD] for name, labels in batch.items()}
        gate = real["gate"][..., None]
        weight = gate.clamp(min=_SILENCE_WEIGHT)
        error = predicted[..., :BLENDSHAPES] - real["shapes"]
        ssim = contrast_structure(predicted[..., :BLENDSHAPES], real["shapes"], gate)
        # At an onset the voice is in the look-ahead only. The gate may open, but need not yet.
        onset = batch["voice_active"][:, LOOK_AHEAD:] * (1 - real["gate"])
        bce = functional.binary_cross_entropy_with_logits
        closure = bce(predicted[..., CLOSURE], real["closure"], reduction="none")
        speech = bce(predicted[..., GATE], torch.maximum(real["gate"], onset), reduction="none")
        return {
            "keypoints": weighted_mean((error @ self._keypoint_basis).abs().mean(-1, True), weight),
            "jacobians": weighted_mean((error @ self._jacobian_basis).abs().mean(-1, True), weight),
            "gap": weighted_mean(error[..., GAP, None] ** 2, weight),
            "ssim": weighted_mean((1 - ssim) @ self._ssim_weights, gate.mean(dim=(1, 2))),
            "closure": weighted_mean(closure, real["gate"]),
            "gate": weighted_mean(speech, 1 - 0.7 * onset),
            "distillation": weighted_mean((distilled - real["teacher_features"]).square(), gate),
        }

    def check_compatible(self, saved: Checkpoint) -> None:
        if not torch.allclose(saved.model["basis"], self.basis.cpu(), atol=1e-4):
            raise InputError(
                f"{Checkpoint.path(self.run, 'keypoints')}: learnt the mouth's shapes of other "
                f"videos than {self.dataset.folder} has; choose a new folder"
            )

    def validate(self) -> dict[str, float]:
        noises = [self.dataset.audio(clip) for clip in self.dataset.select("noise", held_out=True)]
        clean, noisy, metrics = [], [], dict(self._filter_metrics)
        for index, clip in enumerate(self.dataset.select("video", held_out=True)):
            audio, real = self.dataset.audio(clip), self.dataset.array(clip, "gap")
            clean.append((self._predict_gap(audio), real))
            if noises:
                mixed = add_noise(audio, noises[index % len(noises)], _VALIDATION_SNR)
                noisy.append((self._predict_gap(mixed), real))
        if clean:
            metrics |= lip_metrics.gap_metrics(clean)
        if noisy:
            metrics["lip_sync_in_noise"] = lip_metrics.gap_metrics(noisy)["lip_sync"]
        if noises:
            shares = [lip_metrics.open_fraction(self._predict_gap(noise)) for noise in noises]
            metrics |= {"open_in_noise": float(np.mean(shares)), "open_in_worst_noise": max(shares)}
        return metrics

    def _predict_gap(self, audio: Floats) -> Floats:
        """The lip gap of the first two minutes, after the driver's post-filter."""
        arrays = audio_features.extract_features(
            audio_features.pad_look_ahead(audio)[: 120 * FPS * BLOCK_SIZE]
        )
        windows, features = (self.tensor(array)[None] for array in arrays)
        pose, face = (features.new_zeros(1, features.shape[1], size) for size in (6, PROPORTIONS))
        predicted, _ = self.predictor(
            windows, features, pose, face, self.predictor.initial_state(1)
        )
        post_filter = BlendshapeFilter()
        frames = zip(predicted[0].cpu().numpy(), arrays[1], strict=True)
        gaps = [post_filter.step(*frame, silent=False)[GAP] for frame in frames]
        return np.array(gaps[LOOK_AHEAD:]) * GAP_UNIT


def _error_basis(per_shape: Floats) -> Tensor:
    """(BLENDSHAPES, values): maps blendshape errors to the values that move, scaled to about 1."""
    flat = per_shape.reshape(BLENDSHAPES, -1)
    sizes = np.linalg.norm(flat, axis=0)
    moved = sizes > 0.02 * sizes.max()
    return torch.tensor(flat[:, moved] / sizes[moved].mean(), dtype=torch.float32)


class FineTuneExamples(KeypointExamples):
    def pseudo_labels(self) -> PseudoLabels:
        """No labels, but the starting weights' basis, so the blendshapes keep their meaning."""
        return PseudoLabels(Weights.load(weights_folder(self.preset.start)).basis, {})


class KeypointFineTuneStage(KeypointStage):
    """Trains only the last layer, with no loss on the gate's row.

    A few minutes of one voice hold none of the noises that the gate must ignore, and too few "f"s
    for the labiodental probe on the LSTM's state. Freezing keeps both exactly as they were.
    """

    EXAMPLES = FineTuneExamples
    LOSS_TERMS = tuple(
        term for term in KeypointStage.LOSS_TERMS if term not in ("gate", "distillation")
    )
    OPTIONAL_SETTINGS = ("width", "dropout", "start")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        start = Weights.load(weights_folder(preset.start))
        load_exported(self.predictor, start.folder / KEYPOINTS_FILE)
        self.mean_face = torch.tensor(start.mean_face)
        if start.labiodental is not None:
            self.register_buffer("bite", torch.tensor(start.labiodental))
        self.requires_grad_(False)
        self.predictor.read.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.predictor.eval()  # The last layer needs no dropout.
        return self
