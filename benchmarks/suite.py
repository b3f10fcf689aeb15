"""The main speed figures, as lines of text."""

import os
import platform
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from ..engine import Avatar
from ..engine.backend_selection import Backend, select_backend
from ..engine.weights import Weights
from . import frames, webcam
from .commands import time_render
from .latency import measure_latency
from .timing import cpu_reference_ms, median_ms

_SIZES = (256, 512, 1024)


def core_figures(picture: Path, folder: Path | None, backend: Backend = "cpu") -> Iterator[str]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        weights, avatar, unit = Weights.load(folder), Avatar.load(picture), cpu_reference_ms()
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        yield f"{machine}; running on {select_backend(weights, backend)}"
        yield f"Yardstick (1024x1024 FP32 matrix product, one core): {unit:.1f} ms"
        for size in _SIZES:
            time = frames.sound_to_frame(avatar, weights, size, backend)
            yield (
                f"Sound to frame at {size}: {time:.2f} ms, {time / unit:.3f} of the yardstick, "
                f"{1000 / time:.0f} fps"
            )
        yield f"Of which the audio driver: {frames.driver_step(avatar, weights):.2f} ms"
        for size in _SIZES:
            warp = frames.warp_beside_opencv(avatar, weights, size)
            yield (
                f"Warp and composite at {size}: {warp.ours:.2f} ms, "
                f"{warp.opencv / warp.ours:.1f} times as fast as OpenCV's remap and blend"
            )
        yield f"Rigging the picture: {median_ms(lambda: Avatar.load(picture), 3):.0f} ms"


def paper_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    if not (find_spec("torch") and find_spec("onnx")):
        yield "The papers' generator is left out: it needs the train extra"
        return
    from . import fomm

    yield from fomm.fomm_metrics(picture, folder)


def webcam_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        unit = cpu_reference_ms()
        time = webcam.camera_to_frame(Avatar.load(picture), Weights.load(folder), _SIZES[0])
    yield (
        f"Webcam picture to frame at {_SIZES[0]}: {time:.1f} ms of CPU time, "
        f"{time / unit:.2f} of the yardstick ({unit:.1f} ms), {1000 / time:.0f} fps on one core"
    )


def render_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    first = time_render(picture, folder, 10, 512, first_run=True)
    usual = time_render(picture, folder, 10, 512)
    yield f"render, 10 s at 512: {usual.seconds:.1f} s; {first.seconds:.1f} s on the first run"
    for minutes in (1, 10):
        run = time_render(picture, folder, 60 * minutes, 256)
        speed = 60 * minutes / run.seconds
        yield f"render, {minutes} min at 256: {speed:.1f} times real time, {run.megabytes:.0f} MB"


def latency_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    latency = measure_latency(Avatar.load(picture), weights=Weights.load(folder))
    yield (
        f"Microphone to pixel in Chromium: median {latency.median:.0f} ms, "
        f"95th percentile {latency.p95:.0f} ms, {latency.shown:.1%} of frames shown"
    )
