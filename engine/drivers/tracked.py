"""Motion from a tracked face."""

import numpy as np

from ..arrays import Floats
from ..face import layout
from ..motion import JacobianFit, Motion


def face_motion(jacobians: JacobianFit, pose: Floats, keypoints: Floats) -> Motion:
    """The motion that puts an avatar's keypoints at `keypoints`, with no lip or lid crossed."""
    keypoints = np.array(keypoints, np.float32)
    for loop in (layout.INNER_LIPS, *layout.EYES):
        top, bottom = layout.upper(loop), layout.lower(loop)
        keypoints[bottom, 1] = np.maximum(keypoints[bottom, 1], keypoints[top, 1])
    return Motion(pose, keypoints, jacobians(keypoints))
