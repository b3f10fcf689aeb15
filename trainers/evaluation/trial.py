"""One real clip, and all that is rendered from its first frame and compared with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ...engine import Animator, Avatar
from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK, RATE
from ...engine.drivers.tracked import TrackedDriver
from ...engine.errors import InputError
from ...engine.generators.warp import generator_for
from ...engine.motion import FPS
from ...engine.resampling import resample, window
from ...engine.weights import Weights
from ..data.footage import pictures
from ..data.prepare import whole_sound
from .tracked import SIZE, Footage

LONGEST = 120 * FPS  # frames of a clip that are used; they are held in memory


@dataclass(frozen=True)
class Trial:
    name: str
    sound: Floats  # at 16 kHz, as long as the footage
    real: Footage
    avatar: Avatar
    weights: Weights
    seed: int

    @classmethod
    def load(cls, path: Path, weights: Weights, seed: int) -> "Trial":
        sound = whole_sound(path)
        images = list(islice(_scaled(path), min(len(sound) // BLOCK, LONGEST)))
        if len(images) < FPS:
            raise InputError(f"{path}: less than a second of video with sound")
        avatar = Avatar.from_pixels(images[0], f"{path} (its first frame)")
        name = f"{path.parent.name}/{path.name}"
        return cls(name, sound[: len(images) * BLOCK], Footage.of(images), avatar, weights, seed)

    def spoken(self, sound: Floats) -> Footage:
        animator = Animator(
            self.avatar, size=SIZE, framing="picture", seed=self.seed, weights=self.weights
        )
        return Footage.of(frame.image for frame in [*animator.feed(sound, RATE), *animator.flush()])

    def reenacted(self) -> Footage:
        generator = generator_for(self.weights)
        scene = generator.stage(self.avatar, SIZE, "picture")
        real = self.real
        driver = TrackedDriver(self.avatar.neutral, real.meshes[real.has_face.argmax()])
        meshes = (
            mesh if seen else None for mesh, seen in zip(real.meshes, real.has_face, strict=True)
        )
        return Footage.of(generator.render([(scene, driver.step(mesh)) for mesh in meshes]))

    def in_noise(self, noise: Floats, decibels_under: float) -> Floats:
        noise = np.resize(noise, len(self.sound))
        gain = self.sound.std() / max(noise.std(), 1e-6) * 10 ** (-decibels_under / 20)
        return (self.sound + gain * noise).astype(np.float32)


def _scaled(path: Path) -> Iterator[Pixels]:
    for picture in pictures(path):
        scale = SIZE / max(picture.shape[:2])
        height, width = (round(side * scale) for side in picture.shape[:2])
        yield resample(picture, window(0, scale), width, height)
