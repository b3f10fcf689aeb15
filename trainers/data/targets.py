"""Training targets: mouth shapes from tracked keypoints; speech gate and emphasis from audio.

Tracker noise, and head turns that leak into the keypoints, would show as wobbling skin. The mouth
targets are therefore made symmetric, limited to the skin that speech moves, and reduced by PCA to a
few blendshapes.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, uniform_filter1d
from scipy.signal import butter, sosfilt

from ...engine.arrays import Floats, Ints
from ...engine.audio.features import BLOCK_SIZE, PROSODY_SIZE, ROWS_PER_BLOCK, SAMPLE_RATE
from ...engine.drivers.blendshapes import BLENDSHAPES, BROWS, GAP, GAP_UNIT
from ...engine.face import layout

_WIDE_GAP = 0.155  # a typical 95th percentile of the gap; each clip is scaled towards this
_CLOSED_GAP = 0.018  # the gap, in eye distances, under which the lips count as closed
_DRIFT_SIGMA = 30  # frames: slower changes are expression and pose, not speech
_NOSE_TO_LIP_GAIN = 1.4  # the lips' displacement per unit of the nose's, by regression
_BROW_UNIT = 0.015  # eye distances

_LIPS = (layout.OUTER_LIPS, layout.INNER_LIPS)
_NOSTRILS = layout.NOSE[-3:]

VOICE, BREATH = range(2)  # the columns of `voice_activity`
# The gate's hangover times, in frames. People inhale with an open mouth, so closing it in every
# pause would cost more correlation with real lips than any other choice here.
_VOICE_HANGOVER, _BREATH_HANGOVER, _LONGEST_PAUSE, _FADE = 10, 5, 30, 3
_VOICE_BAND, _BREATH_BAND = (
    butter(2, f, "highpass", fs=SAMPLE_RATE, output="sos") for f in (150, 500)
)
_VOICING_THRESHOLD = 0.6


def fit_basis(clips: list[Floats]) -> Floats:
    """The basis (BLENDSHAPES, KEYPOINTS, 2) from clips' keypoints, for weights of variance near 1.

    The first blendshape is the opening, regressed on the lip gap. The residual's principal
    components follow, and the last is a fixed brow raise.
    """
    gaps, offsets = zip(*map(_mouth_motion, clips), strict=True)
    gap, offset = np.concatenate([gap - gap.mean() for gap in gaps]), np.concatenate(offsets)
    opening = gap @ offset / (gap @ gap + 1e-9)
    residual = offset - np.outer(gap, opening)
    variances, axes = np.linalg.eigh(residual.T @ residual / len(residual))
    shapes = (axes * np.sqrt(np.maximum(variances, 1e-10))).T[::-1][: BLENDSHAPES - 2]
    brows = np.zeros((layout.KEYPOINTS, 2))
    brows[np.concatenate(layout.BROWS), 1] = -_BROW_UNIT
    basis = np.vstack([opening * GAP_UNIT, shapes, brows.ravel()])
    return basis.reshape(BLENDSHAPES, layout.KEYPOINTS, 2).astype(np.float32)


def shape_labels(keypoints: Floats, basis: Floats) -> Floats:
    """(frames, BLENDSHAPES + 1): the weights with the brows at rest, then 1 for closed lips."""
    gap, offsets = _mouth_motion(keypoints)
    flat_basis = basis.reshape(BLENDSHAPES, -1)
    residual = offsets - np.outer((gap - gap.mean()) / GAP_UNIT, flat_basis[GAP])
    shapes = _remove_drift(residual @ np.linalg.pinv(flat_basis[GAP + 1 : BROWS]))
    columns = [gap / GAP_UNIT, np.clip(shapes, -4, 4), np.zeros_like(gap), gap < _CLOSED_GAP]
    return np.column_stack(columns).astype(np.float32)


def resting_face(keypoints: Floats) -> Floats:
    """A clip's mean keypoints (KEYPOINTS, 2) over the frames with closed lips."""
    gap = layout.lip_gaps(keypoints)
    return keypoints[gap <= np.percentile(gap, 8)].mean(axis=0)


def smooth_pose(pose: Floats) -> Floats:
    """Poses (frames, 6) without the tracker's jitter."""
    return gaussian_filter1d(pose, 1.6, axis=0, mode="nearest")


