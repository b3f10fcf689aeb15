"""Changes of voice, room and microphone. A sound is 16 kHz; labels are (frames, n)."""

import numpy as np
import soxr
from scipy.fft import irfft, next_fast_len, rfft

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE, MEL_BANDS, MEL_FILTERBANK, SAMPLE_RATE
from ...engine.drivers.blendshapes import GAP
from ..synthetic.noises import smooth_noise

_TAIL = SAMPLE_RATE // 2  # samples of a room's echo
_PERIODS = np.arange(SAMPLE_RATE // 500, SAMPLE_RATE // 70)


def perturb_speed(sound: Floats, labels: Floats, speed: float) -> tuple[Floats, Floats]:
    """Played faster, a voice is also higher and its throat smaller."""
    if speed == 1:
        return sound, labels
    sound = soxr.resample(sound, SAMPLE_RATE * speed, SAMPLE_RATE, "LQ")
    frames = len(sound) // BLOCK_SIZE
    places = (np.arange(frames) + 0.5) * speed - 0.5
    nearest = np.floor(places).astype(int) + np.arange(-1, 3)[:, None]
    # Catmull-Rom: a straight line between frames would blunt a closure that lasts for one.
    away = np.abs(places - nearest)
    weights = np.where(
        away < 1, 1 + away**2 * (1.5 * away - 2.5), -0.5 * (away - 1) * (away - 2) ** 2
    )
    neighbours = labels.take(nearest, axis=0, mode="clip")
    return sound[: frames * BLOCK_SIZE], np.einsum(
        "kf,kfn->fn", weights.astype(np.float32), neighbours
    )


def sustain_vowels(
    sound: Floats, labels: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Speech with some of its open vowels held, with vibrato and a change of note."""
    loudness = sound.reshape(-1, BLOCK_SIZE).std(axis=1)
    vowels = (labels[:, GAP] > 1.1) & (loudness > 0.5 * loudness.max())
    vowels[-2:] = False
    for frame in np.flatnonzero(vowels & (rng.random(len(vowels)) < 0.3))[::-1]:
        frames, start = int(rng.integers(4, 45)), frame * BLOCK_SIZE + BLOCK_SIZE // 2
        held = _sustain(sound[start : start + BLOCK_SIZE], frames * BLOCK_SIZE, rng)
        if held is not None:
            sound = np.concatenate([sound[:start], held, sound[start:]])
            labels = np.insert(labels, [frame] * frames, labels[frame], axis=0)
    return sound, labels


def _sustain(vowel: Floats, samples: int, rng: np.random.Generator) -> Floats | None:
    overlap = len(vowel) - _PERIODS[-1]
    match = np.correlate(vowel, vowel[:overlap])
    period = _PERIODS[match[_PERIODS].argmax()]
    if match[period] < 0.7 * match[0]:
        return None
    fade = np.linspace(0, 1, period)
    cycle = vowel[period : 2 * period] * (1 - fade) + vowel[:period] * fade
    time = np.arange(samples) / SAMPLE_RATE
    vibrato = rng.uniform(0, 0.04) * np.sin(2 * np.pi * rng.uniform(4.5, 7) * time)
    note = rng.uniform(-0.12, 0.12) * np.tanh(20 * (time - rng.uniform(0, time[-1])))
    jitter, shimmer = rng.standard_normal((2, samples // 80)).repeat(80, axis=1)
    phase = np.cumsum(1 + vibrato + note + 0.008 * jitter)
    phase *= round(phase[-1] / period) * period / phase[-1]  # so the speech goes on without a click
    held = np.interp(phase % period, np.arange(period + 1), np.append(cycle, cycle[0]))
    breath = rng.standard_normal(samples) * vowel.std() * rng.uniform(0.005, 0.04)
    return (held * (1 + 0.03 * shimmer) + breath).astype(np.float32)


class ImpulseResponses:
    """A stock of rooms' and microphones' responses, for sounds of one length."""

    def __init__(self, samples: int, rng: np.random.Generator, count: int = 150) -> None:
        self._size = next_fast_len(samples + _TAIL, real=True)
        self._hertz = np.fft.rfftfreq(self._size or 0, 1 / SAMPLE_RATE)
        self._rooms = [self._room(rng) for _ in range(count)]
        self._microphones = [self._microphone(rng) for _ in range(count)]

    def __call__(self, sound: Floats, rng: np.random.Generator) -> Floats:
        spectrum = np.asarray(rfft(sound, self._size))
        spectrum *= self._microphones[rng.integers(len(self._microphones))]
        if rng.random() < 0.4:
            spectrum *= self._rooms[rng.integers(len(self._rooms))]
        return np.asarray(irfft(spectrum, self._size))[: len(sound)]

    def _room(self, rng: np.random.Generator) -> Floats:
        time = np.arange(_TAIL) / SAMPLE_RATE
        echo = rng.standard_normal(_TAIL) * np.exp(-6.9 * time / rng.uniform(0.12, 0.7))
        echo[: rng.integers(20, 200)] = 0
        echo *= 10 ** (-rng.uniform(2, 18) / 20) / np.linalg.norm(echo)
        echo[0] = 1
        return np.asarray(rfft(echo.astype(np.float32), self._size))

    def _microphone(self, rng: np.random.Generator) -> Floats:
        octaves = np.log2(self._hertz + 50)
        knots = np.linspace(octaves[0], octaves[-1], 9)
        decibels = rng.normal(0, 3.5, len(knots)) + rng.normal(0, 1.2) * (knots - 9.5)
        low_cut = 1 / np.sqrt(1 + (rng.choice([20, 60, 120, 300]) / (self._hertz + 1)) ** 4)
        return (10 ** (np.interp(octaves, knots, decibels) / 20) * low_cut).astype(np.float32)


def vtlp_filterbank(rng: np.random.Generator) -> Floats:
    """Mel filters that move each formant by its own few per cent, and leave the pitch alone."""
    bins = np.arange(len(MEL_FILTERBANK))
    bend = np.exp(
        0.05 * smooth_noise(len(bins), 9, rng) * (1 - bins / bins[-1]) + rng.normal(0, 0.025)
    )
    places = np.clip(bins * bend, 0, bins[-1] - 1)
    below, share = places.astype(int), (places % 1)[:, None]
    ripple = np.exp(0.35 * smooth_noise(MEL_BANDS, 16, rng))
    return (
        (MEL_FILTERBANK[below] * (1 - share) + MEL_FILTERBANK[below + 1] * share) * ripple
    ).astype(np.float32)


def narrowband(sound: Floats, rate: int) -> Floats:
    """As if it had been recorded at `rate`."""
    there_and_back = soxr.resample(
        soxr.resample(sound, SAMPLE_RATE, rate, "MQ"), rate, SAMPLE_RATE, "MQ"
    )
    return np.resize(there_and_back, len(sound))


# MERGED:
# Colours varied at random, so that a network carries a picture's own through.


def colour_jitter(rng: np.random.Generator) -> Floats:
    """Another skin, light and camera, as a matrix (3, 3) on RGB."""
    saturation = 0.0 if rng.random() < 0.08 else rng.uniform(0.7, 1.3)
    tint = rng.uniform(0.6, 1.2) * np.exp(rng.normal(0, 0.06 * saturation, (3, 1)))
    return (tint * (saturation * np.eye(3) + (1 - saturation) / 3)).astype(np.float32)
