"""The audio driver: 40 ms of sound in, one frame's motion out."""

import numpy as np

from ..arrays import Floats
from ..audio.features import FeatureStream
from ..errors import InputError
from ..face import layout
from ..media import FPS
from ..motion import JacobianFit, Motion
from ..weights import Weights
from .blendshapes import POSE_UNITS, face_proportions
from .head import EyeMotion, HeadMotion, ShoulderMotion, limit_pose, pose_features
from .lips import BlendshapeFilter, LabiodentalViseme, LipBlendshapes


class VoiceDriver:
    """One stream's state. It has no clock, and one seed gives one result.

    `neutral` is the avatar's face with its lips shut and eyes open. `head` scales the motion of
    the head and body; at 0 they hold still. `liveliness` holds that scale and `blinks` that of the
    rate of blinks, and both may be set between steps.
    """

    def __init__(
        self, weights: Weights, neutral: Motion, *, seed: int | None, head: float = 1.0
    ) -> None:
        for_head, for_body, for_eyes = np.random.default_rng(seed).spawn(3)
        self.head_gain, self.blinks = head, 1.0
        self._weights, self._predictor = weights, weights.keypoints
        self.set_neutral(neutral)
        self._state = np.zeros(self._predictor.inputs["state"], np.float32)
        self._listener, self._was_silent = FeatureStream(), True
        self._articulation = BlendshapeFilter()
        self._head = HeadMotion(weights, self._face[0, 0], for_head)
        self._shoulders = ShoulderMotion(neutral.keypoints[layout.SHOULDERS], 1, for_body)
        self._eyes = EyeMotion(for_eyes)

    def set_neutral(self, neutral: Motion) -> None:
        """Move this face from now on. What has been heard, and the head's pose, carry over."""
        weights, rest = self._weights, neutral.keypoints
        self._face = face_proportions(rest)[None, None]
        self._lips = LipBlendshapes(weights.basis, rest)
        self._bite = (
            None if weights.labiodental is None else LabiodentalViseme(weights.labiodental, rest)
        )
        self._jacobians = JacobianFit(rest)

    def step(self, block: Floats, rate: int) -> Motion:
        """Hear the next 40 ms, mono and finite, and return the motion of the 40 ms before it.

        Silence and interruption are blocks of zeros.
        """
        if block.ndim != 1 or abs(len(block) - rate / FPS) > 1 or len(block) < 8:
            raise InputError(f"a block of shape {block.shape} is not 40 ms of mono at {rate} Hz")
        # Far past full scale, powers would overflow and stay in the networks' state for good.
        window, cues = self._listener.hear(np.minimum(np.maximum(block, -4), 4, dtype=np.float32))
        self.mfcc_window = window  # the latest MFCCs, for a driver that shares them
        gate, emphasis = self._articulation.gate, self._articulation.emphasis
        sampled = self._head.step(pose_features(window, cues, gate), gate, emphasis)
        # The predictor sees the pose as sampled, so `head` does not change the lips.
        outputs, self._state = self._predictor(
            windows=window[None, None],
            cues=cues[None, None],
            pose=(sampled / POSE_UNITS)[None, None],
            face=self._face,
            state=self._state,
        )
        silent = not block.any()
        shapes = self._articulation.step(outputs[0, 0], cues, silent=silent and self._was_silent)
        self._was_silent = silent

        pose = limit_pose(sampled * np.float32(self.head_gain))
        keypoints = self._lips.keypoints(shapes, self._articulation.vowel)
        if self._bite:
            self._bite.move(keypoints, self._state, self._articulation.gate)
        jacobians = self._jacobians(keypoints)
        self._eyes.move(keypoints, pose, self.blinks)
        keypoints[layout.SHOULDERS] += self._shoulders.step(pose, min(self.head_gain, 1))
        return Motion(pose, keypoints, jacobians)
