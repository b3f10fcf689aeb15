"""Procedural non-speech audio: fans, wind, rain, keyboards and simple tunes."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.signal import fftconvolve

from ...engine.arrays import Floats
from ...engine.audio.features import SAMPLE_RATE


def random_noise(kind: str, samples: int, rng: np.random.Generator) -> Floats:
    """A noise of one of `KINDS`, sometimes mixed with quieter others, peaking at 0.5."""
    audio = np.zeros(samples)
    for index, name in enumerate([kind, *rng.choice(list(KINDS), rng.choice([0, 0, 1, 2]))]):
        layer = KINDS[name](samples, rng)
        audio += layer / (layer.std() + 1e-9) * (rng.uniform(0.05, 0.7) if index else 1)
    return (0.5 * audio / (np.abs(audio).max() + 1e-9)).astype(np.float32)


def smooth_noise(count: int, knots: int, rng: np.random.Generator) -> Floats:
    """Value noise: `count` points interpolated linearly between `knots` unit Gaussian draws."""
    line = np.linspace(0, knots - 1, count)
    return np.interp(line, np.arange(knots), rng.standard_normal(knots))


def _coloured_noise(samples: int, rng: np.random.Generator, envelope_std: float = 0.8) -> Floats:
    """Unit-variance Gaussian noise with a random spectral tilt and envelope."""
    size = next_fast_len(samples, real=True) or samples
    octaves = np.log2(np.fft.rfftfreq(size, 1 / SAMPLE_RATE) + 30)
    knots = np.linspace(octaves[0], octaves[-1], rng.integers(4, 24))
    gains = envelope_std * rng.standard_normal(len(knots)) + rng.uniform(-0.9, 0.3) * (knots - 9)
    spectrum = np.asarray(rfft(rng.standard_normal(size)))
    audio = np.asarray(irfft(spectrum * np.exp(np.interp(octaves, knots, gains)), size))
    return audio[:samples] / audio.std()


def _partials(hertz: Floats, ratios: Floats, gains: Floats) -> Floats:
    """Additive synthesis on a fundamental given per sample, without partials above Nyquist."""
    phase = (2 * np.pi / SAMPLE_RATE * np.cumsum(hertz)).astype(np.float32)
    in_band = ratios * hertz.max() < SAMPLE_RATE / 2
    return gains[in_band] @ np.sin(np.outer(ratios[in_band].astype(np.float32), phase))


def _fan(samples: int, rng: np.random.Generator) -> Floats:
    hertz = np.exp(
        rng.uniform(3.4, 6.2) + rng.choice([0, 0.003, 0.03]) * smooth_noise(samples, 6, rng)
    )
    orders = np.arange(1.0, rng.integers(3, 30))
    hum = _partials(hertz, orders, rng.lognormal(0, 1, len(orders)) / orders ** rng.uniform(0, 1.5))
    blades = np.sin(2 * np.pi * rng.uniform(1, 25) * np.arange(samples) / SAMPLE_RATE)
    audio = _coloured_noise(samples, rng) + hum / hum.std() * rng.choice([0, 0.2, 0.6, 2, 6])
    return audio * (1 + rng.choice([0, 0.1, 0.5]) * blades)


def _gusts(samples: int, rng: np.random.Generator) -> Floats:
    audio = np.zeros(samples)
    for _ in range(3):
        knots = 2 + int(samples / SAMPLE_RATE * rng.choice([0.3, 1, 3, 8]))
        audio += _coloured_noise(samples, rng, 1.3) * np.exp(
            rng.uniform(0.3, 1.3) * smooth_noise(samples, knots, rng)
        )
    if rng.random() < 0.5:  # a howl: a narrow band of noise that glides
        hertz = np.exp(
            rng.uniform(5.3, 7.3) + 0.25 * smooth_noise(samples, 2 + samples // SAMPLE_RATE, rng)
        )
        howl = _partials(hertz, np.array([1, rng.uniform(1.3, 3)]), rng.random(2))
        audio += (
            howl
            * smooth_noise(samples, 2 + samples // rng.integers(80, 900), rng)
            * 2
            * audio.std()
        )
    return audio


def _impact(rng: np.random.Generator, longest: float) -> Floats:
    """Modal synthesis of one impact, with decay times of up to `longest` seconds."""
    time = np.arange(int(6 * longest * SAMPLE_RATE)) / SAMPLE_RATE
    decays = np.exp(-time / rng.uniform(0.05 * longest, longest, (6, 1)))
    modes = np.sin(np.exp(rng.uniform(4.6, 8.8, (5, 1))) * 2 * np.pi * time)
    return rng.lognormal(0, 1, 6) @ (decays * np.vstack([modes, _coloured_noise(len(time), rng)]))


def _impact_train(samples: int, rate: Floats, longest: float, rng: np.random.Generator) -> Floats:
    """Impacts at random times, at a mean `rate` per second that is given for each sample."""
    audio = np.zeros(samples)
    for _ in range(3):
        hits = (rng.random(samples) < rate / (3 * SAMPLE_RATE)) * rng.lognormal(0, 0.6, samples)
        audio += fftconvolve(hits, _impact(rng, longest))[:samples]
    return audio


def _rain(samples: int, rng: np.random.Generator) -> Floats:
    drops = _impact_train(samples, np.full(samples, np.exp(rng.uniform(1.5, 6.5))), 0.008, rng)
    return drops + _coloured_noise(samples, rng) * drops.std() * rng.uniform(0, 1.5)


def _keyboard(samples: int, rng: np.random.Generator) -> Floats:
    bursts = smooth_noise(samples, 2 + samples // SAMPLE_RATE, rng) > -0.7
    return _impact_train(
        samples, bursts * rng.uniform(2, 22), rng.choice([0.006, 0.015, 0.05]), rng
    )


def _tune(samples: int, rng: np.random.Generator) -> Floats:
    """Organs, plucked strings, bells and beeps."""
    audio = np.zeros(samples)
    for _ in range(rng.integers(1, 4)):
        orders = np.arange(1.0, rng.choice([2, 4, 9, 25]))
        gains = rng.lognormal(0, rng.choice([0, 0.7]), len(orders)) / orders ** rng.uniform(0.5, 2)
        ratios = orders ** rng.choice([1, 1, 1, 1.01, 1.4])
        root, pace = np.exp(rng.uniform(4.4, 6.6)), rng.uniform(0.1, 0.7)
        attack, decay = rng.choice([0.003, 0.02, 0.12]), rng.choice([0.1, 0.4, 9, 9])
        vibrato, start = rng.choice([0, 0, 0.006, 0.02]), 0
        while start < samples:
            length = int(pace * SAMPLE_RATE * rng.choice([1, 1, 2, 4]))
            time = np.arange(min(length, samples - start)) / SAMPLE_RATE
            hertz = root * 2 ** (rng.integers(13) / 12) * (1 + vibrato * np.sin(35 * time))
            envelope = np.minimum(time / attack, np.minimum((time[-1] - time) / 0.02, 1))
            note = _partials(hertz, ratios, gains) * envelope * np.exp(-time / decay)
            audio[start : start + len(time)] += note * (rng.random() < 0.85)
            start += length
    return audio


KINDS = {"fan": _fan, "gusts": _gusts, "rain": _rain, "keys": _keyboard, "tune": _tune}
