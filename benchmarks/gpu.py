"""The GPU benchmarks, as lines of text. They need no audio, video or face-tracking library."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import cv2

from ..engine import Avatar, characters
from ..engine.backend_selection import open_gpu, probe_avatar, probe_motion, select_backend
from ..engine.face.landmark_file import read_landmarks, require_single
from ..engine.motion import Motion
from ..engine.render.generator import Generator, for_encoder
from ..engine.render.gpu_warp import GpuWarpGenerator
from ..engine.render.warp import WarpGenerator
from ..engine.settings import ViewSettings
from ..engine.weights import Weights
from ..kernels.cuda.device import Gpu
from ..kernels.inputs import BT601
from .timing import cpu_reference_ms, median_ms

_SESSIONS, _STEPS = 256, 16

Batch = Sequence[tuple[Any, Motion]]


def gpu_metrics() -> Iterator[str]:
    cv2.setNumThreads(1)
    yield f"Running on {select_backend(Weights.load(), 'cuda')}"
    yield f"CPU reference (1024x1024 FP32 matrix product, one core): {cpu_reference_ms():.1f} ms"
    gpu = open_gpu()
    yield from _frame_metrics(gpu)

    import torch

    if not torch.cuda.is_available():
        yield f"torch {torch.__version__} has no CUDA, so the baselines in torch are left out"
        return
    from . import gpu_kernels

    yield from gpu_kernels.measure(gpu)
    from . import gpu_fomm

    yield from gpu_fomm.measure(gpu)


def _frame_metrics(gpu: Gpu) -> Iterator[str]:
    """The mesh generator from a `Motion` to pixels on the host, beside one CPU core."""
    cuda, cpu = GpuWarpGenerator(gpu), WarpGenerator()
    image, points = characters.paths(characters.NAMES[0])
    avatars = (
        probe_avatar(),
        Avatar.load(image, landmarks=require_single(read_landmarks(points), points.name)),
    )
    motions = {
        avatar: [probe_motion(avatar, (i + 1) / _STEPS) for i in range(_STEPS)]
        for avatar in avatars
    }

    yield "One frame at a time, from Motion to pixels on the host:"
    for avatar in avatars:
        for size in (256, 512, 1024):
            batches: list[Batch] = [
                [
                    (generator.prepare(avatar, ViewSettings(size)), motion)
                    for motion in motions[avatar]
                ]
                for generator in (cuda, cpu)
            ]
            min_psnr = min(map(cv2.PSNR, cuda.render(batches[0]), cpu.render(batches[1])))
            cuda_ms, cpu_ms = map(_latency_ms, (cuda, cpu), batches)
            yield (
                f"  {avatar.kind} at {size}: {cuda_ms:.3f} ms; one core {cpu_ms:.2f} ms; "
                f"{cpu_ms / cuda_ms:.1f} times as fast; lowest PSNR of {_STEPS}: {min_psnr:.1f} dB"
            )

    # Every session has a scene of its own in the GPU's memory.
    jobs = [
        (
            cuda.prepare(avatar, ViewSettings(zoom=1 + session / 1e4)),
            motions[avatar][session // 2 % _STEPS],
        )
        for session, avatar in zip(range(_SESSIONS), cycle(avatars))
    ]
    as_yuv = [(for_encoder(cuda, scene, BT601), motion) for scene, motion in jobs]
    yield f"{_SESSIONS} sessions at 256, half photos and half drawings, batch {cuda.max_batch}:"
    for name, batch in (("RGB or RGBA", jobs), ("I420", as_yuv)):
        one, two = (_throughput_fps(cuda, batch, threads) for threads in (1, 2))
        yield f"  {name}: {one:,.0f} fps from one thread; {two:,.0f} from two"


def _latency_ms(generator: Generator[Any], batch: Batch) -> float:
    pairs = cycle(batch)
    return median_ms(lambda: generator.render([next(pairs)]), 10 * _STEPS)


def _throughput_fps(generator: Generator[Any], jobs: Batch, threads: int) -> float:
    batches = [jobs[i : i + generator.max_batch] for i in range(0, len(jobs), generator.max_batch)]
    with ThreadPoolExecutor(threads) as workers:
        time = median_ms(lambda: list(workers.map(generator.render, batches)), 25)
    return 1000 * len(jobs) / time
