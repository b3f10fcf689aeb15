"""FONT's driver as published: sound, pose and face in, the generator's own keypoints out."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..drivers.blendshapes import POSE_UNITS
from ..motion import Motion
from .generator import head_crop
from .models import FommModels, to_nchw

if TYPE_CHECKING:
    from ..avatar import Avatar


class FontDriver:
    """One stream's state. The voice driver hears the sound and samples the pose for it."""

    def __init__(self, models: FommModels, avatar: "Avatar") -> None:
        self._models, self._predictor = models, models.models["predictor"]
        self._state = np.zeros(self._predictor.inputs["state"], np.float32)
        self.fit(avatar)

    def fit(self, avatar: "Avatar") -> None:
        """Move this face from now on."""
        square = head_crop(avatar, self._models.side)
        (self._face,) = self._models.models["face"](
            picture=to_nchw(square), source=self._models.detect_keypoints(square)
        )

    def step(self, window: Floats, motion: Motion) -> Motion:
        """`motion` with the keypoints that go with its pose and with this MFCC window."""
        change, self._state = self._predictor(
            windows=window.reshape(1, 1, -1),
            pose=(motion.pose / POSE_UNITS)[None, None],
            face=self._face,
            state=self._state,
        )
        return replace(motion, fomm_offsets=change[0, 0])
