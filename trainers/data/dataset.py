"""The dataset on disk: an index, and one file of arrays for each take."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK
from ...engine.errors import InputError
from ..storage import replacing, save_array

FORMAT = 2  # Format 1 is the same without whole frames, shots and folds.
INDEX = "dataset.json"
REPORT = "report.txt"
RECEIPTS = "cache/done"  # of finished files; it is made first, and so marks an unfinished dataset
FOLDS = 5
SIZE = 256  # of whole frames, unless another is asked for
SHORTEST = 25  # frames of a take with sound
Kind = Literal["video", "speech", "singing", "noise", "shot", "photo", "drawing", "scenery"]
VOICES: tuple[Kind, ...] = ("video", "speech", "singing")


@dataclass(frozen=True)
class Take:
    """An unbroken stretch of sound, or of one face and its own voice.

    Its arrays are `sound` (frames * BLOCK,) int16 at 16 kHz and, for a video, `keypoints`
    (frames, KEYPOINTS, 2) in head space, `pose` (frames, 6) from its first frame, the
    tracker's lip `gap` (frames,), and its MFCC `windows` (frames, 28, 12), whole frames (see
    `frames.py`) and the arrays of `store_pictures`.

    A shot has no sound: its frames are different normalised faces of one character, with their
    `landmarks` (frames, 60, 2) as shares of the side. A photo, a drawing or scenery is a take of
    one frame and no sound; see `characters/collecting.py`.
    """

    name: str
    kind: Kind
    group: str  # the folder that it came from: a speaker, a character, or a corpus
    frames: int
    held_out: bool  # kept from training, for validation
    fold: int = 0  # of a shot that is not held out, from 1 to FOLDS; a character is in one only


class Dataset:
    """Arrays are mapped from disk as they are needed."""

    def __init__(self, folder: Path, takes: Iterable[Take] = ()) -> None:
        self.folder = folder
        self.takes = list(takes)
        self.written: list[Path] = []  # the files that this object has added

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        try:
            index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
            version = index["format"]
            known = version in range(1, FORMAT + 1)
            takes = [Take(**take) for take in index["takes"]] if known else []
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: not a dataset; make one with `lipflap prepare`") from error
        if not known:
            raise InputError(f"{folder}: dataset format {version}, not {FORMAT}; prepare it again")
        return cls(folder, takes)

    @classmethod
    def earlier_takes(cls, folder: Path) -> list[Take]:
        """Those of a dataset that is about to be made again, if there is one."""
        try:
            return cls.load(folder).takes
        except InputError:
            return []

    def save(self, report: Sequence[str] = ()) -> None:
        if report:
            with replacing(self.folder / REPORT) as draft:
                draft.write_text("\n".join(report) + "\n", encoding="utf-8", errors="replace")
        index = {"format": FORMAT, "takes": [asdict(take) for take in self.takes]}
        with replacing(self.folder / INDEX) as draft:
            draft.write_text(json.dumps(index, indent=1), encoding="utf-8")

    def add(self, take: Take, sound: Floats, **arrays: Floats) -> None:
        pcm = np.clip(sound[: take.frames * BLOCK] * 32768, -32768, 32767).round().astype(np.int16)
        self.add_arrays(take, sound=pcm, **arrays)

    def add_arrays(self, take: Take, **arrays: NDArray) -> None:
        for name, array in arrays.items():
            self.store(take, name, array)
        self.takes.append(take)

    def store(self, take: Take, name: str, array: NDArray) -> None:
        save_array(self.path(take, name), array)
        self.written.append(self.path(take, name))

    def select(self, *kinds: Kind, held_out: bool = False) -> list[Take]:
        return [take for take in self.takes if take.kind in kinds and take.held_out == held_out]

    def array(self, take: Take, name: str) -> NDArray:
        path = self.path(take, name)
        try:
            return np.asarray(np.load(str(path), mmap_mode="r"))  # A Path would be resolved: slow.
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path}: missing or damaged; prepare the dataset again") from error

    def sound(self, take: Take, start: int = 0, stop: int | None = None) -> Floats:
        """Samples `start` to `stop`, between -1 and 1."""
        return self.array(take, "sound")[start:stop] * np.float32(1 / 32768)

    def path(self, take: Take, name: str, suffix: str = ".npy") -> Path:
        return self.folder / "takes" / f"{take.name}.{name}{suffix}"
