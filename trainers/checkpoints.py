"""A training stage's saved state. Loading uses `weights_only`, so a file cannot run code."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ..engine.errors import InputError
from .data.storage import atomic_buffer
from .presets import Preset, upgrade_loss_names

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    preset: Preset
    step: int  # completed steps
    model: dict[str, torch.Tensor]  # the training stage's state dict
    optimisers: list[dict[str, Any]]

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
                return cls(preset, saved["step"], saved["model"], saved["optimisers"])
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
        saved = vars(self) | {"format": FORMAT, "preset": asdict(self.preset)}
        with atomic_buffer(self.path(run, self.preset.stage)) as file:
            torch.save(saved, file)

    def module_state(self, name: str) -> dict[str, torch.Tensor]:
        """The state dict of the stage's submodule with this attribute name."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.model.items() if k.startswith(prefix)}
