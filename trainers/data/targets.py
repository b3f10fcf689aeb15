"""From tracked keypoints to clean training targets.

The tracker's noise, and the head's turns leaking into the face, would show as wobbling skin. So
targets are made symmetric, kept to the skin that speech moves, and reduced to a few shapes.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, uniform_filter1d
from scipy.signal import butter, sosfilt

from ...engine.arrays import Floats, Ints
from ...engine.audio.features import BLOCK_SIZE, PROSODY_SIZE, ROWS_PER_BLOCK, SAMPLE_RATE
from ...engine.drivers.blendshapes import BLENDSHAPES, BROWS, GAP, GAP_UNIT
from ...engine.face import layout

_WIDE = 0.155  # a usual speaker's 95th percentile of the gap; each take is scaled towards it
_CLOSED = 0.018
_DRIFT = 30  # frames: slower changes are mood and pose, not speech
_SLIDE = 1.4  # how far the lips slide with the nose, by regression
_BROW_UNIT = 0.015  # eye distances


def fit_basis(takes: list[Floats]) -> Floats:
    """Offset fields (SHAPES, KEYPOINTS, 2) from takes' keypoints. Weights deviate by about one."""
    gaps, offsets = zip(*map(_mouth_motion, takes), strict=True)
    gap, offset = np.concatenate([gap - gap.mean() for gap in gaps]), np.concatenate(offsets)
    opening = gap @ offset / (gap @ gap + 1e-9)
    rest = offset - np.outer(gap, opening)
    variances, axes = np.linalg.eigh(rest.T @ rest / len(rest))
    shapes = (axes * np.sqrt(np.maximum(variances, 1e-10))).T[::-1][: BLENDSHAPES - 2]
    brows = np.zeros((layout.KEYPOINTS, 2))
    brows[np.concatenate(layout.BROWS), 1] = -_BROW_UNIT
    basis = np.vstack([opening * GAP_UNIT, shapes, brows.ravel()])
    return basis.reshape(BLENDSHAPES, layout.KEYPOINTS, 2).astype(np.float32)


def shape_labels(keypoints: Floats, basis: Floats) -> Floats:
    """(frames, SHAPES + 1): shape weights with the brows at rest, then whether the lips meet."""
    gap, offsets = _mouth_motion(keypoints)
    fields = basis.reshape(BLENDSHAPES, -1)
    rest = offsets - np.outer((gap - gap.mean()) / GAP_UNIT, fields[GAP])
    shapes = _remove_drift(rest @ np.linalg.pinv(fields[GAP + 1 : BROWS]))
    columns = [gap / GAP_UNIT, np.clip(shapes, -4, 4), np.zeros_like(gap), gap < _CLOSED]
    return np.column_stack(columns).astype(np.float32)


def resting_face(keypoints: Floats) -> Floats:
    """A take's face (KEYPOINTS, 2) with its lips together."""
    gap = _gap(keypoints)
    return keypoints[gap <= np.percentile(gap, 8)].mean(axis=0)


def smooth_pose(pose: Floats) -> Floats:
    """Poses (frames, 6) without the tracker's jitter."""
    return gaussian_filter1d(pose, 1.6, axis=0, mode="nearest")


def _gap(keypoints: Floats) -> Floats:
    return keypoints[:, layout.LOWER_LIP_MIDDLE, 1] - keypoints[:, layout.UPPER_LIP_MIDDLE, 1]


def _mouth_motion(keypoints: Floats) -> tuple[Floats, Floats]:
    """The gap (frames,) and the offsets (frames, 2 * KEYPOINTS) from the take's mean face."""
    gap = _gap(keypoints).astype(np.float64)
    low, high = np.percentile(gap, [3, 95])
    # Some people's lips never meet for the tracker; in a short take they may just not have met.
    low = np.clip(low, 0, 0.03 if len(gap) > 250 else 0.008)
    gain = np.clip(_WIDE / max(high - low, 1e-3), 0.6, 1.6)
    offsets = keypoints - keypoints.mean(axis=0)
    # An error in the tracked pitch slides the whole lower face; the nose shows by how much.
    slide = offsets[:, _NOSTRILS].mean(axis=1, keepdims=True) * _SLIDE
    offsets = (offsets - slide) * _SPEECH_WEIGHTS[:, None] * gain
    symmetric = (offsets + offsets[:, _MIRROR] * [-1, 1]) / 2
    return (gap - low) * gain, symmetric.reshape(len(gap), -1)


def _remove_drift(values: Floats) -> Floats:
    return values - gaussian_filter1d(values, _DRIFT, axis=0)


def _mirror_indices() -> Ints:
    """Each keypoint's twin across the face, for those that the mouth moves."""
    twin = np.arange(layout.KEYPOINTS)
    rows = [side(lips) for side in (layout.upper, layout.lower) for lips in _LIPS]
    for row in (*rows, layout.CONTOUR, layout.CHEEKS):
        twin[row] = row[::-1]
    return twin


def _speech_weights() -> Floats:
    share = np.zeros(layout.KEYPOINTS)
    share[np.concatenate([*_LIPS, layout.CHEEKS])] = 1
    from_chin = np.abs(np.linspace(-1, 1, len(layout.CONTOUR)))
    share[layout.CONTOUR] = np.clip((0.8 - from_chin) / 0.45, 0, 1)
    return share


_LIPS = (layout.OUTER_LIPS, layout.INNER_LIPS)
_NOSTRILS = layout.NOSE[-3:]
_MIRROR, _SPEECH_WEIGHTS = _mirror_indices(), _speech_weights()


# MERGED:
# Labels that come from a clean recording itself: when its speaker is busy, and emphatic.


VOICE, BREATH = range(2)
# Frames after the last such sound. People draw breath with an open mouth: shutting it in every
# pause would cost more correlation with real lips than any other choice here.
_AFTER_VOICE, _AFTER_BREATH, _LONGEST_PAUSE, _FADE = 10, 5, 30, 3
_VOICE_BAND, _BREATH_BAND = (
    butter(2, f, "highpass", fs=SAMPLE_RATE, output="sos") for f in (150, 500)
)
_VOICED = 0.6  # of the voicing cue


def voice_activity(sound: Floats) -> Floats:
    """(frames, 2): one where there is a VOICE; and where there is anything, if only a BREATH."""
    level, faint = _band_level_db(sound, _VOICE_BAND), _band_level_db(sound, _BREATH_BAND)
    floor, loud = np.percentile(level, [3, 95])
    voice = level > np.clip(floor + 10, loud - 32, loud - 18)
    # A click is as loud as a voice, but it is over sooner than a syllable and stands apart.
    sustained = uniform_filter1d(voice.astype(float), 5, mode="constant") > 0.7
    voice &= maximum_filter1d(sustained, 13)
    breath = faint > max(np.percentile(faint, 2) + 4, loud - 60)
    return np.column_stack([voice, breath]).astype(np.float32)


def speech_gate(heard: Floats) -> Floats:
    """The gate (frames,) that follows from `voice_activity` frames."""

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
    loudness, (voicing, pitch) = (
        cues[:, :ROWS_PER_BLOCK].mean(axis=1),
        cues[:, ROWS_PER_BLOCK:PROSODY_SIZE].T,
    )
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


def _band_level_db(sound: Floats, band: object) -> Floats:
    blocks = np.asarray(sosfilt(band, sound)).reshape(-1, BLOCK_SIZE)
    return 10 * np.log10((blocks**2).mean(axis=1) + 1e-12)
