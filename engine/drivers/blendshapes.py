"""The few numbers in which the networks see a face and say what it does."""

import numpy as np

from ..arrays import Floats
from ..face import layout

# Each number weighs one field of keypoint offsets. The first is the lip gap itself and the last
# lifts the brows. Those between change the mouth's shape at a given gap, the greatest first.
BLENDSHAPES = 8
GAP, BROWS = 0, BLENDSHAPES - 1
GAP_UNIT = 0.05  # eye distances, about the gap's deviation in speech

# After the shapes, the predictor gives two logits.
CLOSURE, GATE = BLENDSHAPES, BLENDSHAPES + 1  # the lips are together; someone is speaking
OUTPUTS = BLENDSHAPES + 2

# The networks measure each part of a pose in about its deviation in speech.
POSE_UNITS = np.array([0.04, 0.05, 0.04, 0.01, 0.05, 0.03], np.float32)

PROPORTIONS = 4
_USUAL = np.array([0.565, 0.08, 0.118, 0.39])
_SPREAD = np.array([0.1, 0.04, 0.05, 0.08])


def face_proportions(neutral: Floats) -> Floats:
    """What the face encoders see: the mouth's width, each lip's height and the chin's, in -1..1."""
    left, right = neutral[layout.MOUTH_CORNERS, 0]
    top, bottom = (layout.middle(side(layout.OUTER_LIPS)) for side in (layout.upper, layout.lower))
    column = [top, layout.UPPER_LIP_MIDDLE, bottom, layout.CHIN]
    sizes = np.array([right - left, *np.diff(neutral[column, 1])])
    return np.tanh((sizes - _USUAL) / _SPREAD).astype(np.float32)


def mouth_scale(neutral: Floats) -> float:
    """This face's mouth against a usual one."""
    return float(np.ptp(neutral[layout.MOUTH_CORNERS, 0]) / _USUAL[0])
