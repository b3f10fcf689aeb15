"""One avatar on stage with the driver that moves it: what `Animator` and `Session` share."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from .arrays import Pixels
from .audio.blocks import Block
from .avatar import Avatar
from .drivers.following import Follower, LipSource
from .drivers.manner import Manner
from .drivers.voice import VoiceDriver
from .errors import InputError
from .frame import Frame
from .generators.generator import Framing, Generator
from .generators.scene import MAX_SIZE, MIN_SIZE
from .generators.warp import generator_for
from .motion import Motion
from .weights import Weights

_CATCH_UP = 8  # blocks; the lips have forgotten older sound, and hearing it would add to the delay


class Puppet:
    def __init__(
        self,
        avatar: Avatar,
        *,
        size: int | None,
        framing: Framing,
        seed: int,
        head: float,
        weights: Weights | None,
        lips: LipSource,
        live_camera: bool = False,
    ) -> None:
        check_settings(size, seed, head)
        if lips not in get_args(LipSource):
            raise InputError(f"lips must be 'voice' or 'camera', not {lips!r}")
        weights = weights or Weights.load()
        self.generator: Generator[Any] = generator_for(weights)
        self.scene = self.generator.stage(avatar, size, framing)
        self._neutral = avatar.neutral
        self._driver = VoiceDriver(weights, avatar.neutral, seed=seed, head=head)
        self.follower = Follower(avatar, lips, head, live_camera)
        self._manner = Manner(avatar.neutral, avatar.kind)
        self._listens = lips == "voice"
        self._heard: Block | None = None

    def move(self, sound: Sequence[Block], ahead: Block) -> Motion:
        """The motion for the last block of `sound`, given the block that follows it."""
        for block in sound[-_CATCH_UP:]:
            if block is not self._heard:
                self._hear(block)
        self._heard = ahead
        motion = self.follower.step(self._hear(ahead))
        return motion if self.follower.is_exact else self._manner.step(motion)

    def draw(self, motion: Motion | None = None) -> Pixels:
        """The image of a motion, or of the face at rest."""
        return self.generator.render([(self.scene, motion or self._neutral)])[0]

    def _hear(self, block: Block) -> Motion:
        sound = block.mono() if self._listens else np.zeros(len(block.samples), np.float32)
        return self._driver.step(sound, block.rate)


def check_settings(size: int | None, seed: int, head: float) -> None:
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"the size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {size}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    if not 0 <= head < math.inf:
        raise InputError(f"the scale of head motion must be 0 or more, not {head}")


def framed(image: Pixels, sound: Sequence[Block], index: int) -> Frame:
    audio = np.concatenate([block.samples for block in sound])
    return Frame(image, audio, sound[-1].rate, index, sound[-1].ends_utterance)
