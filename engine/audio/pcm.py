"""PCM input: validation, 40 ms blocks, downmix and automatic gain control."""

from collections import deque
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import InputError
from ..media import FPS

Samples = NDArray[Any]  # int16 or float32; (samples,) or (samples, channels)

MIN_RATE, MAX_RATE = 8_000, 192_000
_MAX_CHANNELS = 8
_INT16_SCALE = 32768
_HEADROOM = 4  # Recordings in floats may go past full scale unharmed; far past it, powers overflow.


@dataclass(slots=True, eq=False)
class AudioBlock:
    """40 ms of sound."""

    samples: Samples
    rate: int
    input_samples: (
        int  # how many of the samples are the caller's; the rest is silence that we added
    )
    ends_utterance: bool = False

    @property
    def pcm_format(self) -> tuple[object, ...]:
        """Blocks of one form can be joined."""
        return _form(self.samples, self.rate)


class BlockCutter:
    """Cuts a stream at the same places, whatever the chunks that it arrives in."""

    def __init__(self) -> None:
        self._rest: Samples = np.zeros(0, np.float32)
        self._rate = 16_000
        self._count = 0

    @property
    def seconds(self) -> float:
        """The sound that is held because it does not yet fill a block."""
        return len(self._rest) / self._rate

    def cut(self, samples: Samples, rate: int) -> list[AudioBlock]:
        """Take in what `validate_pcm` returned, and give the blocks that it completes."""
        if not len(samples):
            return []
        if _form(samples, rate) != _form(self._rest, self._rate):
            self._rest, self._rate = _converted(self._rest, self._rate, samples, rate), rate
        stream, blocks = np.concatenate([self._rest, samples]), []
        while len(stream) >= (length := self._next_length()):
            blocks.append(AudioBlock(stream[:length], rate, length))
            stream = stream[length:]
            self._count += 1
        self._rest = stream.copy()
        return blocks

    def pad(self) -> AudioBlock:
        """The next block: whatever is held, and then silence."""
        samples = np.zeros((self._next_length(), *self._rest.shape[1:]), self._rest.dtype)
        given = len(self._rest)
        samples[:given] = self._rest
        self.clear()
        self._count += 1
        return AudioBlock(samples, self._rate, given)

    def clear(self) -> None:
        self._rest = self._rest[:0]

    def _next_length(self) -> int:
        # At a rate that 25 does not divide, lengths differ by one so that nothing drifts.
        return (self._count + 1) * self._rate // FPS - self._count * self._rate // FPS


def validate_pcm(pcm: Samples, sample_rate: int) -> tuple[Samples, int]:
    """The sound as int16 or finite float32, and its rate as an int."""
    rate = validate_sample_rate(sample_rate)
    if not isinstance(pcm, np.ndarray) or not (pcm.dtype == np.int16 or pcm.dtype.kind == "f"):
        kind = pcm.dtype if isinstance(pcm, np.ndarray) else type(pcm).__name__
        raise InputError(f"sound must be a numpy array of int16 or float32, not {kind}")
    if pcm.ndim != 1 and not (pcm.ndim == 2 and 1 <= pcm.shape[1] <= _MAX_CHANNELS):
        raise InputError(
            f"sound must have the shape (samples,) or (samples, channels), with "
            f"{_MAX_CHANNELS} channels at most, not {pcm.shape}"
        )
    if pcm.dtype == np.int16:
        return pcm, rate
    with np.errstate(over="ignore"):
        samples = pcm.astype(np.float32, copy=False)
    finite = np.isfinite(samples)
    return (samples if finite.all() else np.where(finite, samples, np.float32(0))), rate


def validate_sample_rate(rate: object) -> int:
    if not isinstance(rate, Real) or not MIN_RATE <= float(rate) <= MAX_RATE or float(rate) % 1:
        raise InputError(
            f"the sample rate must be a whole number from {MIN_RATE} to {MAX_RATE}, not {rate!r}"
        )
    return int(float(rate))


def as_floats(samples: Samples) -> Floats:
    """float32 with full scale at 1."""
    if samples.dtype == np.int16:
        return samples.astype(np.float32) / _INT16_SCALE
    return np.minimum(np.maximum(samples, -_HEADROOM), _HEADROOM)


def _form(samples: Samples, rate: int) -> tuple[object, ...]:
    return rate, samples.dtype, samples.shape[1:]


def _converted(rest: Samples, old_rate: int, like: Samples, rate: int) -> Samples:
    """Less than a block of sound, in the form of the sound that follows it."""
    floats = as_floats(rest)
    mono = soxr.resample(floats if floats.ndim == 1 else floats.mean(axis=1), old_rate, rate)
    if like.dtype == np.int16:
        mono = (mono * _INT16_SCALE).round().clip(-_INT16_SCALE, _INT16_SCALE - 1)
    converted = np.empty((len(mono), *like.shape[1:]), like.dtype)
    converted.T[:] = mono
    return converted


_OFFSET_BLOCKS = 25  # over which an offset is told from the voice's own lowest tones
_MEMORY = 0.97  # the share of what is known of the channels that outlasts a block
_OPPOSED = -0.5  # the correlation under which a channel counts as wired the wrong way round
_LEAST_PEAK, _MOST_GAIN = 0.04, 300


class Downmix:
    """One stream's state. The voice comes out at its own level and with no DC offset."""

    def __init__(self) -> None:
        self._means: list[deque[float]] = []
        self._scatter = np.zeros((0, 0))

    def __call__(self, block: Samples) -> Floats:
        """Mono float32. Silence stays zeros."""
        sound = as_floats(block).reshape(len(block), -1)
        if not sound.any():
            return sound[:, 0]
        channels = sound.shape[1]
        if len(self._means) != channels:
            self._means = [deque(maxlen=_OFFSET_BLOCKS) for _ in range(channels)]
            self._scatter = np.zeros((channels, channels))
        tracks = np.array(sound.T, order="C")
        for track, means in zip(tracks, self._means, strict=True):
            means.append(float(track.sum()) / len(track))
            track -= np.float32(sorted(means)[len(means) // 2])
        if channels == 1:
            return tracks[0]
        self._scatter = _MEMORY * self._scatter + tracks @ tracks.T
        return channel_weights(self._scatter) @ tracks


class Agc:
    """Raises a stream for as long as all of it has been fainter than the networks hear well."""

    def __init__(self) -> None:
        self._peak = _LEAST_PEAK / _MOST_GAIN

    def __call__(self, sound: Floats) -> Floats:
        if self._peak < _LEAST_PEAK:
            self._peak = max(self._peak, float(abs(sound).max()))
        return sound * np.float32(_LEAST_PEAK / self._peak) if self._peak < _LEAST_PEAK else sound


def channel_weights(scatter: Floats) -> Floats:
    """How to mix channels, given the sums of their products (channels, channels).

    A plain mean would dilute a voice that is in one channel, and cancel one that is in opposite
    phase in two. So a channel with more than its share of the power counts for more, and each
    takes the sign of the first that is loud. None counts for less, as its voice may be the next.
    """
    power = scatter.diagonal() + 1e-20
    first = int((power > power.max() / 4).argmax())
    opposed = scatter[first] < _OPPOSED * np.sqrt(power * power[first])
    shares = np.maximum(power / power.sum(), 1 / len(power))
    return np.where(opposed, -shares, shares).astype(np.float32)