def _mouth_motion(keypoints: Floats) -> tuple[Floats, Floats]:
    """The normalised gap (frames,), and offsets (frames, 2 * KEYPOINTS) from the mean face."""
    gap = layout.lip_gaps(keypoints).astype(np.float64)
    low, high = np.percentile(gap, [3, 95])
    # The tracker never sees some people's lips meet. In a short clip they may really not have met.
    low = np.clip(low, 0, 0.03 if len(gap) > 250 else 0.008)
    gain = np.clip(_WIDE_GAP / max(high - low, 1e-3), 0.6, 1.6)
    offsets = keypoints - keypoints.mean(axis=0)
    # An error in the tracked pitch slides the whole lower face; the nose shows by how much.
    slide = offsets[:, _NOSTRILS].mean(axis=1, keepdims=True) * _NOSE_TO_LIP_GAIN
    offsets = (offsets - slide) * _SPEECH_WEIGHTS[:, None] * gain
    symmetric = (offsets + offsets[:, _MIRROR] * [-1, 1]) / 2
    return (gap - low) * gain, symmetric.reshape(len(gap), -1)


def _remove_drift(values: Floats) -> Floats:
    return values - gaussian_filter1d(values, _DRIFT_SIGMA, axis=0)


def _mirror_indices() -> Ints:
    """Each keypoint's left-right counterpart, for those that the mouth moves."""
    opposite = np.arange(layout.KEYPOINTS)
    rows = [side(lips) for side in (layout.upper, layout.lower) for lips in _LIPS]
    for row in (*rows, layout.CONTOUR, layout.CHEEKS):
        opposite[row] = row[::-1]
    return opposite


def _speech_weights() -> Floats:
    """(KEYPOINTS,): 1 on the lips and cheeks, fading along the jaw, and 0 elsewhere."""
    weights = np.zeros(layout.KEYPOINTS)
    weights[np.concatenate([*_LIPS, layout.CHEEKS])] = 1
    from_chin = np.abs(np.linspace(-1, 1, len(layout.CONTOUR)))
    weights[layout.CONTOUR] = np.clip((0.8 - from_chin) / 0.45, 0, 1)
    return weights


_MIRROR, _SPEECH_WEIGHTS = _mirror_indices(), _speech_weights()


def voice_activity(audio: Floats) -> Floats:
    """Energy-based VAD of clean audio, (frames, 2): 1 for a VOICE; 1 for at least a BREATH."""
    level, breath_level = _band_level_db(audio, _VOICE_BAND), _band_level_db(audio, _BREATH_BAND)
    floor, loud = np.percentile(level, [3, 95])
    voice = level > np.clip(floor + 10, loud - 32, loud - 18)
    # Reject clicks, which are as loud as a voice but isolated and shorter than a syllable.
    sustained = uniform_filter1d(voice.astype(float), 5, mode="constant") > 0.7
    voice &= maximum_filter1d(sustained, 13)
    breath = breath_level > max(np.percentile(breath_level, 2) + 4, loud - 60)
    return np.column_stack([voice, breath]).astype(np.float32)


def speech_gate(activity: Floats) -> Floats:
    """The gate's label (frames,) in [0, 1]: `voice_activity` with a hangover and a fade-out."""

    def hangover(kind: int, frames: int) -> Floats:
        now = np.arange(len(activity))
        last = np.maximum.accumulate(np.where(activity[:, kind] > 0.5, now, -np.inf))
        return np.clip((frames + _FADE - (now - last)) / _FADE, 0, 1)

    breathing = hangover(BREATH, _BREATH_HANGOVER) * hangover(VOICE, _LONGEST_PAUSE)
    return np.maximum(hangover(VOICE, _VOICE_HANGOVER), breathing).astype(np.float32)


def emphasis(features: Floats) -> Floats:
    """Prosodic stress (frames,): 0, or up to about 2 around unusually high and loud syllables.

    This is the brows' label, because tracked brows could not be predicted from the videos' audio.
    """
    loudness = features[:, :ROWS_PER_BLOCK].mean(axis=1)
    voicing, pitch = features[:, ROWS_PER_BLOCK:PROSODY_SIZE].T
    voiced = (voicing > _VOICING_THRESHOLD) & (loudness > 0)
    if voiced.sum() < 5:
        return np.zeros(len(features), np.float32)
    octaves = pitch[voiced] / np.minimum(voicing[voiced], 1) ** 2
    stress = np.zeros(len(features))
    stress[voiced] = np.clip((octaves - np.median(octaves)) / 0.2, -2, 2.5)
    stress[voiced] += (loudness[voiced] - np.median(loudness[voiced])) / 0.5
    peaks = np.clip(gaussian_filter1d(stress, 1.0) - 0.8, 0, 2)
    # The brows rise with the syllable and stay up briefly: a causal network cannot anticipate it.
    return gaussian_filter1d(maximum_filter1d(peaks, 7, origin=3), 1.5).astype(np.float32)


def _band_level_db(audio: Floats, band: object) -> Floats:
    blocks = np.asarray(sosfilt(band, audio)).reshape(-1, BLOCK_SIZE)
    return 10 * np.log10((blocks**2).mean(axis=1) + 1e-12)
