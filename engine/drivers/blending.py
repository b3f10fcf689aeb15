"""Mixing what is seen of a face with what the voice driver makes up."""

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

BlenderInput = TrackedFace | Motion | None

# Times are in frames.
_STALE = 12  # A slow camera's last sight stands for this long.
_HOLD = 3  # The tracker may miss the face for this long and nothing shows.
_FADE_OUT, _FADE_IN = 15, 6
_HANDOVER = 4  # of the lips, between voice and camera
_UNSPOKEN = np.concatenate([*layout.BROWS, *layout.EYES, layout.PUPILS, layout.SHOULDERS])


class MotionBlender:
    """Each frame takes one of `sights`, to which any thread may append."""

    def __init__(self, avatar: "Avatar", settings: Settings, live: bool) -> None:
        self.inputs: deque[BlenderInput] = deque(maxlen=1 if live else None)
        self._real_lips = _real_lips(settings)  # the camera's share of the lips
        self._age = self._missed = self._cuts = 0
        self._presence = 1.0  # a face that is there from the first frame needs no fade
        self._sight: BlenderInput = None
        self._driver: TrackingDriver | None = None
        self._recentre_requests: deque[TrackedFace | None] = deque(maxlen=1)
        self.set_avatar(avatar)

    def set_avatar(self, avatar: "Avatar") -> None:
        """Move this avatar from now on."""
        self._avatar, self._jacobians = avatar, JacobianFit(avatar.neutral.keypoints)
        self._tracked: Motion | None = None
        if self._driver:
            self._driver.set_neutral(avatar.neutral, avatar.kind)

    def recentre(self, neutral: TrackedFace | None = None) -> None:
        """Start again from the next sight. Any thread may call this."""
        self._recentre_requests.append(neutral)

    def forget_landmarks(self) -> None:
        """They are places in one avatar's picture, and would give another its proportions."""
        for index, sight in enumerate(list(self.inputs)):
            if isinstance(sight, Motion):
                self.inputs[index] = None
        if isinstance(self._sight, Motion):
            self._sight = None

    @property
    def sees_face(self) -> bool:
        return self._tracked is not None and self._missed <= _HOLD

    @property
    def is_exact(self) -> bool:
        """Whether the motion is meant to the letter: given landmarks, or real lips on a photo."""
        real_lips = self._real_lips == 1 and self._avatar.kind == "photo"
        return real_lips or self.follows_landmarks

    @property
    def follows_landmarks(self) -> bool:
        return isinstance(self._sight, Motion) and self._presence > 0

    def step(self, spoken: Motion, settings: Settings, head: float) -> Motion:
        """The next frame's motion. It eases to `spoken` while there is no face."""
        self._look(head)
        handover = _real_lips(settings) - self._real_lips
        self._real_lips += min(max(handover, -1 / _HANDOVER), 1 / _HANDOVER)
        change = 1 / _FADE_IN if self.sees_face else -1 / _FADE_OUT
        self._presence = min(max(self._presence + change, 0), 1) if self._tracked else 0
        if self._tracked is None or self._presence == 0:
            return spoken
        if self._presence == 1 and self._real_lips == 1:
            return self._tracked
        share = np.float32(smoothstep(0, 1, self._presence))
        shares = np.full((layout.KEYPOINTS, 1), share * self._real_lips, np.float32)
        shares[_UNSPOKEN] = share
        keypoints = spoken.keypoints + shares * (self._tracked.keypoints - spoken.keypoints)
        pose = spoken.pose + share * (self._tracked.pose - spoken.pose)
        return Motion(pose, keypoints, self._jacobians(keypoints))

    def _look(self, head: float) -> None:
        self._age += 1
        if self.inputs:
            self._sight, self._age = self.inputs.popleft(), 0
        sight = self._sight if self._age <= _STALE else None
        self._missed = 0 if sight else self._missed + 1
        if isinstance(sight, TrackedFace):
            first = sight
            if self._recentre_requests:
                self._driver, first = None, self._recentre_requests.pop() or sight
            if sight.cuts != self._cuts:  # After a cut this may be another person, elsewhere.
                self._driver, self._cuts = None, sight.cuts
            self._driver = self._driver or TrackingDriver(
                self._avatar.neutral,
                first.mesh,
                kind=self._avatar.kind,
                shoulders=first.shoulders,
                start=first.head,
            )
            self._driver.head_gain = head
            self._tracked = self._driver.step(
                sight.mesh, sight.shoulders, sight.head, sight.unstabilised
            )
        elif sight:
            self._tracked = sight


def _real_lips(settings: Settings) -> float:
    return float(settings.lips == "camera" and not settings.mute)
