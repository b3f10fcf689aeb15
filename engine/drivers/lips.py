"""From the keypoint predictor's outputs to one avatar's lips, jaw and brows.

`BlendshapeFilter` gates and smooths the predicted weights, `LipBlendshapes` turns them into
keypoints, and `LabiodentalViseme` adds "f" and "v".
"""

import math
from collections import deque

import numpy as np

from ..arrays import Floats
from ..audio.features import decibels_under_peak
from ..face import layout
from ..face.layout import LOWER_LIP, UPPER_LIP, lip_gap, lower, upper
from ..motion import lip_rounding
from .blendshapes import BLENDSHAPES, BROWS, CLOSURE, GAP, GAP_UNIT, GATE, mouth_gains, mouth_scale

_GATE_RAMP = (0.02, 0.1)  # the probabilities of speech over which the gate opens
# Regression to the mean leaves lips ajar. The gap loses this much when a closure is certain,
# and is then scaled back to a real speaker's range.
_CLOSURE_DEPTH, _GAP_GAIN = 0.6, 1.18
_GAP_BOOST = 0.22  # GAP_UNITs added to lips that are barely apart, which would look shut
_GATE_RELEASE = 0.5  # the most that the gate shuts by in a frame
# In a long pause the predictor expects a breath and may part the lips for it. So the gate shuts
# when the level has been this far under the voice's peak, and this flat, for this many frames.
_PAUSE_DB, _PAUSE_RANGE_DB, _PAUSE_FRAMES = 25, 3, 10
_BROW_SMOOTHING = 0.4  # the coefficient of a one-pole low-pass filter
_SHAPE_SMOOTHING = 0.6  # likewise, for the mouth's shape, which changes more slowly than its gap
# The tracker sees "oo" as shut, and so does the predictor. Pursed lips keep this gap, in
# GAP_UNITs, while the level is near its peak, as an "m" seldom is. The rule fades out over
# this range of decibels under the peak.
_PURSED_GAP, _VOWEL_DB = 0.45, (8, 12)
_WIDTH_GAIN = 1.9  # The teacher model changes the mouth's width half as much as people do.


class BlendshapeFilter:
    """Applies the voice activity gate, bilabial closures and smoothing to predicted weights."""

    def __init__(self) -> None:
        self.gate = 0.0  # from 0 to 1: voice activity
        self.vowel = 0.0  # from 0 to 1: whether the frame's audio is as loud as a vowel
        self._db_under_peak = deque([0.0], _PAUSE_FRAMES)
        self.emphasis = 0.0  # the brows' weight, which also nods the head
        self._smoothed = np.zeros(BLENDSHAPES, np.float32)

    def step(self, outputs: Floats, features: Floats, *, silent: bool) -> Floats:
        """The blendshapes' weights (BLENDSHAPES,). `silent` means digital silence."""
        gap, brows, closure, speech = outputs[[GAP, BROWS, CLOSURE, GATE]].tolist()
        self._db_under_peak.append(decibels_under_peak(features))
        loudest, quietest = min(self._db_under_peak), max(self._db_under_peak)
        paused = loudest > _PAUSE_DB and quietest - loudest < _PAUSE_RANGE_DB
        target_gate = 0.0 if silent or paused else _ramp(_sigmoid(speech), *_GATE_RAMP)
        self.gate = max(target_gate, self.gate - _GATE_RELEASE)
        # The newest level is the look-ahead's, so the frame's own is the one before.
        self.vowel = self.gate * (1 - _ramp(self._db_under_peak[-2], *_VOWEL_DB))
        if target_gate:  # Otherwise the last shape fades, whatever the predictor says.
            self._smoothed += _SHAPE_SMOOTHING * (outputs[:BLENDSHAPES] - self._smoothed)
            gap = _GAP_GAIN * max(gap - _CLOSURE_DEPTH * _sigmoid(closure), 0)
            self._smoothed[GAP] = gap + _GAP_BOOST * _ramp(gap, 0.2, 0.5)
        weights = self._smoothed * np.float32(self.gate)
        self.emphasis += _BROW_SMOOTHING * (brows * self.gate - self.emphasis)
        self.emphasis *= abs(self.emphasis) > 1e-3
        weights[BROWS] = self.emphasis
        return weights


