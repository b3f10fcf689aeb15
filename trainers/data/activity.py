"""Labels that come from a clean recording itself: when its speaker is busy, and emphatic."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, uniform_filter1d
from scipy.signal import butter, sosfilt

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK, PROSODY, RATE, ROWS

VOICE, BREATH = range(2)
# Frames after the last such sound. People draw breath with an open mouth: shutting it in every
# pause would cost more correlation with real lips than any other choice here.
_AFTER_VOICE, _AFTER_BREATH, _LONGEST_PAUSE, _FADE = 10, 5, 30, 3
_VOICE_BAND, _BREATH_BAND = (butter(2, f, "highpass", fs=RATE, output="sos") for f in (150, 500))
_VOICED = 0.6  # of the voicing cue


def audible(sound: Floats) -> Floats:
    """(frames, 2): one where there is a VOICE; and where there is anything, if only a BREATH."""
    level, faint = _decibels(sound, _VOICE_BAND), _decibels(sound, _BREATH_BAND)
    floor, loud = np.percentile(level, [3, 95])
    voice = level > np.clip(floor + 10, loud - 32, loud - 18)
    # A click is as loud as a voice, but it is over sooner than a syllable and stands apart.
    sustained = uniform_filter1d(voice.astype(float), 5, mode="constant") > 0.7
    voice &= maximum_filter1d(sustained, 13)
    breath = faint > max(np.percentile(faint, 2) + 4, loud - 60)
    return np.column_stack([voice, breath]).astype(np.float32)


def speaking(heard: Floats) -> Floats:
    """The gate (frames,) that follows from `audible` frames."""

    def held(kind: int, frames: int) -> Floats:
        now = np.arange(len(heard))
        last = np.maximum.accumulate(np.where(heard[:, kind] > 0.5, now, -np.inf))
        return np.clip((frames + _FADE - (now - last)) / _FADE, 0, 1)

    breathing = held(BREATH, _AFTER_BREATH) * held(VOICE, _LONGEST_PAUSE)
    return np.maximum(held(VOICE, _AFTER_VOICE), breathing).astype(np.float32)


def emphasis(cues: Floats) -> Floats:
    """Zero, or up to about two round the syllables that are higher and louder than usual.

    This is the brows' label: the tracked brows of the videos could not be told from their sound.
    """
    loudness, (voicing, pitch) = cues[:, :ROWS].mean(axis=1), cues[:, ROWS:PROSODY].T
    voiced = (voicing > _VOICED) & (loudness > 0)
    if voiced.sum() < 5:
        return np.zeros(len(cues), np.float32)
    octaves = pitch[voiced] / np.minimum(voicing[voiced], 1) ** 2
    stress = np.zeros(len(cues))
    stress[voiced] = np.clip((octaves - np.median(octaves)) / 0.2, -2, 2.5)
    stress[voiced] += (loudness[voiced] - np.median(loudness[voiced])) / 0.5
    peaks = np.clip(gaussian_filter1d(stress, 1.0) - 0.8, 0, 2)
    # The brows rise with the syllable and stay up a moment: a causal network cannot lead it.
    return gaussian_filter1d(maximum_filter1d(peaks, 7, origin=3), 1.5).astype(np.float32)


def _decibels(sound: Floats, band: object) -> Floats:
    blocks = np.asarray(sosfilt(band, sound)).reshape(-1, BLOCK)
    return 10 * np.log10((blocks**2).mean(axis=1) + 1e-12)
