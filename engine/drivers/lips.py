"""From the keypoint predictor's outputs to one avatar's lips, jaw and brows."""

import math
from collections import deque

import numpy as np

from ..arrays import Floats
from ..audio.features import decibels_under_peak
from ..face import layout
from ..face.layout import lip_gap, lower, upper
from ..motion import lip_rounding
from .blendshapes import BLENDSHAPES, BROWS, CLOSURE, GAP, GAP_UNIT, GATE, mouth_scale

_GATE_RAMP = (0.02, 0.1)  # the probabilities of speech over which the gate opens
# A regression leaves lips ajar. The gap loses this much when a closure is certain, and is then
# scaled back to a real speaker's range.
_CLOSING, _GAIN = 0.6, 1.18
_PARTING = 0.22  # Lips that are barely apart look shut, so they are parted by this much more.
_RELEASE = 0.5  # the most that the gate shuts by in a frame
# In a long pause the predictor expects a breath and may part the lips for it. So the gate shuts
# when the sound has been this many decibels under the voice, and this flat, for this many frames.
_HUSH_UNDER, _HUSH_FLAT, _HUSH_FRAMES = 25, 3, 10
_BROW_EASE = 0.4
_SHAPE_EASE = 0.6  # a frame. The gap is not eased, but a mouth changes its width more slowly.
# The tracker sees "oo" as shut, and so does the predictor. Pursed lips keep a hole of this gap
# while the sound is within so many decibels of its peak, as an "m" seldom is.
_HOLE, _VOWEL_UNDER = 0.45, (8, 12)
_ROUNDING = 1.9  # the teacher, unsure of the mouth's width, moves it half as far as people do
_UPPER, _LOWER = layout.upper(layout.INNER_LIPS), layout.lower(layout.INNER_LIPS)


class BlendshapeFilter:
    """Applies the gate and the closures to a stream of the predictor's outputs."""

    def __init__(self) -> None:
        self.gate = 0.0
        self.vowel = 0.0  # from 0 to 1: whether the frame's own sound is as loud as one
        self._levels = deque([0.0], _HUSH_FRAMES)
        self.emphasis = 0.0
        self._spoken = np.zeros(BLENDSHAPES, np.float32)

    def step(self, outputs: Floats, cues: Floats, *, silent: bool) -> Floats:
        """The shapes' weights (SHAPES,). `silent` says that there is no signal at all."""
        gap, brows, closure, speech = outputs[[GAP, BROWS, CLOSURE, GATE]].tolist()
        self._levels.append(decibels_under_peak(cues))
        loudest, quietest = min(self._levels), max(self._levels)
        hushed = loudest > _HUSH_UNDER and quietest - loudest < _HUSH_FLAT
        opening = 0.0 if silent or hushed else _ramp(_probability(speech), *_GATE_RAMP)
        self.gate = max(opening, self.gate - _RELEASE)
        self.vowel = self.gate * (1 - _ramp(self._levels[-2], *_VOWEL_UNDER))
        if opening:  # else the last shape fades, whatever the predictor makes of the sound
            self._spoken += _SHAPE_EASE * (outputs[:BLENDSHAPES] - self._spoken)
            gap = _GAIN * max(gap - _CLOSING * _probability(closure), 0)
            self._spoken[GAP] = gap + _PARTING * _ramp(gap, 0.2, 0.5)
        shapes = self._spoken * np.float32(self.gate)
        self.emphasis += _BROW_EASE * (brows * self.gate - self.emphasis)
        self.emphasis *= abs(self.emphasis) > 1e-3
        shapes[BROWS] = self.emphasis
        return shapes


class LipBlendshapes:
    """Fits the shapes to one face."""

    def __init__(self, basis: Floats, neutral: Floats) -> None:
        self._neutral = neutral.astype(np.float32)
        # A small mouth's corners travel less far, but it opens nearly as wide.
        scale = np.clip(mouth_scale(neutral), 0.3, 1.3) ** np.array([1, 0.3])
        fields = basis * scale
        fields[GAP + 1 :, :, 0] *= _ROUNDING
        self._fields = fields.reshape(BLENDSHAPES, -1).astype(np.float32)
        opening = basis[GAP, _LOWER, 1] - basis[GAP, _UPPER, 1]
        self._widest = (1.4 * np.maximum(opening, 0) * scale[1]).astype(np.float32)
        self._widest[[0, -1]] = 0

    def keypoints(self, shapes: Floats, vowel: float = 0.0) -> Floats:
        """(KEYPOINTS, 2). `vowel` is `BlendshapeFilter.vowel`."""
        points = self._placed(shapes)
        if shapes[GAP] < _HOLE * vowel:
            hole = _HOLE * vowel * _ramp(lip_rounding(points, self._neutral), 0.4, 0.7)
            if hole > shapes[GAP]:
                parted = shapes.copy()
                parted[GAP] = hole
                return self._placed(parted)
        return points

    def _placed(self, shapes: Floats) -> Floats:
        """With no gap in the middle, the inner lips meet all the way along."""
        points = self._neutral + (shapes @ self._fields).reshape(-1, 2)
        upper, lower = points[_UPPER], points[_LOWER]
        apart = lower - upper
        apart[:, 0] *= min(shapes[GAP] * GAP_UNIT / 0.03, 1)
        apart[:, 1] = np.minimum(np.maximum(apart[:, 1], 0), self._widest * shapes[GAP])
        points[_UPPER] = upper = (upper + lower - apart) / 2
        points[_LOWER] = upper + apart
        return points


def _probability(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


LABIODENTAL_LOGITS = (0.5, 1.3)  # over which the shape is taken
# Lengths are in eye distances.
_LEAST_GAP = 0.024  # It shows the teeth's edge. A wider gap is left as the predictor gave it.
_DROP = 0.004  # of the lower lip from the seam: the upper lip makes the rest of the gap
_FADING = (0.045, 0.08)  # gaps over which it cannot be a bite
_TUCK = 0.35  # the share of the lower lip that rolls in
_ARCH = np.sin(np.linspace(0, np.pi, len(upper(layout.INNER_LIPS))))


class LabiodentalViseme:
    def __init__(self, read_out: Floats, neutral: Floats) -> None:
        self._weights, self._bias = read_out[:-1], float(read_out[-1])
        self._neutral = neutral

    def move(self, keypoints: Floats, state: Floats, gate: float) -> None:
        """Bring the lips of `keypoints` to the teeth, as far as the predictor's `state` says."""
        logit = float(self._weights @ state[0].ravel()) + self._bias
        if logit <= LABIODENTAL_LOGITS[0]:
            return
        gap = lip_gap(keypoints)
        share = (
            gate * np.interp(logit, LABIODENTAL_LOGITS, [0, 1]) * np.interp(gap, _FADING, [1, 0])
        )
        heights = self._neutral[:, 1].copy()
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            heights[upper(lips)] -= (max(gap, _LEAST_GAP) - _DROP) * _ARCH
            heights[lower(lips)] += _DROP * _ARCH
        inner, outer = lower(layout.INNER_LIPS), lower(layout.OUTER_LIPS)
        heights[outer] += _TUCK * _ARCH * (heights[inner] - heights[outer])
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            keypoints[lips, 1] += share * (heights - keypoints[:, 1])[lips]
