"""The keypoint stage: the causal predictor and its gate learn from the tracker and the teacher."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..engine.arrays import Floats
from ..engine.audio.features import COEFFICIENTS, CUES, WINDOW_ROWS
from ..engine.drivers.lips import Articulation
from ..engine.drivers.shapes import CLOSURE, GAP, GAP_UNIT, GATE, OUTPUTS, PROPORTIONS, SHAPES
from ..engine.motion import FPS, local_jacobians
from ..networks.keypoints import LAYERS, KeypointPredictor
from . import hearing, lip_figures
from .data.dataset import Dataset
from .data.lessons import HINTS, Lessons
from .data.scenes import Scene, Scenes
from .hearing import LOOK_AHEAD
from .loop import Stage
from .losses import likeness, weighted_mean
from .presets import Preset

_RESTING_WEIGHT = 0.25  # of the lips' errors where nobody speaks, and the gate shuts them anyway
_NOISE_UNDER = 10  # dB, in validation


def build_predictor(preset: Preset) -> KeypointPredictor:
    return KeypointPredictor(WINDOW_ROWS * COEFFICIENTS, CUES, PROPORTIONS, preset.width, OUTPUTS)


class KeypointStage(Stage):
    TERMS = ("keypoints", "jacobians", "gap", "likeness", "closure", "gate", "hints")
    basis: Tensor
    mean_face: Tensor
    carried: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._scenes = Scenes(dataset, preset.frames + LOOK_AHEAD, Lessons.find(run), preset.seed)
        self.predictor = build_predictor(preset)
        self.hinter = nn.Linear(preset.width, HINTS)
        basis, face = self._scenes.basis, self._scenes.mean_face
        self.register_buffer("basis", torch.tensor(basis))
        self.register_buffer("mean_face", torch.tensor(face))
        self.register_buffer("carried", torch.zeros(2, LAYERS, preset.batch, preset.width))
        # Keypoints and Jacobians are both linear in the shapes, and so are their errors.
        self._keypoint_fields = _fields(basis)
        self._jacobian_fields = _fields(local_jacobians(face, face + basis) - np.eye(2))

    def losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        scenes = [self._scenes.draw(rng) for _ in range(self.preset.batch)]
        batch = {f.name: _stacked([getattr(s, f.name) for s in scenes]) for f in fields(Scene)}
        windows, cues = batch.pop("windows"), batch.pop("cues")
        face = batch.pop("face")[:, None].expand(-1, cues.shape[1], -1)
        # Most scenes start from another's last state, as calls last far longer than a scene.
        state = self.carried * (torch.rand(self.preset.batch, 1) < 0.6)
        with self.mixed_precision():
            hidden, state = self.predictor.hidden(windows, cues, batch["pose"], face, state)
            hidden = hidden[:, LOOK_AHEAD:]
            hints = self.hinter(hidden).float()
        self.carried = state.detach().float()
        made = self.predictor.read(hidden.float())
        return self._compare(made, hints, batch)

    def _compare(self, made: Tensor, hints: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        real = {name: labels[:, :-LOOK_AHEAD] for name, labels in batch.items()}
        gate = real["gate"][..., None]
        weight = gate.clamp(min=_RESTING_WEIGHT)
        error = made[..., :SHAPES] - real["shapes"]
        similar = likeness(made[..., :SHAPES], real["shapes"], gate)
        emphasis = torch.tensor([1.0 if shape == GAP else 0.15 for shape in range(SHAPES)])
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
            "likeness": weighted_mean((1 - similar) @ emphasis, gate.mean(dim=(1, 2))),
            "closure": weighted_mean(closure, real["gate"]),
            "gate": weighted_mean(opening, 1 - 0.7 * unsure),
            "hints": weighted_mean((hints - real["hints"]).square(), gate),
        }

    def validate(self) -> dict[str, float]:
        noises = [self.dataset.sound(t) for t in self.dataset.select("noise", held_out=True)]
        clean, noisy, figures = [], [], {}
        for index, take in enumerate(self.dataset.select("video", held_out=True)):
            sound, real = self.dataset.sound(take), self.dataset.array(take, "gap")
            clean.append((self._gap(sound), real))
            if noises:
                noise = np.resize(noises[index % len(noises)], len(sound))
                noise *= sound.std() / noise.std() * 10 ** (-_NOISE_UNDER / 20)
                noisy.append((self._gap(sound + noise), real))
        if clean:
            figures |= lip_figures.summary(clean)
        if noisy:
            figures["lip_sync_in_noise"] = lip_figures.summary(noisy)["lip_sync"]
        if noises:
            shares = [lip_figures.open_share(self._gap(noise)) for noise in noises]
            figures |= {"open_in_noise": float(np.mean(shares)), "open_in_worst_noise": max(shares)}
        return figures

    def _gap(self, sound: Floats) -> Floats:
        heard = hearing.features(hearing.with_look_ahead(sound)[: 120 * FPS * hearing.BLOCK])
        windows, cues = (torch.tensor(array)[None] for array in heard)
        pose, face = (torch.zeros(1, cues.shape[1], size) for size in (6, PROPORTIONS))
        made, _ = self.predictor(windows, cues, pose, face, 0 * self.carried[:, :, :1])
        articulation = Articulation()
        frames = zip(made[0].numpy(), heard[1], strict=True)
        gaps = [articulation.step(*frame, silent=False)[GAP] for frame in frames]
        return np.array(gaps[LOOK_AHEAD:]) * GAP_UNIT


def _stacked(arrays: list[Floats]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def _fields(per_shape: Floats) -> Tensor:
    """(SHAPES, values) without the values that nothing moves, scaled to make errors near one."""
    flat = per_shape.reshape(SHAPES, -1)
    sizes = np.linalg.norm(flat, axis=0)
    moved = sizes > 0.02 * sizes.max()
    return torch.tensor(flat[:, moved] / sizes[moved].mean(), dtype=torch.float32)
