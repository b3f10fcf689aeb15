"""The teacher's labels, which the keypoint stage finds in the run's folder."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from .dataset import VOICE_KINDS, Dataset
from .storage import atomic_buffer, save_array

HINTS = 48  # principal components of Whisper's features: a stand-in for phonemes
_FILE, _BASIS, _VIDEOS = "lessons.npz", "basis", "videos"


@dataclass(frozen=True)
class PseudoLabels:
    basis: Floats  # (SHAPES, KEYPOINTS, 2)
    labels: dict[str, Floats]  # by take: (frames, SHAPES + 1 + HINTS), closure as a probability
    videos: int = 0  # `video_checksum` of the dataset; older files have none

    @classmethod
    def find(cls, run: Path) -> "PseudoLabels | None":
        if not (run / _FILE).exists():
            return None
        try:
            with np.load(run / _FILE) as file:
                arrays = dict(file)
            videos = int(arrays.pop(_VIDEOS, 0))
            return cls(arrays.pop(_BASIS), arrays, videos)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{run / _FILE}: damaged; run the teacher stage again") from error

    def require_coverage(self, dataset: Dataset, run: Path) -> None:
        self.require_same_videos(dataset, run)
        for take in dataset.select(*VOICE_KINDS):
            if len(self.labels.get(take.name, ())) != take.frames:
                raise InputError(
                    f"{run / _FILE}: has no labels for {take.name} of {dataset.folder}; "
                    "run the teacher stage again, which labels what is new"
                )

    def require_same_videos(self, dataset: Dataset, run: Path) -> None:
        """The shapes' meaning comes from the videos, and their labels' timing from their sound."""
        if self.videos and self.videos != video_checksum(dataset):
            raise InputError(
                f"{run}: its teacher learnt from other videos than {dataset.folder} has; "
                "choose a new folder"
            )

    def save(self, run: Path) -> None:
        arrays = {name: labels.astype(np.float16) for name, labels in self.labels.items()}
        arrays |= {_BASIS: self.basis, _VIDEOS: np.array(self.videos)}
        with atomic_buffer(run / _FILE) as file:
            np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]


def video_checksum(dataset: Dataset) -> int:
    """Of the training videos' sound, wherever the files lie and in whatever order."""
    return sum(zlib.crc32(dataset.array(take, "sound").data) for take in dataset.select("video"))


# MERGED:
# Frozen Whisper features, for the teacher.


WHISPER_STEPS = 2  # of Whisper's in a frame
_DEPTHS = (1 / 3, 7 / 12)  # of the encoder: the middle layers know the lips best
_CHUNK, _CONTEXT = 400, 25  # frames. Whisper's 30 s of padding cost much and add nothing here.


class WhisperEncoder:
    def __init__(self, backbone: str, cache: Path) -> None:
        self._backbone, self._cache = backbone, cache

    def features(self, sound: Floats) -> Floats:
        """(STEPS * frames, channels) float16 of 16 kHz sound, mapped from the cache."""
        key = hashlib.sha256(self._backbone.encode() + sound.tobytes()).hexdigest()[:24]
        path = self._cache / f"whisper-{key}.npy"
        if not path.exists():
            pieces = []
            for start in range(0, len(sound) // BLOCK_SIZE, _CHUNK):
                first = max(start - _CONTEXT, 0)
                piece = self._encode(
                    sound[first * BLOCK_SIZE : (start + _CHUNK + _CONTEXT) * BLOCK_SIZE]
                )
                pieces.append(piece[WHISPER_STEPS * (start - first) :][: WHISPER_STEPS * _CHUNK])
            save_array(path, np.concatenate(pieces))
        return np.load(path, mmap_mode="r")

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        from transformers import WhisperFeatureExtractor, WhisperModel

        try:
            extractor = WhisperFeatureExtractor.from_pretrained(self._backbone)
            encoder = WhisperModel.from_pretrained(self._backbone).encoder.eval()
        except (OSError, ValueError) as error:
            raise InputError(f"{self._backbone}: this Whisper model cannot be loaded") from error
        return extractor, encoder.bfloat16() if torch.cpu._is_avx512_bf16_supported() else encoder

    @torch.no_grad()
    def _encode(self, sound: Floats) -> Floats:
        extractor, encoder = self._parts
        mel = extractor(sound, sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt")
        hidden = functional.gelu(encoder.conv1(mel.input_features.to(encoder.dtype)))
        hidden = functional.gelu(encoder.conv2(hidden)).transpose(1, 2)
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        taps = [max(1, round(depth * len(encoder.layers))) for depth in _DEPTHS]
        layers = []
        for layer in encoder.layers[: max(taps)]:
            hidden = layer(hidden, None)
            layers.append(hidden[0])
        return torch.cat([layers[tap - 1] for tap in taps], dim=1).half().numpy()
