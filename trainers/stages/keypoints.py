"""The keypoints stage."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.audio.features import (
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
from ...engine.weights.folder import KEYPOINTS
from ...networks.keypoints import KeypointPredictor, SpectrumEncoder
from .. import lip_metrics
from ..checkpoints import Checkpoint
from ..data import audio_features
from ..data.audio_features import LOOK_AHEAD
from ..data.dataset import Dataset
from ..data.mixtures import MixtureSampler
from ..data.pseudo_labels import HINTS, PseudoLabels
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..losses import likeness, weighted_mean
from ..presets import Preset, starting_folder
from ..pretrained import load_exported

# MERGED:
# The keypoint stage: the causal predictor and its gate learn from the tracker and the teacher.


_RESTING_WEIGHT = 0.25  # of the lips' errors where nobody speaks, and the gate shuts them anyway
_NOISE_UNDER = 10  # dB, in validation


def build_predictor(preset: Preset) -> KeypointPredictor:
    width = preset.width
    ear = (
        SpectrumEncoder(ROWS_PER_BLOCK, MEL_BANDS, preset.filters, width)
        if preset.filters
        else None
    )
    if ear and width < ear.memory_width:
        raise InputError(f"width {width}: with filters it must be {ear.memory_width} or more")
    window = WINDOW_ROWS * COEFFICIENTS
    return KeypointPredictor(window, FEATURE_SIZE, PROPORTIONS, width, OUTPUTS, ear, preset.dropout)


class KeypointExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.scenes = MixtureSampler(
            dataset, preset.frames + LOOK_AHEAD, self.lessons(), preset.seed
        )

    def lessons(self) -> PseudoLabels | None:
        if lessons := PseudoLabels.find(self.run):
            lessons.require_coverage(self.dataset, self.run)
        return lessons

    def draw(self, rng: np.random.Generator) -> Example:
        return vars(self.scenes.draw(rng))


class KeypointStage(TrainingStage):
    TERMS = ("keypoints", "jacobians", "gap", "likeness", "closure", "gate", "hints")
    SETTINGS = ("width", "dropout")
    EXAMPLES: ClassVar[type[KeypointExamples]] = KeypointExamples
    basis: Tensor
    mean_face: Tensor
    carried: Tensor
    _keypoint_fields: Tensor
    _jacobian_fields: Tensor
    _emphasis: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = self.EXAMPLES(preset, dataset, run)
        self.predictor = build_predictor(preset)
        self.hinter = nn.Linear(preset.width, HINTS)
        basis, face = examples.scenes.basis, examples.scenes.mean_face
        self.register_buffer("basis", torch.tensor(basis))
        self.register_buffer("mean_face", torch.tensor(face))
        self.register_buffer("carried", self.predictor.blank_state(preset.batch))
        # Keypoints and Jacobians are both linear in the shapes, and so are their errors.
        self.constant("_keypoint_fields", _fields(basis))
        self.constant("_jacobian_fields", _fields(local_jacobians(face, face + basis) - np.eye(2)))
        self.constant("_emphasis", torch.where(torch.arange(BLENDSHAPES) == GAP, 1.0, 0.15))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        batch = dict(batch)
        windows, cues = batch.pop("windows"), batch.pop("cues")
        face = batch.pop("face")[:, None].expand(-1, cues.shape[1], -1)
        # Some scenes start from another's last state, as calls last far longer than a scene.
        state = self.carried * (torch.rand(self.preset.batch, 1, device=self.device) < 0.4)
        with self.mixed_precision(recurrent=True):
            hidden, state = self.predictor.hidden(windows, cues, batch["pose"], face, state)
            hidden = hidden[:, LOOK_AHEAD:]
            hints = self.hinter(hidden).float()
        self.carried = state.detach().float()
        made = self.predictor.read(hidden.float())
        return self._compare(made, hints, batch)

    def _compare(self, made: Tensor, hints: Tensor, batch: Batch) -> dict[str, Tensor]:
        real = {name: labels[:, :-LOOK_AHEAD] for name, labels in batch.items()}
        gate = real["gate"][..., None]
        weight = gate.clamp(min=_RESTING_WEIGHT)
        error = made[..., :BLENDSHAPES] - real["shapes"]
        similar = likeness(made[..., :BLENDSHAPES], real["shapes"], gate)
        # The gate may open as soon as the look-ahead holds a voice, and is not blamed if it waits.
        unsure = batch["audible"][:, LOOK_AHEAD:] * (1 - real["gate"])
        surprise = functional.binary_cross_entropy_with_logits
        closure = surprise(made[..., CLOSURE], real["closure"], reduction="none")
        opening = surprise(made[..., GATE], torch.maximum(real["gate"], unsure), reduction="none")
        return {
            "keypoints": weighted_mean(
                (error @ self._keypoint_fields).abs().mean(-1, True), weight
            ),
            "jacobians": weighted_mean(
                (error @ self._jacobian_fields).abs().mean(-1, True), weight
            ),
            "gap": weighted_mean(error[..., GAP, None] ** 2, weight),
            "likeness": weighted_mean((1 - similar) @ self._emphasis, gate.mean(dim=(1, 2))),
            "closure": weighted_mean(closure, real["gate"]),
            "gate": weighted_mean(opening, 1 - 0.7 * unsure),
            "hints": weighted_mean((hints - real["hints"]).square(), gate),
        }

    def refuse_stale(self, saved: Checkpoint) -> None:
        if not torch.allclose(saved.model["basis"], self.basis.cpu(), atol=1e-4):
            raise InputError(
                f"{Checkpoint.path(self.run, 'keypoints')}: learnt the mouth's shapes of other "
                f"videos than {self.dataset.folder} has; choose a new folder"
            )

    def validate(self) -> dict[str, float]:
        noises = [self.dataset.audio(t) for t in self.dataset.select("noise", held_out=True)]
        clean, noisy, figures = [], [], {}
        for index, take in enumerate(self.dataset.select("video", held_out=True)):
            sound, real = self.dataset.audio(take), self.dataset.array(take, "gap")
            clean.append((self._gap(sound), real))
            if noises:
                noise = np.resize(noises[index % len(noises)], len(sound))
                noise *= sound.std() / noise.std() * 10 ** (-_NOISE_UNDER / 20)
                noisy.append((self._gap(sound + noise), real))
        if clean:
            figures |= lip_metrics.gap_metrics(clean)
        if noisy:
            figures["lip_sync_in_noise"] = lip_metrics.gap_metrics(noisy)["lip_sync"]
        if noises:
            shares = [lip_metrics.open_share(self._gap(noise)) for noise in noises]
            figures |= {"open_in_noise": float(np.mean(shares)), "open_in_worst_noise": max(shares)}
        return figures

    def _gap(self, sound: Floats) -> Floats:
        heard = audio_features.extract_features(
            audio_features.pad_look_ahead(sound)[: 120 * FPS * audio_features.BLOCK_SIZE]
        )
        windows, cues = (self.tensor(array)[None] for array in heard)
        pose, face = (cues.new_zeros(1, cues.shape[1], size) for size in (6, PROPORTIONS))
        made, _ = self.predictor(windows, cues, pose, face, self.predictor.blank_state(1))
        articulation = BlendshapeFilter()
        frames = zip(made[0].cpu().numpy(), heard[1], strict=True)
        gaps = [articulation.step(*frame, silent=False)[GAP] for frame in frames]
        return np.array(gaps[LOOK_AHEAD:]) * GAP_UNIT


def _fields(per_shape: Floats) -> Tensor:
    """(SHAPES, values) without the values that nothing moves, scaled to make errors near one."""
    flat = per_shape.reshape(BLENDSHAPES, -1)
    sizes = np.linalg.norm(flat, axis=0)
    moved = sizes > 0.02 * sizes.max()
    return torch.tensor(flat[:, moved] / sizes[moved].mean(), dtype=torch.float32)


# MERGED:
# Stages that start from exported weights, and fit them to a little video of one person.


class TuningExamples(KeypointExamples):
    def lessons(self) -> PseudoLabels:
        """The shapes must keep the meaning that the predictor learnt."""
        return PseudoLabels(Weights.load(starting_folder(self.preset.start)).basis, {})


class KeypointTuning(KeypointStage):
    """Only the last layer learns, and no loss reaches its row for the gate.

    A few minutes of one voice hold none of the noises that the gate must ignore, nor enough "f"
    for the bite, which is read off the LSTM. This way both stay exactly as they were.
    """

    EXAMPLES = TuningExamples
    TERMS = tuple(term for term in KeypointStage.TERMS if term not in ("gate", "hints"))
    SETTINGS = (*KeypointStage.SETTINGS, "start")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        start = Weights.load(starting_folder(preset.start))
        load_exported(self.predictor, start.folder / KEYPOINTS)
        self.mean_face = torch.tensor(start.mean_face)
        if start.labiodental is not None:
            self.register_buffer("bite", torch.tensor(start.labiodental))
        self.requires_grad_(False)
        self.predictor.read.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.predictor.eval()  # The last layer needs no dropout.
        return self
