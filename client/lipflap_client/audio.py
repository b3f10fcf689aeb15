"""Converts pushed audio to the call's format: 16-bit mono PCM at one sample rate."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

AudioInput = bytes | bytearray | memoryview | NDArray[Any]

_MIN_RATE, _MAX_RATE = 8_000, 192_000
_MAX_CHANNELS = 8
_INT16_SCALE = 32768


class PcmConverter:
    """Downmixes and resamples a stream. Audio in the call's format passes through unchanged."""

    def __init__(self, rate: int) -> None:
        self._rate = self._input_rate = validate_rate(rate)
        self._resampler: soxr.ResampleStream | None = None
        self._partial_sample = b""  # A stream of bytes may be cut in the middle of a sample.

    def convert(self, audio: AudioInput, rate: int, channels: int) -> bytes:
        rate = validate_rate(rate)
        mono = self._downmix(audio, channels)
        tail = self._drain() if rate != self._input_rate else b""
        self._input_rate = rate
        if rate != self._rate:
            self._resampler = self._resampler or soxr.ResampleStream(rate, self._rate, 1)
            mono = self._resampler.resample_chunk(mono)
        return tail + _to_pcm(mono)

    def flush(self) -> bytes:
        """Return the resampler's tail, and start a new stream."""
        self._partial_sample = b""
        return self._drain()

    def _drain(self) -> bytes:
        resampler, self._resampler = self._resampler, None
        return (
            _to_pcm(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            if resampler
            else b""
        )

    def _downmix(self, audio: AudioInput, channels: int) -> NDArray[np.float32]:
        if isinstance(audio, bytes | bytearray | memoryview):
            if not 1 <= channels <= _MAX_CHANNELS:
                raise ValueError(f"sound has from 1 to {_MAX_CHANNELS} channels, not {channels}")
            data = self._partial_sample + bytes(audio)
            whole = len(data) - len(data) % (2 * channels)
            audio, self._partial_sample = (
                np.frombuffer(data[:whole], "<i2").reshape(-1, channels),
                data[whole:],
            )
        if not isinstance(audio, np.ndarray) or not (
            audio.dtype == "<i2" or audio.dtype.kind == "f"
        ):
            kind = getattr(audio, "dtype", type(audio).__name__)
            raise ValueError(
                f"sound must be 16-bit bytes, or an array of int16 or float, not {kind}"
            )
        if audio.ndim != 1 and not (audio.ndim == 2 and 1 <= audio.shape[1] <= _MAX_CHANNELS):
            raise ValueError(f"sound must be (samples,) or (samples, channels), not {audio.shape}")
        if audio.dtype.kind == "f":
            audio = np.nan_to_num(audio).clip(-1, 1).astype(np.float32) * _INT16_SCALE
        floats = audio.astype(np.float32)
        return floats if floats.ndim == 1 else floats.mean(axis=1)


def validate_rate(rate: int) -> int:
    if not _MIN_RATE <= rate <= _MAX_RATE or rate % 1:
        raise ValueError(
            f"the sample rate must be a whole number from {_MIN_RATE} to {_MAX_RATE}, not {rate!r}"
        )
    return int(rate)


def _to_pcm(samples: NDArray[np.float32]) -> bytes:
    return samples.round().clip(-_INT16_SCALE, _INT16_SCALE - 1).astype("<i2").tobytes()
