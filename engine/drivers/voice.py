"""The audio driver: 40 ms of sound in, one frame's motion out."""

import numpy as np

from ..arrays import Floats
from ..audio.listener import Listener
from ..errors import InputError
from ..face import layout
from ..motion import FPS, JacobianFit, Motion
from ..weights import Weights
from .bite import Bite
from .eyes import Eyes
from .head import HeadMotion, Shoulders, limited, pose_audio
from .lips import Articulation, Lips
from .shapes import POSE_UNITS, proportions


class VoiceDriver:
    """One stream's state. It has no clock, and one seed gives one result.

    `neutral` is the avatar's face with its lips shut and eyes open. `head` scales the motion of
    the head and body; at 0 they hold still.
    """

    def __init__(
        self, weights: Weights, neutral: Motion, *, seed: int | None, head: float = 1.0
    ) -> None:
        for_head, for_body, for_eyes = np.random.default_rng(seed).spawn(3)
        rest, face = neutral.keypoints, proportions(neutral.keypoints)
        self._predictor, self._face, self._liveliness = weights.keypoints, face[None, None], head
        self._state = np.zeros(self._predictor.inputs["state"], np.float32)
        self._listener, self._was_silent = Listener(), True
        self._articulation, self._lips = Articulation(), Lips(weights.basis, rest)
        self._bite = None if weights.bite is None else Bite(weights.bite, rest)
        self._head = HeadMotion(weights, face, for_head)
        self._shoulders = Shoulders(rest[layout.SHOULDERS], min(head, 1), for_body)
        self._eyes = Eyes(for_eyes)
        self._jacobians = JacobianFit(rest)

    def step(self, block: Floats, rate: int) -> Motion:
        """Hear the next 40 ms, mono and finite, and return the motion of the 40 ms before it.

        Silence and interruption are blocks of zeros.
        """
        if block.ndim != 1 or abs(len(block) - rate / FPS) > 1 or len(block) < 8:
            raise InputError(f"a block of shape {block.shape} is not 40 ms of mono at {rate} Hz")
        # Far past full scale, powers would overflow and stay in the networks' state for good.
        window, cues = self._listener.hear(np.minimum(np.maximum(block, -4), 4, dtype=np.float32))
        gate, emphasis = self._articulation.gate, self._articulation.emphasis
        sampled = self._head.step(pose_audio(window, cues, gate), gate, emphasis)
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

        pose = limited(sampled * np.float32(self._liveliness))
        keypoints = self._lips.keypoints(shapes)
        if self._bite:
            self._bite.move(keypoints, self._state, self._articulation.gate)
        jacobians = self._jacobians(keypoints)
        self._eyes.move(keypoints, pose)
        keypoints[layout.SHOULDERS] += self._shoulders.step(pose)
        return Motion(pose, keypoints, jacobians)
