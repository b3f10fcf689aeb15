"""Blending a camera's or a landmark file's motion with the audio driver's."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import smoothstep
from ..face import layout
from ..face.capture import TrackedFace
from ..motion import JacobianFit, Motion
from ..settings import Settings
from .retargeting import TrackingDriver

if TYPE_CHECKING:
    from ..avatar import Avatar

BlenderInput = TrackedFace | Motion | None  # a camera's face, `LandmarkDriver`'s motion, or no face

# Times are in frames.
_MAX_AGE = 12  # A slow camera's last input is reused for this long.
_HOLD = 3  # The tracker may miss the face for this long before the fade-out starts.
_FADE_OUT, _FADE_IN = 15, 6
_HANDOVER = 4  # of the lips, between voice and camera
_NON_SPEECH = np.concatenate([*layout.BROWS, *layout.EYES, layout.PUPILS, layout.SHOULDERS])


class MotionBlender:
    """Cross-fades between the audio driver's motion and tracked motion as a face comes and goes.

    Each step takes one of `inputs`, to which any thread may append. If `live`, only the newest
    input is kept.
    """

    def __init__(self, avatar: "Avatar", settings: Settings, live: bool) -> None:
        self.inputs: deque[BlenderInput] = deque(maxlen=1 if live else None)
        self._camera_lips = _camera_lips(settings)  # the camera's share of the lips
        self._age = self._missed = self._cuts = 0
        self._fade = 1.0  # 1 is tracked motion. A face in the first frame needs no fade-in.
        self._input: BlenderInput = None
        self._driver: TrackingDriver | None = None
        self._recentre_requests: deque[TrackedFace | None] = deque(maxlen=1)
        self.set_avatar(avatar)

    def set_avatar(self, avatar: "Avatar") -> None:
        """Switch to this avatar. The tracked person's calibration carries over."""
        self._avatar, self._jacobians = avatar, JacobianFit(avatar.neutral.keypoints)
        self._tracked: Motion | None = None
        if self._driver:
            self._driver.set_neutral(avatar.neutral, avatar.kind)

    def recentre(self, neutral: TrackedFace | None = None) -> None:
        """Calibrate anew from `neutral`, or from the next face. Any thread may call this."""
        self._recentre_requests.append(neutral)

    def forget_landmarks(self) -> None:
        """Drop landmark motions, which would give another avatar this one's proportions."""
        for index, current in enumerate(list(self.inputs)):
            if isinstance(current, Motion):
                self.inputs[index] = None
        if isinstance(self._input, Motion):
            self._input = None

    @property
    def sees_face(self) -> bool:
        return self._tracked is not None and self._missed <= _HOLD

    @property
    def bypasses_lip_shaper(self) -> bool:
        """Whether to skip the `LipShaper`: for target landmarks, or a camera's lips on a photo."""
        camera_lips = self._camera_lips == 1 and self._avatar.kind == "photo"
        return camera_lips or self.follows_landmarks

    @property
    def follows_landmarks(self) -> bool:
        return isinstance(self._input, Motion) and self._fade > 0

    def step(self, from_audio: Motion, settings: Settings, head: float) -> Motion:
        """The next frame's motion, which fades to `from_audio` while no face is tracked."""
        self._read_input(head)
        handover = _camera_lips(settings) - self._camera_lips
        self._camera_lips += min(max(handover, -1 / _HANDOVER), 1 / _HANDOVER)
        change = 1 / _FADE_IN if self.sees_face else -1 / _FADE_OUT
        self._fade = min(max(self._fade + change, 0), 1) if self._tracked else 0
        if self._tracked is None or self._fade == 0:
            return from_audio
        if self._fade == 1 and self._camera_lips == 1:
            return self._tracked
        weight = np.float32(smoothstep(0, 1, self._fade))
        weights = np.full((layout.KEYPOINTS, 1), weight * self._camera_lips, np.float32)
        weights[_NON_SPEECH] = weight
        keypoints = from_audio.keypoints + weights * (
            self._tracked.keypoints - from_audio.keypoints
        )
        pose = from_audio.pose + weight * (self._tracked.pose - from_audio.pose)
        return Motion(pose, keypoints, self._jacobians(keypoints))

    def _read_input(self, head: float) -> None:
        self._age += 1
        if self.inputs:
            self._input, self._age = self.inputs.popleft(), 0
        current = self._input if self._age <= _MAX_AGE else None
        self._missed = 0 if current else self._missed + 1
        if isinstance(current, TrackedFace):
            first = current
            if self._recentre_requests:
                self._driver, first = None, self._recentre_requests.pop() or current
            if current.cuts != self._cuts:  # After a cut this may be another person, elsewhere.
                self._driver, self._cuts = None, current.cuts
            self._driver = self._driver or TrackingDriver(
                self._avatar.neutral,
                first.mesh,
                kind=self._avatar.kind,
                shoulders=first.shoulders,
                start=first.head,
            )
            self._driver.head_gain = head
            self._tracked = self._driver.step(
                current.mesh, current.shoulders, current.head, current.unstabilised
            )
        elif current:
            self._tracked = current


def _camera_lips(settings: Settings) -> float:
    return float(settings.lips == "camera" and not settings.mute)
