"""A stage's saved state. Loading one runs no code."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ..engine.errors import InputError
from .data.storage import atomic_buffer
from .presets import Preset

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    preset: Preset
    step: int  # how many are done
    model: dict[str, torch.Tensor]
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
                preset = Preset(**saved["preset"])
                return cls(preset, saved["step"], saved["model"], saved["optimisers"])
        except (
            pickle.UnpicklingError,
            OSError,
            EOFError,
            RuntimeError,
            LookupError,
            TypeError,
            ValueError,
        ) as e:
            raise InputError(f"{path}: not a checkpoint that can be read") from e
        raise InputError(f"{path}: checkpoint format {saved['format']}, not {FORMAT}")

    @classmethod
    def needed(cls, run: Path, stage: str, user: str) -> "Checkpoint":
        if saved := cls.find(run, stage):
            return saved
        raise InputError(
            f"{run}: {user} needs the {stage} stage's checkpoint; train that in this folder first"
        )

    def save(self, run: Path) -> None:
        saved = vars(self) | {"format": FORMAT, "preset": asdict(self.preset)}
        with atomic_buffer(self.path(run, self.preset.stage)) as file:
            torch.save(saved, file)

    def part(self, name: str) -> dict[str, torch.Tensor]:
        """The state of one of the stage's modules."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.model.items() if k.startswith(prefix)}
