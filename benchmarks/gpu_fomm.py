"""The papers' generator at its published size, and its kernels, beside torch on the same GPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import torch

from ..engine import Avatar
from ..engine.backends.gpu_networks import FOMM_BATCH, runtimes
from ..engine.fomm.generator import FommGenerator
from ..engine.fomm.gpu_generator import GpuFommGenerator
from ..engine.fomm.models import FommModels
from ..engine.render.probe_frame import probe_avatar
from ..engine.settings import ViewSettings
from ..engine.weights.folder import FONT
from ..kernels import fomm
from ..kernels.cuda.device import Buffer, Gpu, Stream
from ..kernels.cuda.fomm import SOURCE, FommKernels
from ..networks.fomm import DOWNSCALE, PUBLISHED, Encoding, Sizes
from ..testing.untrained import UntrainedFomm, mid_word
from .timing import median_ms

_REPEATS = 50
_IN_A_GRAPH = 20  # launches of a kernel, so that the graph's own launch hardly counts


def measure(gpu: Gpu, sizes: Sizes = PUBLISHED) -> Iterator[str]:
    yield from kernel_figures(gpu, sizes)
    avatar = probe_avatar()
    networks = UntrainedFomm(sizes, avatar, "cuda")
    with networks.exported(FONT) as font:
        for models in (replace(font, name="font"), replace(font, name="landmark-ll", sees="ll")):
            yield from generator_figures(gpu, networks.cuda(), models, avatar)


def generator_figures(
    gpu: Gpu, networks: UntrainedFomm, models: FommModels, avatar: Avatar
) -> Iterator[str]:
    """From a motion to bytes on the host, with the source's encoding cached on both sides."""
    host, view = FommGenerator(models), ViewSettings(models.side)
    scene, motion = host.prepare(avatar, view), mid_word(avatar, networks.sizes.keypoints)
    (expected,) = host.render([(scene, motion)])

    def eager(count: int) -> float:
        """torch's defaults, which allow TF32. It makes only the square, and pastes nothing."""
        *encoding, source = (torch.tensor(np.repeat(a, count, 0)).cuda() for a in scene.source)

        def paint() -> object:
            driving = torch.from_numpy(np.stack([scene.place(motion).driving for _ in source]))
            if models.sees == FONT:
                keypoints = driving.cuda()[:, 0]
            else:
                keypoints = networks.detector(driving.cuda().movedim(-1, 1).contiguous() / 255)
            frames = networks.generator.paint(Encoding(*encoding), source, keypoints)
            return (255 * frames).round().byte().movedim(1, -1).contiguous().cpu()

        return median_ms(paint, _REPEATS) / count

    baselines = {count: eager(count) for count in (1, FOMM_BATCH)}
    for runtime in runtimes(gpu):
        generator = GpuFommGenerator(models, gpu, runtime.open)
        job = generator.prepare(avatar, view), motion
        for count, baseline in baselines.items():
            time = median_ms(partial(generator.render, [job] * count), _REPEATS) / count
            match = cv2.PSNR(generator.render([job] * count)[-1], expected)
            yield (
                f"Paper-size {models.name} by {runtime.name}, batch of {count}: {time:.2f} ms a "
                f"frame, {baseline / time:.1f} times as fast as eager FP32 torch "
                f"({baseline:.2f} ms); {match:.0f} dB from the CPU's frame"
            )


def kernel_figures(gpu: Gpu, sizes: Sizes) -> Iterator[str]:
    """The references are captured in a CUDA graph too, so Python's time is on neither side."""
    side, channels, stream = sizes.side // DOWNSCALE, 4 * sizes.generator_width, Stream(gpu)
    kernels = FommKernels(gpu, stream, sizes.keypoints, (side, side))
    for count in (1, FOMM_BATCH):
        guide, features, logits = (
            torch.randn(count, depth, side, side, device="cuda")
            for depth in (3, channels, sizes.keypoints + 2)
        )
        source = torch.tensor([0.0, 0, 1, 0, 0, 1]) + 0.2 * torch.randn(count, sizes.keypoints, 6)
        source, driving = source.cuda(), (source + 0.05 * torch.randn_like(source)).cuda()
        packed = [image.permute(0, 2, 3, 1).contiguous() for image in (features.half(), guide)]
        rows = [
            tuple(part[frame].data_ptr() for part in (*packed, source)) for frame in range(count)
        ]
        table = gpu.upload(np.array(rows, SOURCE)), gpu.upload(driving.cpu().numpy())
        masks = gpu.upload(logits.permute(0, 2, 3, 1).half().cpu().numpy())
        result = Buffer(gpu, 2 * count * side * side * max(channels, 4 * sizes.keypoints + 4))
        pairs = {
            "motion_planes": (
                partial(kernels.motion_planes, count, result, *table),
                partial(fomm.motion_planes, guide, source, driving),
            ),
            "occluded_warp": (
                partial(kernels.occluded_warp, count, result, *table, masks, channels),
                partial(fomm.occluded_warp, features, logits, source, driving),
            ),
        }
        for name, (kernel, reference) in pairs.items():
            theirs, ours = _torch_microseconds(reference), _microseconds(stream, kernel)
            yield (
                f"Kernel {name}, batch of {count}: {ours:.1f} µs, "
                f"{theirs / ours:.1f} times as fast as its torch reference"
            )


def _microseconds(stream: Stream, launch: Callable[[], object]) -> float:
    replay = stream.capture(lambda: [launch() for _ in range(_IN_A_GRAPH)])
    return 1000 * median_ms(lambda: (replay(), stream.wait()), 20) / _IN_A_GRAPH


def _torch_microseconds(work: Callable[[], object]) -> float:
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(_IN_A_GRAPH):
            work()
    return 1000 * median_ms(lambda: (graph.replay(), torch.cuda.synchronize()), 20) / _IN_A_GRAPH
