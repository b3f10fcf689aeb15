"""One avatar on stage with the drivers that move it: what `Animator` and `Session` share."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.inputs import YuvMatrix
from .arguments import check_weights
from .arrays import Pixels
from .audio.pcm import Agc, AudioBlock, Downmix
from .avatar import Avatar
from .backend_selection import Backend, select_backend
from .drivers.blending import MotionBlender
from .drivers.expressions import ExpressionLayer
from .drivers.lip_shaper import LipShaper
from .drivers.travel_limiter import TravelLimiter
from .drivers.voice import VoiceDriver
from .fomm import check_settings_supported, create_font_driver
from .frame import Frame
from .motion import Motion, ease_towards
from .render.generator import for_encoder
from .settings import Settings, ViewSettings, check_seed
from .weights import Weights

_CATCH_UP = 8  # blocks; the lips have forgotten older sound, and hearing it would add to the delay


@dataclass(frozen=True, slots=True)
class _Staging:
    avatar: Avatar
    shot: ViewSettings
    scene: Any
    played: Any  # the same, giving its images in the form that the encoder takes
    limiter: TravelLimiter


class Pipeline:
    """One thread moves it. Another may set `settings` or call `stage` meanwhile."""

    def __init__(
        self,
        avatar: Avatar,
        settings: Settings,
        *,
        seed: int | None,
        weights: Weights | None,
        backend: Backend,
        yuv: YuvMatrix | None,
        live_camera: bool = False,
    ) -> None:
        check_seed(seed)
        check_weights(weights)
        seed = _seed_of(avatar) if seed is None else seed
        self.weights = weights = weights or Weights.load()
        check_settings_supported(weights, settings)
        self.settings, self._yuv = settings, yuv
        self.backend, _, self.generator = select_backend(weights, backend)
        self._shown = self._next = self._staged(avatar, settings.view)
        self._driver = VoiceDriver(weights, avatar.neutral, seed=seed, head=settings.head)
        self._font = create_font_driver(weights, avatar)
        self.follower = MotionBlender(avatar, settings, live_camera)
        self._manner = LipShaper(avatar)
        self._mood = ExpressionLayer(avatar, weights, settings.expression)
        self._mouth = settings.mouth
        self._mixdown, self._booster = Downmix(), Agc()
        self._heard: AudioBlock | None = None

    @property
    def scene(self) -> object:
        """The scene that the latest motion was made for."""
        return self._shown.played

    def stage(self, avatar: Avatar, shot: ViewSettings) -> None:
        """Do the slow part of a change. The next motion is the first to use it."""
        if (avatar, shot) != (self._next.avatar, self._next.shot):
            self._next = self._staged(avatar, shot)

    def step(self, sound: Sequence[AudioBlock], ahead: AudioBlock) -> Motion:
        """The motion for the last block of `sound`, given the block that follows it."""
        settings = self.settings
        self._show(self._next)
        self._driver.head_gain = head = ease_towards(self._driver.head_gain, settings.head)
        self._driver.blinks = settings.blinks
        self._mouth = ease_towards(self._mouth, settings.mouth)
        listens = settings.lips == "voice" and not settings.mute
        for block in sound[-_CATCH_UP:]:
            if block is not self._heard:
                self._hear(block, listens)
        self._heard = ahead
        motion = self._hear(ahead, listens)
        if self._font:
            return motion
        motion = self.follower.step(motion, settings, head)
        motion = self._manner.amplify(motion, self._mouth)
        if not self.follower.bypasses_lip_shaper:
            motion = self._manner.step(motion)
        motion = self._mood.step(motion, settings.expression, head)
        return motion if self.follower.follows_landmarks else self._shown.limiter(motion)

    def still(self, motion: Motion | None = None) -> Pixels:
        """The RGB or RGBA image of a motion, or of the face at rest."""
        staging = self._next
        if motion is None:
            mood = ExpressionLayer(staging.avatar, self.weights, self.settings.expression)
            motion = mood.apply(staging.avatar.neutral)
        return self.generator.render([(staging.scene, motion)])[0]

    def framed(
        self, image: Pixels, sound: Sequence[AudioBlock], index: int, due: float = 0.0
    ) -> Frame:
        audio = np.concatenate([block.samples for block in sound])
        if self.settings.mute:
            audio.fill(0)
        last, spoken = sound[-1], sum(block.input_samples for block in sound)
        return Frame(image, audio, last.rate, index, last.ends_utterance, spoken, due)

    def _staged(self, avatar: Avatar, shot: ViewSettings) -> _Staging:
        scene = self.generator.prepare(avatar, shot)
        yuv = None if shot.background == "transparent" else self._yuv
        played = for_encoder(self.generator, scene, yuv)
        self.generator.render([(played, avatar.neutral)])  # a first draw may compile
        return _Staging(avatar, shot, scene, played, TravelLimiter(avatar, shot))

    def _show(self, staging: _Staging) -> None:
        if (avatar := staging.avatar) is not self._shown.avatar:
            self._driver.set_neutral(avatar.neutral)
            if self._font:
                self._font.fit(avatar)
            self.follower.set_avatar(avatar)
            self._manner = LipShaper(avatar)
            self._mood = ExpressionLayer(avatar, self.weights, self.settings.expression)
        self._shown = staging

    def _hear(self, block: AudioBlock, listens: bool) -> Motion:
        if listens:
            sound = self._booster(self._mixdown(block.samples))
        else:
            sound = np.zeros(len(block.samples), np.float32)
        motion = self._driver.step(sound, block.rate)
        return self._font.step(self._driver.mfcc_window, motion) if self._font else motion


def _seed_of(avatar: Avatar) -> int:
    """A checksum of the picture, so that two avatars side by side do not blink together."""
    step = max(avatar.picture.shape[:2]) // 256 + 1
    return zlib.crc32(avatar.picture[::step, ::step].tobytes())
