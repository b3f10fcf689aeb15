"""The teacher's labels, which the keypoint stage finds in the run's folder."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ...engine.arrays import Floats
from ...engine.errors import InputError
from ..storage import replacing

HINTS = 48  # principal components of Whisper's features: a stand-in for phonemes
_FILE, _BASIS = "lessons.npz", "basis"


@dataclass(frozen=True)
class Lessons:
    basis: Floats  # (SHAPES, KEYPOINTS, 2)
    labels: dict[str, Floats]  # by take: (frames, SHAPES + 1 + HINTS), closure as a probability

    @classmethod
    def find(cls, run: Path) -> "Lessons | None":
        if not (run / _FILE).exists():
            return None
        try:
            with np.load(run / _FILE) as file:
                labels = {name: file[name].astype(np.float32) for name in file.files}
            return cls(labels.pop(_BASIS), labels)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{run / _FILE}: damaged; run the teacher stage again") from error

    def save(self, run: Path) -> None:
        arrays = {name: labels.astype(np.float16) for name, labels in self.labels.items()}
        with replacing(run / _FILE) as draft:
            np.savez(draft, **arrays, **{_BASIS: self.basis})  # pyright: ignore[reportArgumentType]
