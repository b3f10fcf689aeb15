"""The shipped generator on a GPU, from Motion to pixels on the host, beside one CPU core."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import cv2

from ..engine import Avatar, characters
from ..engine.face.landmark_file import read_landmarks, require_single
from ..engine.motion import Motion
from ..engine.render.generator import Generator, for_encoder
from ..engine.render.gpu_warp import GpuWarpGenerator
from ..engine.render.probe_frame import probe_avatar, probe_motion
from ..engine.render.warp import WarpGenerator
from ..engine.settings import ViewSettings
from ..kernels.cuda.device import Gpu
from ..kernels.inputs import BT601
from .timing import median_ms

_SESSIONS, _STEPS = 256, 16

Batch = Sequence[tuple[Any, Motion]]


def measure(gpu: Gpu) -> Iterator[str]:
    ours, cpu = GpuWarpGenerator(gpu), WarpGenerator()
    picture, points = characters.paths(characters.NAMES[0])
    kinds = (
        probe_avatar(),
        Avatar.load(picture, landmarks=require_single(read_landmarks(points), points.name)),
    )
    motions = {
        avatar: [probe_motion(avatar, (i + 1) / _STEPS) for i in range(_STEPS)] for avatar in kinds
    }

    yield "One frame at a time, from Motion to pixels on the host:"
    for avatar in kinds:
        for size in (256, 512, 1024):
            batches: list[Batch] = [
                [
                    (generator.prepare(avatar, ViewSettings(size)), motion)
                    for motion in motions[avatar]
                ]
                for generator in (ours, cpu)
            ]
            least = min(map(cv2.PSNR, ours.render(batches[0]), cpu.render(batches[1])))
            own, other = map(_one_at_a_time, (ours, cpu), batches)
            yield (
                f"  {avatar.kind} at {size}: {own:.3f} ms; one core {other:.2f} ms; "
                f"{other / own:.1f} times as fast; the least alike of {_STEPS}: {least:.1f} dB"
            )

    # Every session has a scene of its own in the GPU's memory.
    tick = [
        (
            ours.prepare(avatar, ViewSettings(zoom=1 + session / 1e4)),
            motions[avatar][session // 2 % _STEPS],
        )
        for session, avatar in zip(range(_SESSIONS), cycle(kinds))
    ]
    as_yuv = [(for_encoder(ours, scene, BT601), motion) for scene, motion in tick]
    yield f"{_SESSIONS} sessions at 256, half photos and half drawings, in batches of {ours.max_batch}:"  # noqa: E501
    for name, batch in (("RGB or RGBA", tick), ("YUV", as_yuv)):
        one, two = (_frames_a_second(ours, batch, threads) for threads in (1, 2))
        yield f"  {name}: {one:,.0f} fps from one thread; {two:,.0f} from two"


def _one_at_a_time(generator: Generator[Any], batch: Batch) -> float:
    pairs = cycle(batch)
    return median_ms(lambda: generator.render([next(pairs)]), 10 * _STEPS)


def _frames_a_second(generator: Generator[Any], tick: Batch, threads: int) -> float:
    batches = [tick[i : i + generator.max_batch] for i in range(0, len(tick), generator.max_batch)]
    with ThreadPoolExecutor(threads) as workers:
        time = median_ms(lambda: list(workers.map(generator.render, batches)), 25)
    return 1000 * len(tick) / time
