"""The FOMM generator at its published size, and its kernels, beside torch on the same GPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import torch

from ..engine import Avatar
from ..engine.backend_selection import probe_avatar
from ..engine.backends.gpu_networks import runtimes
from ..engine.fomm.generator import FommGenerator
from ..engine.fomm.gpu_generator import GpuFommGenerator
from ..engine.fomm.models import FommModels
from ..engine.settings import ViewSettings
from ..engine.weights.folder import FOMM_BATCH, FONT
from ..kernels import fomm
from ..kernels.cuda.device import Buffer, Gpu, Stream
from ..kernels.cuda.fomm import SOURCE_RECORD, FommKernels
from ..networks.fomm import DOWNSCALE, PUBLISHED, Encoding, Sizes
from ..testing.untrained import UntrainedFomm, speaking_motion
from .gpu_kernels import graph_microseconds, torch_microseconds
from .timing import median_ms

_REPEATS = 50


def measure(gpu: Gpu, sizes: Sizes = PUBLISHED) -> Iterator[str]:
    yield from _kernel_metrics(gpu, sizes)
    avatar = probe_avatar()
    networks = UntrainedFomm(sizes, avatar, "cuda")
    with networks.exported(FONT) as font:
        for models in (replace(font, name="font"), replace(font, name="landmark-ll", sees="ll")):
            yield from _generator_metrics(gpu, networks.cuda(), models, avatar)


def _generator_metrics(
    gpu: Gpu, networks: UntrainedFomm, models: FommModels, avatar: Avatar
) -> Iterator[str]:
    """From a motion to bytes on the host, with the source's encoding cached on both sides."""
    host, view = FommGenerator(models), ViewSettings(models.side)
    scene, motion = host.prepare(avatar, view), speaking_motion(avatar, networks.sizes.keypoints)
    (expected,) = host.render([(scene, motion)])

    def eager(count: int) -> float:
        """With torch's defaults, which allow TF32. Only the crop is generated; none is pasted."""
        *encoding, source = (torch.tensor(np.repeat(a, count, 0)).cuda() for a in scene.source)

        def generate() -> object:
            driving = torch.from_numpy(
                np.stack([scene.frame_params(motion).driving for _ in source])
            )
            if models.sees == FONT:
                keypoints = driving.cuda()[:, 0]
            else:
                keypoints = networks.detector(driving.cuda().movedim(-1, 1).contiguous() / 255)
            frames = networks.generator.decode(Encoding(*encoding), source, keypoints)
            return (255 * frames).round().byte().movedim(1, -1).contiguous().cpu()

        return median_ms(generate, _REPEATS) / count

    baselines = {count: eager(count) for count in (1, FOMM_BATCH)}
    for runtime in runtimes(gpu):
        generator = GpuFommGenerator(models, gpu, runtime.open)
        job = generator.prepare(avatar, view), motion
        for count, baseline in baselines.items():
            time = median_ms(partial(generator.render, [job] * count), _REPEATS) / count
            psnr = cv2.PSNR(generator.render([job] * count)[-1], expected)
            yield (
                f"Published-size {models.name} by {runtime.name}, batch of {count}: {time:.2f} ms "
                f"a frame, {baseline / time:.1f} times as fast as eager FP32 torch "
                f"({baseline:.2f} ms); {psnr:.0f} dB from the CPU's frame"
            )


def _kernel_metrics(gpu: Gpu, sizes: Sizes) -> Iterator[str]:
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
        table = gpu.upload(np.array(rows, SOURCE_RECORD)), gpu.upload(driving.cpu().numpy())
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
            torch_us, kernel_us = torch_microseconds(reference), graph_microseconds(stream, kernel)
            yield (
                f"Kernel {name}, batch of {count}: {kernel_us:.1f} µs, "
                f"{torch_us / kernel_us:.1f} times as fast as its torch reference"
            )
