"""Frozen Whisper features, for the teacher."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK, RATE
from ...engine.errors import InputError
from ..storage import save_array

STEPS = 2  # of Whisper's in a frame
_DEPTHS = (1 / 3, 7 / 12)  # of the encoder: the middle layers know the lips best
_PIECE, _MARGIN = 400, 25  # frames. Whisper's 30 s of padding cost much and add nothing here.


class Whisper:
    def __init__(self, backbone: str, cache: Path) -> None:
        self._backbone, self._cache = backbone, cache

    def features(self, sound: Floats) -> Floats:
        """(STEPS * frames, channels) float16 of 16 kHz sound, mapped from the cache."""
        key = hashlib.sha256(self._backbone.encode() + sound.tobytes()).hexdigest()[:24]
        path = self._cache / f"whisper-{key}.npy"
        if not path.exists():
            pieces = []
            for start in range(0, len(sound) // BLOCK, _PIECE):
                first = max(start - _MARGIN, 0)
                piece = self._encode(sound[first * BLOCK : (start + _PIECE + _MARGIN) * BLOCK])
                pieces.append(piece[STEPS * (start - first) :][: STEPS * _PIECE])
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
        mel = extractor(sound, sampling_rate=RATE, padding=False, return_tensors="pt")
        hidden = functional.gelu(encoder.conv1(mel.input_features.to(encoder.dtype)))
        hidden = functional.gelu(encoder.conv2(hidden)).transpose(1, 2)
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        taps = [max(1, round(depth * len(encoder.layers))) for depth in _DEPTHS]
        layers = []
        for layer in encoder.layers[: max(taps)]:
            hidden = layer(hidden, None)
            layers.append(hidden[0])
        return torch.cat([layers[tap - 1] for tap in taps], dim=1).half().numpy()
