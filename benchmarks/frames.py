"""The time that one core takes from sound to a frame, and its parts."""

from dataclasses import dataclass
from itertools import cycle

import cv2
import numpy as np

from ..engine import Animator, Avatar
from ..engine.backend_selection import Backend, generator_for
from ..engine.drivers.voice import VoiceDriver
from ..engine.media import FPS
from ..engine.settings import Shot
from ..engine.weights import Weights
from ..kernels import cpu
from ..testing.samples import load_speech
from .timing import median_ms

_RATE = 48000  # a microphone's, so resampling is counted
_REPEATS = 7


def sound_to_frame(avatar: Avatar, weights: Weights, size: int, backend: Backend = "cpu") -> float:
    """Mean milliseconds a frame through `Animator`, fed 40 ms at a time."""
    animator, blocks = Animator(avatar, size=size, weights=weights, backend=backend), _blocks()

    def speak() -> None:
        for block in blocks:
            for _ in animator.feed(block, _RATE):
                pass

    return median_ms(speak, _REPEATS) / len(blocks)


def driver_step(avatar: Avatar, weights: Weights) -> float:
    driver, blocks = VoiceDriver(weights, avatar.neutral, seed=0), cycle(_blocks())
    return median_ms(lambda: driver.step(next(blocks), _RATE), 1000)


@dataclass(frozen=True)
class WarpTimes:
    ours: float
    opencv: float


def warp_beside_opencv(avatar: Avatar, weights: Weights, size: int) -> WarpTimes:
    """The warp kernel, and `cv2.remap` with `cv2.blendLinear` on the same pixels.

    OpenCV has no mesh rasteriser, so its map is made beforehand and not timed.
    """
    scene = generator_for(weights).prepare(avatar, Shot(size))
    points = (
        scene.skin.vertices @ scene.projection[:, :3].T + scene.projection[:, 3] + np.float32(0.3)
    )
    inputs = scene.background, scene.texture, scene.texels, points, scene.triangles, scene.opaque
    fit, *_ = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), scene.texels, None)
    rows, columns = np.indices((size, size))
    texels = (np.dstack([columns, rows, np.ones_like(rows)]) @ fit).astype(np.float32)
    u, v = cv2.split(texels)

    def with_opencv() -> object:
        person = cv2.remap(scene.texture, u, v, cv2.INTER_LINEAR)
        alpha = person[..., 3] * np.float32(1 / 255)
        return cv2.blendLinear(person, scene.background, alpha, 1 - alpha)

    return WarpTimes(median_ms(lambda: cpu.warp(*inputs), 100), median_ms(with_opencv, 100))


def _blocks() -> np.ndarray:
    speech, block = load_speech(_RATE), _RATE // FPS
    return speech[: len(speech) // block * block].reshape(-1, block)