class LipBlendshapes:
    """The blendshape `basis` (BLENDSHAPES, KEYPOINTS, 2), scaled to one `neutral` face."""

    def __init__(self, basis: Floats, neutral: Floats) -> None:
        self._neutral = neutral.astype(np.float32)
        scale = mouth_gains(mouth_scale(neutral))
        scaled = basis * scale
        scaled[GAP + 1 :, :, 0] *= _WIDTH_GAIN
        self._basis = scaled.reshape(BLENDSHAPES, -1).astype(np.float32)
        gap_profile = basis[GAP, LOWER_LIP, 1] - basis[GAP, UPPER_LIP, 1]
        self._max_gaps = (1.4 * np.maximum(gap_profile, 0) * scale[1]).astype(np.float32)
        self._max_gaps[[0, -1]] = 0

    def keypoints(self, weights: Floats, vowel: float = 0.0) -> Floats:
        """Keypoints (KEYPOINTS, 2) for these weights. `vowel` is `BlendshapeFilter.vowel`."""
        points = self._blend(weights)
        if weights[GAP] < _PURSED_GAP * vowel:
            pursed_gap = _PURSED_GAP * vowel * _ramp(lip_rounding(points, self._neutral), 0.4, 0.7)
            if pursed_gap > weights[GAP]:
                parted = weights.copy()
                parted[GAP] = pursed_gap
                return self._blend(parted)
        return points

    def _blend(self, weights: Floats) -> Floats:
        """The linear blend, corrected so that lips never cross and shut along their length."""
        points = self._neutral + (weights @ self._basis).reshape(-1, 2)
        top, bottom = points[UPPER_LIP], points[LOWER_LIP]
        gaps = bottom - top
        gaps[:, 0] *= min(weights[GAP] * GAP_UNIT / 0.03, 1)
        gaps[:, 1] = np.minimum(np.maximum(gaps[:, 1], 0), self._max_gaps * weights[GAP])
        points[UPPER_LIP] = top = (top + bottom - gaps) / 2
        points[LOWER_LIP] = top + gaps
        return points


def _sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


# The labiodental viseme. Lengths are in eye distances.
LABIODENTAL_LOGITS = (0.5, 1.3)  # the classifier's logits over which the viseme fades in
_LABIODENTAL_GAP = 0.024  # shows the teeth's edge; a wider gap is left as predicted
_LOWER_LIP_DROP = 0.004  # from the seam: the upper lip makes the rest of the gap
_FADE_OUT_GAPS = (0.045, 0.08)  # lip gaps over which the viseme fades out
_LOWER_LIP_TUCK = 0.35  # the share of the lower lip that rolls in
_ARCH = np.sin(np.linspace(0, np.pi, len(UPPER_LIP)))


class LabiodentalViseme:
    """Tucks the lower lip under the upper teeth for "f" and "v".

    `classifier` is a linear probe of the predictor's LSTM state: its weights, then a bias.
    """

    def __init__(self, classifier: Floats, neutral: Floats) -> None:
        self._weights, self._bias = classifier[:-1], float(classifier[-1])
        self._neutral = neutral

    def apply(self, keypoints: Floats, state: Floats, gate: float) -> None:
        """Blend the viseme into `keypoints`, in place, weighted by the probe of `state`."""
        logit = float(self._weights @ state[0].ravel()) + self._bias
        if logit <= LABIODENTAL_LOGITS[0]:
            return
        gap = lip_gap(keypoints)
        confidence = np.interp(logit, LABIODENTAL_LOGITS, [0, 1])
        strength = gate * confidence * np.interp(gap, _FADE_OUT_GAPS, [1, 0])
        heights = self._neutral[:, 1].copy()
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            heights[upper(lips)] -= (max(gap, _LABIODENTAL_GAP) - _LOWER_LIP_DROP) * _ARCH
            heights[lower(lips)] += _LOWER_LIP_DROP * _ARCH
        inner, outer = LOWER_LIP, lower(layout.OUTER_LIPS)
        heights[outer] += _LOWER_LIP_TUCK * _ARCH * (heights[inner] - heights[outer])
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            keypoints[lips, 1] += strength * (heights - keypoints[:, 1])[lips]
