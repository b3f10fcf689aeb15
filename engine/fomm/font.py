"""FONT's keypoint predictor: audio, pose and identity in, unsupervised FOMM keypoints out."""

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
    """One stream's LSTM state. `VoiceDriver` supplies the MFCC window and the sampled pose."""

    def __init__(self, models: FommModels, avatar: "Avatar") -> None:
        self._models, self._predictor = models, models.models["predictor"]
        self._state = np.zeros(self._predictor.inputs["state"], np.float32)
        self.set_avatar(avatar)

    def set_avatar(self, avatar: "Avatar") -> None:
        """Encodes the identity of the avatar to drive from now on."""
        crop = head_crop(avatar, self._models.side)
        (self._identity,) = self._models.models["face"](
            picture=to_nchw(crop), source=self._models.detect_keypoints(crop)
        )

    def step(self, window: Floats, motion: Motion) -> Motion:
        """`motion` with the `fomm_offsets` predicted from its pose and this MFCC window."""
        offsets, self._state = self._predictor(
            windows=window.reshape(1, 1, -1),
            pose=(motion.pose / POSE_UNITS)[None, None],
            face=self._identity,
            state=self._state,
        )
        return replace(motion, fomm_offsets=offsets[0, 0])
