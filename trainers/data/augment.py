"""Data augmentation: speed, vocal tract, room, microphone and colour.

Audio is 16 kHz float; labels are (frames, n).
"""

import numpy as np
import soxr
from scipy.fft import irfft, next_fast_len, rfft

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE, MEL_BANDS, MEL_FILTERBANK, SAMPLE_RATE
from ...engine.drivers.blendshapes import GAP
from ..synthetic.noises import smooth_noise

_REVERB_SAMPLES = SAMPLE_RATE // 2
# Pitch periods in samples, from 500 to 70 Hz.
_PERIODS = np.arange(SAMPLE_RATE // 500, SAMPLE_RATE // 70)


def perturb_speed(audio: Floats, labels: Floats, speed: float) -> tuple[Floats, Floats]:
    """Speed perturbation by resampling, which shifts pitch and formants too. Labels follow."""
    if speed == 1:
        return audio, labels
    audio = soxr.resample(audio, SAMPLE_RATE * speed, SAMPLE_RATE, "LQ")
    frames = len(audio) // BLOCK_SIZE
    positions = (np.arange(frames) + 0.5) * speed - 0.5
    nearest = np.floor(positions).astype(int) + np.arange(-1, 3)[:, None]
    # Catmull-Rom interpolation: a linear one would blunt a closure that lasts a single frame.
    distance = np.abs(positions - nearest)
    weights = np.where(
        distance < 1,
        1 + distance**2 * (1.5 * distance - 2.5),
        -0.5 * (distance - 1) * (distance - 2) ** 2,
    )
    neighbours = labels.take(nearest, axis=0, mode="clip")
    labels = np.einsum("kf,kfn->fn", weights.astype(np.float32), neighbours)
    return audio[: frames * BLOCK_SIZE], labels


def sustain_vowels(
    audio: Floats, labels: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Imitate singing: lengthen some open vowels, with vibrato and a change of note."""
    loudness = audio.reshape(-1, BLOCK_SIZE).std(axis=1)
    vowels = (labels[:, GAP] > 1.1) & (loudness > 0.5 * loudness.max())
    vowels[-2:] = False
    for frame in np.flatnonzero(vowels & (rng.random(len(vowels)) < 0.3))[::-1]:
        frames, start = int(rng.integers(4, 45)), frame * BLOCK_SIZE + BLOCK_SIZE // 2
        sustained = _sustain(audio[start : start + BLOCK_SIZE], frames * BLOCK_SIZE, rng)
        if sustained is not None:
            audio = np.concatenate([audio[:start], sustained, audio[start:]])
            labels = np.insert(labels, [frame] * frames, labels[frame], axis=0)
    return audio, labels


def _sustain(vowel: Floats, samples: int, rng: np.random.Generator) -> Floats | None:
    """Loop one pitch period of `vowel` for `samples`. None if the vowel is not periodic."""
    overlap = len(vowel) - _PERIODS[-1]
    autocorrelation = np.correlate(vowel, vowel[:overlap])
    period = _PERIODS[autocorrelation[_PERIODS].argmax()]
    if autocorrelation[period] < 0.7 * autocorrelation[0]:
        return None
    fade = np.linspace(0, 1, period)
    cycle = vowel[period : 2 * period] * (1 - fade) + vowel[:period] * fade
    time = np.arange(samples) / SAMPLE_RATE
    vibrato = rng.uniform(0, 0.04) * np.sin(2 * np.pi * rng.uniform(4.5, 7) * time)
    note = rng.uniform(-0.12, 0.12) * np.tanh(20 * (time - rng.uniform(0, time[-1])))
    jitter, shimmer = rng.standard_normal((2, samples // 80)).repeat(80, axis=1)
    phase = np.cumsum(1 + vibrato + note + 0.008 * jitter)
    phase *= round(phase[-1] / period) * period / phase[-1]  # whole periods, to avoid a click
    sustained = np.interp(phase % period, np.arange(period + 1), np.append(cycle, cycle[0]))
    breath = rng.standard_normal(samples) * vowel.std() * rng.uniform(0.005, 0.04)
    return (sustained * (1 + 0.03 * shimmer) + breath).astype(np.float32)


class ImpulseResponses:
    """Applies random synthetic microphone and room responses to audio of a fixed length."""

    def __init__(self, samples: int, rng: np.random.Generator, count: int = 150) -> None:
        self._size = next_fast_len(samples + _REVERB_SAMPLES, real=True)
        self._hertz = np.fft.rfftfreq(self._size or 0, 1 / SAMPLE_RATE)
        self._rooms = [self._room(rng) for _ in range(count)]
        self._microphones = [self._microphone(rng) for _ in range(count)]

    def __call__(self, audio: Floats, rng: np.random.Generator) -> Floats:
        spectrum = np.asarray(rfft(audio, self._size))
        spectrum *= self._microphones[rng.integers(len(self._microphones))]
        if rng.random() < 0.4:
            spectrum *= self._rooms[rng.integers(len(self._rooms))]
        return np.asarray(irfft(spectrum, self._size))[: len(audio)]

    def _room(self, rng: np.random.Generator) -> Floats:
        """The spectrum of a direct path and exponentially decaying noise, RT60 0.12 to 0.7 s."""
        time = np.arange(_REVERB_SAMPLES) / SAMPLE_RATE
        response = rng.standard_normal(_REVERB_SAMPLES) * np.exp(
            -6.9 * time / rng.uniform(0.12, 0.7)
        )
        response[: rng.integers(20, 200)] = 0
        response *= 10 ** (-rng.uniform(2, 18) / 20) / np.linalg.norm(response)
        response[0] = 1
        return np.asarray(rfft(response.astype(np.float32), self._size))

    def _microphone(self, rng: np.random.Generator) -> Floats:
        """A random smooth equaliser curve with a low cut."""
        octaves = np.log2(self._hertz + 50)
        knots = np.linspace(octaves[0], octaves[-1], 9)
        decibels = rng.normal(0, 3.5, len(knots)) + rng.normal(0, 1.2) * (knots - 9.5)
        low_cut = 1 / np.sqrt(1 + (rng.choice([20, 60, 120, 300]) / (self._hertz + 1)) ** 4)
        return (10 ** (np.interp(octaves, knots, decibels) / 20) * low_cut).astype(np.float32)


def vtlp_filterbank(rng: np.random.Generator) -> Floats:
    """Vocal tract length perturbation: mel filters that move each formant by a few per cent.

    The pitch is unchanged.
    """
    bins = np.arange(len(MEL_FILTERBANK))
    warp = np.exp(
        0.05 * smooth_noise(len(bins), 9, rng) * (1 - bins / bins[-1]) + rng.normal(0, 0.025)
    )
    positions = np.clip(bins * warp, 0, bins[-1] - 1)
    below, fraction = positions.astype(int), (positions % 1)[:, None]
    ripple = np.exp(0.35 * smooth_noise(MEL_BANDS, 16, rng))
    warped = MEL_FILTERBANK[below] * (1 - fraction) + MEL_FILTERBANK[below + 1] * fraction
    return (warped * ripple).astype(np.float32)


def add_noise(audio: Floats, noise: Floats, snr_db: float) -> Floats:
    """The audio mixed with `noise`, which is looped to its length, at this SNR."""
    noise = np.resize(noise, len(audio))
    gain = audio.std() / max(noise.std(), 1e-6) * 10 ** (-snr_db / 20)
    return (audio + gain * noise).astype(np.float32)


def narrowband(audio: Floats, rate: int) -> Floats:
    """Band-limit the audio, as if it had been recorded at `rate` Hz."""
    downsampled = soxr.resample(audio, SAMPLE_RATE, rate, "MQ")
    return np.resize(soxr.resample(downsampled, rate, SAMPLE_RATE, "MQ"), len(audio))


def colour_jitter(rng: np.random.Generator) -> Floats:
    """A random RGB matrix (3, 3) for brightness, tint and saturation.

    With varied colours, a network learns to keep those of its source image.
    """
    saturation = 0.0 if rng.random() < 0.08 else rng.uniform(0.7, 1.3)
    tint = rng.uniform(0.6, 1.2) * np.exp(rng.normal(0, 0.06 * saturation, (3, 1)))
    return (tint * (saturation * np.eye(3) + (1 - saturation) / 3)).astype(np.float32)
