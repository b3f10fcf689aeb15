"""The one training loop."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from ..engine.errors import InputError
from .checkpoints import Checkpoint
from .data.dataset import Dataset
from .presets import Preset

_WARM_UP = 50  # steps
_MAY_CHANGE = {"steps", "checkpoint_every"}  # between a run and its resumption


class Stage(nn.Module, ABC):
    """Networks, their data and their losses. All that changes in training is in its state dict."""

    TERMS: ClassVar[tuple[str, ...]]

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__()
        self.preset, self.dataset, self.run = preset, dataset, run

    @abstractmethod
    def losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Each of `TERMS`, on a batch drawn with `rng`."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Figures on the held-out takes; none if there are none."""

    def finish(self) -> None:
        """Write what later stages need."""

    def mixed_precision(self) -> torch.autocast:
        native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=self.preset.bfloat16 and native)


def fit(stage: Stage) -> dict[str, float]:
    """Train, from the run's checkpoint if it has one, and return the last figures.

    A step's randomness depends only on the seed and its number, so a run that is killed and
    resumed ends with the same weights.
    """
    preset, optimisers = stage.preset, _optimisers(stage)
    first = _resume(stage, optimisers)
    totals, counted, figures = Counter[str](), 0, None
    for step in trange(first, preset.steps, desc=preset.stage, disable=None):
        rng = np.random.default_rng([preset.seed, step])
        torch.manual_seed(int(rng.integers(2**62)))
        terms = stage.train().losses(rng)
        loss = torch.stack([weight * terms[name] for name, weight in preset.losses.items()]).sum()
        if not loss.isfinite():
            raise InputError(
                f"{stage.run}: the loss is not finite at step {step}; lower the learning_rate"
            )
        stage.zero_grad()
        loss.backward()
        for network in stage.children():
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(preset, step)
            optimiser.step()
        totals.update({name: term.item() for name, term in terms.items()})
        counted += 1
        if (step + 1) % preset.checkpoint_every == 0 or step + 1 == preset.steps:
            states = [optimiser.state_dict() for optimiser in optimisers]
            Checkpoint(preset, step + 1, stage.state_dict(), states).save(stage.run)
            figures = {f"loss_{name}": total / counted for name, total in totals.items()}
            with torch.no_grad():
                figures |= stage.eval().validate()
            _log(stage, step + 1, figures)
            totals, counted = Counter[str](), 0
    with torch.no_grad():
        stage.eval().finish()
        return figures or stage.validate()


def learning_rate(preset: Preset, step: int) -> float:
    falling = np.interp(step, [0, preset.steps], [preset.learning_rate, preset.final_rate])
    return float(falling * min(1, (step + 1) / min(_WARM_UP, preset.steps / 10)))


def _optimisers(stage: Stage) -> list[torch.optim.Optimizer]:
    def orthogonalised(weight: Tensor) -> bool:
        return stage.preset.muon and weight.ndim == 2 and min(weight.shape) >= 32

    decay = stage.preset.weight_decay
    matrices = [weight for weight in stage.parameters() if orthogonalised(weight)]
    others = [weight for weight in stage.parameters() if not orthogonalised(weight)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    if not matrices:
        return [adam]
    return [adam, torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")]


def _resume(stage: Stage, optimisers: list[torch.optim.Optimizer]) -> int:
    saved = Checkpoint.find(stage.run, stage.preset.stage)
    if saved is None:
        return 0
    before, now = asdict(saved.preset), asdict(stage.preset)
    if changed := [key for key in now if key not in _MAY_CHANGE and before[key] != now[key]]:
        raise InputError(
            f"{Checkpoint.path(stage.run, stage.preset.stage)}: was trained with "
            f"{changed[0]} = {before[changed[0]]}; keep that to resume, or choose a new folder"
        )
    stage.load_state_dict(saved.model)
    for optimiser, state in zip(optimisers, saved.optimisers, strict=True):
        optimiser.load_state_dict(state)
    return saved.step


def _log(stage: Stage, step: int, figures: dict[str, float]) -> None:
    line = {"step": step} | {name: round(figure, 4) for name, figure in figures.items()}
    with (stage.run / f"{stage.preset.stage}.jsonl").open("a", encoding="utf-8") as log:
        print(json.dumps(line), file=log)
