"""All the GPU's figures, as lines of text. They need no audio, video or face-tracking library."""

from collections.abc import Iterator

import cv2

from ..engine.backend_selection import open_gpu, select_backend
from ..engine.weights import Weights
from . import gpu_frames
from .timing import cpu_reference_ms


def gpu_metrics() -> Iterator[str]:
    cv2.setNumThreads(1)
    yield f"Running on {select_backend(Weights.load(), 'cuda')}"
    yield f"Yardstick (1024x1024 FP32 matrix product, one core): {cpu_reference_ms():.1f} ms"
    gpu = open_gpu()
    yield from gpu_frames.measure(gpu)

    import torch

    if not torch.cuda.is_available():
        yield f"torch {torch.__version__} has no CUDA, so the baselines in torch are left out"
        return
    from . import gpu_kernels

    yield from gpu_kernels.measure(gpu)
    from . import gpu_fomm

    yield from gpu_fomm.measure(gpu)
