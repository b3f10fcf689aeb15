"""The lower lip tucks under the upper teeth for "f" and "v"."""

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..face.layout import lower, upper
from ..rig.neutral import lip_opening

LOGITS = (0.5, 1.3)  # over which the shape is taken
# Lengths are in eye distances.
_LEAST_GAP = 0.024  # It shows the teeth's edge. A wider gap is left as the predictor gave it.
_DROP = 0.004  # of the lower lip from the seam: the upper lip makes the rest of the gap
_FADING = (0.045, 0.08)  # gaps over which it cannot be a bite
_TUCK = 0.35  # the share of the lower lip that rolls in
_ARCH = np.sin(np.linspace(0, np.pi, len(upper(layout.INNER_LIPS))))


class Bite:
    def __init__(self, read_out: Floats, neutral: Floats) -> None:
        self._weights, self._bias = read_out[:-1], float(read_out[-1])
        self._neutral = neutral

    def move(self, keypoints: Floats, state: Floats, gate: float) -> None:
        """Bring the lips of `keypoints` to the teeth, as far as the predictor's `state` says."""
        logit = float(self._weights @ state[0].ravel()) + self._bias
        if logit <= LOGITS[0]:
            return
        gap = lip_opening(keypoints)
        share = gate * np.interp(logit, LOGITS, [0, 1]) * np.interp(gap, _FADING, [1, 0])
        heights = self._neutral[:, 1].copy()
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            heights[upper(lips)] -= (max(gap, _LEAST_GAP) - _DROP) * _ARCH
            heights[lower(lips)] += _DROP * _ARCH
        inner, outer = lower(layout.INNER_LIPS), lower(layout.OUTER_LIPS)
        heights[outer] += _TUCK * _ARCH * (heights[inner] - heights[outer])
        for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
            keypoints[lips, 1] += share * (heights - keypoints[:, 1])[lips]
