"""The dataset on disk: an index, and one file of arrays for each take."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK_SIZE
from ...engine.errors import InputError
from .storage import atomic_path, save_array

FORMAT = 2  # Format 1 is the same without whole frames, shots and folds.
INDEX = "dataset.json"
REPORT = "report.txt"
RECEIPTS = "cache/done"  # of finished files; it is made first, and so marks an unfinished dataset
FOLDS = 5
SIZE = 256  # of whole frames, unless another is asked for
MIN_FRAMES = 25  # frames of a take with sound
ClipKind = Literal["video", "speech", "singing", "noise", "shot", "photo", "drawing", "scenery"]
VOICE_KINDS: tuple[ClipKind, ...] = ("video", "speech", "singing")


@dataclass(frozen=True)
class Clip:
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
    kind: ClipKind
    group: str  # the folder that it came from: a speaker, a character, or a corpus
    frames: int
    held_out: bool  # kept from training, for validation
    fold: int = 0  # of a shot that is not held out, from 1 to FOLDS; a character is in one only


class Dataset:
    """Arrays are mapped from disk as they are needed."""

    def __init__(self, folder: Path, takes: Iterable[Clip] = ()) -> None:
        self.folder = folder
        self.clips = list(takes)
        self.written: list[Path] = []  # the files that this object has added

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        try:
            index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
            version = index["format"]
            known = version in range(1, FORMAT + 1)
            takes = [Clip(**take) for take in index["takes"]] if known else []
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: not a dataset; make one with `lipflap prepare`") from error
        if not known:
            raise InputError(f"{folder}: dataset format {version}, not {FORMAT}; prepare it again")
        return cls(folder, takes)

    @classmethod
    def existing_clips(cls, folder: Path) -> list[Clip]:
        """Those of a dataset that is about to be made again, if there is one."""
        try:
            return cls.load(folder).clips
        except InputError:
            return []

    def save(self, report: Sequence[str] = ()) -> None:
        if report:
            with atomic_path(self.folder / REPORT) as draft:
                draft.write_text("\n".join(report) + "\n", encoding="utf-8", errors="replace")
        index = {"format": FORMAT, "takes": [asdict(take) for take in self.clips]}
        with atomic_path(self.folder / INDEX) as draft:
            draft.write_text(json.dumps(index, indent=1), encoding="utf-8")

    def add(self, take: Clip, sound: Floats, **arrays: Floats) -> None:
        pcm = (
            np.clip(sound[: take.frames * BLOCK_SIZE] * 32768, -32768, 32767)
            .round()
            .astype(np.int16)
        )
        self.add_arrays(take, sound=pcm, **arrays)

    def add_arrays(self, take: Clip, **arrays: NDArray) -> None:
        for name, array in arrays.items():
            self.store(take, name, array)
        self.clips.append(take)

    def store(self, take: Clip, name: str, array: NDArray) -> None:
        save_array(self.path(take, name), array)
        self.written.append(self.path(take, name))

    def select(self, *kinds: ClipKind, held_out: bool = False) -> list[Clip]:
        return [take for take in self.clips if take.kind in kinds and take.held_out == held_out]

    def array(self, take: Clip, name: str) -> NDArray:
        path = self.path(take, name)
        try:
            return np.asarray(np.load(str(path), mmap_mode="r"))  # A Path would be resolved: slow.
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path}: missing or damaged; prepare the dataset again") from error

    def audio(self, take: Clip, start: int = 0, stop: int | None = None) -> Floats:
        """Samples `start` to `stop`, between -1 and 1."""
        return self.array(take, "sound")[start:stop] * np.float32(1 / 32768)

    def path(self, take: Clip, name: str, suffix: str = ".npy") -> Path:
        return self.folder / "takes" / f"{take.name}.{name}{suffix}"


# MERGED:
# A take's square frames on disk: JPEGs end to end in one file, and an array of where each ends.


_JPEG_QUALITY = 92
_OFFSETS = "frame_edges"


def encode_jpeg(picture: Pixels, *, inked: bool = False) -> bytes:
    """An RGB picture as a JPEG. One that may be `inked` keeps its colour at full resolution."""
    colour = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if inked else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    settings = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, colour]
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), settings)[1].tobytes()


def write_frames(dataset: Dataset, take: Clip, jpegs: Iterable[bytes]) -> None:
    path = dataset.path(take, "frames", ".mjpeg")
    with atomic_path(path) as draft, draft.open("wb") as file:
        edges = np.cumsum([0, *map(file.write, jpegs)], dtype=np.int64)
    dataset.written.append(path)
    dataset.store(take, _OFFSETS, edges)


def has_frames(dataset: Dataset, take: Clip) -> bool:
    return dataset.path(take, _OFFSETS).exists()


def read_jpegs(dataset: Dataset, take: Clip, indices: Iterable[int]) -> Iterator[bytes]:
    edges, path = dataset.array(take, _OFFSETS), dataset.path(take, "frames", ".mjpeg")
    if not path.is_file() or path.stat().st_size != edges[-1]:
        raise InputError(f"{path}: missing or damaged; prepare the dataset again")
    with path.open("rb", buffering=0) as file:
        for index in indices:
            file.seek(edges[index])
            yield file.read(edges[index + 1] - edges[index])


def read_frames(dataset: Dataset, take: Clip, indices: Iterable[int], size: int) -> Pixels:
    """RGB (n, size, size, 3), whatever the size at which they were stored."""
    jpegs = list(read_jpegs(dataset, take, indices))
    frames = np.empty((len(jpegs), size, size, 3), np.uint8)
    for frame, jpeg in zip(frames, jpegs, strict=True):
        stored = _decode_jpeg(dataset, take, jpeg)
        if len(stored) != size:
            manner = cv2.INTER_AREA if len(stored) > size else cv2.INTER_CUBIC
            stored = cv2.resize(stored, (size, size), interpolation=manner)
        cv2.cvtColor(stored, cv2.COLOR_BGR2RGB, dst=frame)
    return frames


def stored_size(dataset: Dataset, take: Clip) -> int:
    (jpeg,) = read_jpegs(dataset, take, [0])
    return len(_decode_jpeg(dataset, take, jpeg))


def _decode_jpeg(dataset: Dataset, take: Clip, jpeg: bytes) -> Pixels:
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if picture is None:
        raise InputError(f"{dataset.folder}: {take.name} is damaged; prepare it in a new folder")
    return picture.astype(np.uint8, copy=False)


def to_unit_coords(points: Floats, size: int) -> Floats:
    """Places in a frame's pixels as shares of its side, which hold at any size."""
    return ((points + 0.5) / size).astype(np.float32)


def to_pixel_coords(shares: Floats, size: int) -> Floats:
    return shares * np.float32(size) - np.float32(0.5)


# MERGED:
# Choosing takes at random.


class WeightedClipSampler:
    """With an `evenness` of 0 every frame has the same chance, and with 1 every group has."""

    def __init__(self, takes: list[Clip], evenness: float = 0.5) -> None:
        lengths = Counter[str]()
        for take in takes:
            lengths[take.group] += take.frames
        self.clips = takes
        self._edges = np.cumsum([take.frames / lengths[take.group] ** evenness for take in takes])

    def draw(self, rng: np.random.Generator) -> Clip:
        return self.clips[np.searchsorted(self._edges, rng.random() * self._edges[-1])]
