"""One core's time per frame: from audio, from a webcam, and into a virtual camera."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from time import process_time

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ..engine import Animator, Avatar, Settings
from ..engine.backend_selection import Backend, generator_for, select_backend
from ..engine.drivers.voice import VoiceDriver
from ..engine.media import FPS
from ..engine.performances import reenacted
from ..engine.settings import ViewSettings
from ..engine.weights import Weights
from ..kernels import cpu
from ..testing.samples import load_speech, sample_photo, split_into_blocks, talking_footage
from .timing import cpu_reference_ms, median_ms

_RATE = 48000  # Hz: a microphone's, so that resampling is counted
_REPEATS = 7
_SIZES = (256, 512, 1024)
_FRAMES = 75  # in one run of the webcam and virtual camera benchmarks
_NULL_DEVICE = "nowhere"  # No real driver has this name, so no real camera is fed.


def core_metrics(
    image: Path, weights_folder: Path | None, backend: Backend = "cpu"
) -> Iterator[str]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        weights, avatar = Weights.load(weights_folder), Avatar.load(image)
        reference = cpu_reference_ms()
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        yield f"{machine}; running on {select_backend(weights, backend)}"
        yield f"CPU reference (1024x1024 FP32 matrix product, one core): {reference:.1f} ms"
        for size in _SIZES:
            ms = audio_to_frame_ms(avatar, weights, size, backend)
            yield (
                f"Audio to frame at {size}: {ms:.2f} ms, "
                f"{ms / reference:.3f} of the CPU reference, {1000 / ms:.0f} fps"
            )
        yield f"Of which the audio driver: {driver_step_ms(avatar, weights):.2f} ms"
        for size in _SIZES:
            warp = compare_warp_with_opencv(avatar, weights, size)
            yield (
                f"Warp and composite at {size}: {warp.kernel_ms:.2f} ms, "
                f"{warp.opencv_ms / warp.kernel_ms:.1f} times as fast as OpenCV's remap and blend"
            )
        yield f"Rigging the picture: {median_ms(lambda: Avatar.load(image), 3):.0f} ms"


def webcam_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        reference = cpu_reference_ms()
        ms = webcam_to_frame_ms(Avatar.load(image), Weights.load(weights_folder), _SIZES[0])
    yield (
        f"Webcam image to frame at {_SIZES[0]}: {ms:.1f} ms of CPU time, "
        f"{ms / reference:.2f} of the CPU reference ({reference:.1f} ms), "
        f"{1000 / ms:.0f} fps on one core"
    )


def camera_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    avatar, weights = Avatar.load(image), Weights.load(weights_folder)
    with threadpool_limits(1):
        reference = cpu_reference_ms()
        for width in (640, 1280, 1920):
            ms = audio_to_camera_ms(avatar, weights, width)
            yield f"Audio to camera, {width} wide: {ms:.1f} ms; CPU reference {reference:.1f} ms"


def audio_to_frame_ms(
    avatar: Avatar, weights: Weights, size: int, backend: Backend = "cpu"
) -> float:
    """Mean milliseconds a frame through `Animator`, fed 40 ms at a time."""
    animator, blocks = (
        Animator(avatar, size=size, weights=weights, backend=backend),
        _speech_blocks(),
    )

    def speak() -> None:
        for block in blocks:
            for _ in animator.feed(block, _RATE):
                pass

    return median_ms(speak, _REPEATS) / len(blocks)


def driver_step_ms(avatar: Avatar, weights: Weights) -> float:
    """Median milliseconds from one block of audio to its `Motion`."""
    driver, blocks = VoiceDriver(weights, avatar.neutral, seed=0), cycle(_speech_blocks())
    return median_ms(lambda: driver.step(next(blocks), _RATE), 1000)


@dataclass(frozen=True)
class WarpTimes:
    kernel_ms: float
    opencv_ms: float


def compare_warp_with_opencv(avatar: Avatar, weights: Weights, size: int) -> WarpTimes:
    """The warp kernel, and `cv2.remap` with `cv2.blendLinear` on the same pixels.

    OpenCV has no mesh rasteriser, so its map is computed beforehand and not timed.
    """
    scene = generator_for(weights).prepare(avatar, ViewSettings(size))
    assets = scene.assets
    # The sub-pixel offset makes both sides interpolate.
    points = (
        assets.skin.vertices @ scene.projection[:, :3].T + scene.projection[:, 3] + np.float32(0.3)
    )
    mesh = assets.texels, points, assets.triangles
    inputs = assets.background, assets.texture, *mesh, assets.opaque
    to_texels, *_ = np.linalg.lstsq(
        np.column_stack([points, np.ones(len(points))]), assets.texels, None
    )
    rows, columns = np.indices((size, size))
    texels = (np.dstack([columns, rows, np.ones_like(rows)]) @ to_texels).astype(np.float32)
    u, v = cv2.split(texels)

    def with_opencv() -> object:
        warped = cv2.remap(assets.texture, u, v, cv2.INTER_LINEAR)
        alpha = warped[..., 3] * np.float32(1 / 255)
        return cv2.blendLinear(warped, assets.background, alpha, 1 - alpha)

    return WarpTimes(median_ms(lambda: cpu.warp(*inputs), 100), median_ms(with_opencv, 100))


def _speech_blocks() -> np.ndarray:
    return split_into_blocks(load_speech(_RATE), _RATE)


def webcam_to_frame_ms(avatar: Avatar, weights: Weights, size: int) -> float:
    """Mean milliseconds a frame for tracking face and shoulders, driving and rendering.

    The time is the CPU time of all threads, since the tracker runs on several.
    """
    images = talking_footage(Avatar.load(sample_photo()), _FRAMES)
    animator = Animator(avatar, size=size, weights=weights, lips="camera", backend="cpu")

    def reenact() -> None:
        for _ in reenacted(animator, images):
            pass

    return median_ms(reenact, 3, process_time) / _FRAMES


class _NullCameraBackend:
    """A pyvirtualcam backend that discards its frames."""

    def __init__(self, **_: object) -> None:
        pass

    def send(self, _: object) -> None:
        pass

    def close(self) -> None:
        pass

    def device(self) -> str:
        return _NULL_DEVICE


def audio_to_camera_ms(avatar: Avatar, weights: Weights, width: int) -> float:
    """Mean milliseconds a frame, up to pyvirtualcam's backend. Needs the `camera` extra."""
    from ..engine.devices.camera_support import pyvirtualcam
    from ..engine.devices.virtual_camera import VirtualCamera

    pyvirtualcam.register_backend(_NULL_DEVICE, _NullCameraBackend)
    speech = load_speech(_RATE)[: _FRAMES * _RATE // FPS]
    with VirtualCamera(width, _NULL_DEVICE) as camera:
        settings = camera.fit_settings(Settings(framing="bust"), avatar)
        animator = Animator(avatar, settings, weights=weights, backend="cpu")

        def speak() -> None:
            for frame in animator.feed(speech, _RATE):
                camera.send(frame.image)

        return median_ms(speak, 3) / _FRAMES
