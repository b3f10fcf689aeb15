"""A training stage's saved state, and checkpoint averaging.

Loading uses `weights_only`, so a file cannot run code.
"""

import math
import pickle
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..engine.errors import InputError
from .data.storage import atomic_buffer
from .presets import Preset, upgrade_loss_names

FORMAT = 1

StateDict = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Checkpoint:
    preset: Preset
    step: int  # completed steps
    model: StateDict  # the training stage's state at `step`, from which training resumes
    optimisers: list[dict[str, Any]]
    # By step: the states of the earlier checkpoints that are averaged with `model`.
    earlier: dict[int, StateDict] = field(default_factory=dict)

    @staticmethod
    def path(run: Path, stage: str) -> Path:
        return run / f"{stage}.pt"

    @classmethod
    def find(cls, run: Path, stage: str) -> "Checkpoint | None":
        path = cls.path(run, stage)
        if not path.exists():
            return None
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            if saved["format"] == FORMAT:
                preset = Preset(**upgrade_loss_names(saved["preset"]))
                earlier = saved.get("earlier", {})
                return cls(preset, saved["step"], saved["model"], saved["optimisers"], earlier)
        except (
            pickle.UnpicklingError,
            OSError,
            EOFError,
            RuntimeError,
            LookupError,
            TypeError,
            AttributeError,
            ValueError,
        ) as error:
            raise InputError(f"{path}: not a checkpoint that can be read") from error
        raise InputError(f"{path}: checkpoint format {saved['format']}, not {FORMAT}")

    @classmethod
    def require(cls, run: Path, stage: str, needed_by: str) -> "Checkpoint":
        if saved := cls.find(run, stage):
            return saved
        raise InputError(
            f"{run}: {needed_by} needs the {stage} stage's checkpoint; "
            "train that in this folder first"
        )

    def save(self, run: Path) -> None:
        saved = {name: getattr(self, name) for name in ("step", "model", "optimisers", "earlier")}
        saved |= {"format": FORMAT, "preset": asdict(self.preset)}
        with atomic_buffer(self.path(run, self.preset.stage)) as file:
            torch.save(saved, file)

    @property
    def average_count(self) -> int:
        """How many checkpoints `weights` is the mean of."""
        return len(self.earlier) + 1

    @cached_property
    def weights(self) -> StateDict:
        """The trained weights, for export and for later stages: the mean of the checkpoints.

        Float64 sums leave frozen tensors bit-exact. Integer tensors, such as counters, are
        the last checkpoint's.
        """
        if not self.earlier:
            return self.model
        states, mean = [*self.earlier.values(), self.model], dict(self.model)
        for key, last in self.model.items():
            if last.is_floating_point():
                total = torch.stack([state[key].double() for state in states]).sum(dim=0)
                mean[key] = (total / len(states)).to(last.dtype)
        return mean

    def module_state(self, name: str) -> StateDict:
        """The `weights` of the stage's submodule with this attribute name."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.weights.items() if k.startswith(prefix)}


def in_final_average(preset: Preset, step: int) -> bool:
    """Whether the checkpoint at `step` is among the run's last `average_checkpoints`."""
    every = preset.checkpoint_every
    return math.ceil(preset.steps / every) - step // every < preset.average_checkpoints
