"""Launches `fomm.cu` and `paste.cu`. The dtypes below mirror their structs."""

from collections.abc import Iterable

import numpy as np

from ..inputs import Float32
from ..paste import PasteAssets, tap_count
from .device import Buffer, Gpu, Stream, ceil_div

SOURCE_RECORD = np.dtype([(name, np.uint64) for name in ("features", "guide", "keypoints")])
PASTE_JOB = np.dtype(
    [
        *((name, np.uint64) for name in ("frame", "person", "background", "head_weight")),
        *((name, np.int32) for name in ("width", "height", "channels", "pad", "taps", "covers")),
        ("feather", np.float32),
        ("to_crop", np.float32, (2, 3)),
        ("to_rest", np.float32, (2, 3)),
    ],
    align=True,
)
CHANNEL_GROUP = 8  # The features' channels must be a multiple of this.
_BLOCK = 128
_THREADS_PER_PIXEL = 8  # Together these threads read one cache line of a pixel's channels.
_PASTE_BLOCKS = 512


def paste_job(
    buffers: Iterable[Buffer | int], assets: PasteAssets, to_crop: Float32, to_rest: Float32
) -> tuple[object, ...]:
    """A row of PASTE_JOB. `buffers` are the output frame, then the assets' three images."""
    height, width = assets.head_weight.shape
    sizes = width, height, assets.channels, assets.pad, tap_count(to_crop)
    options = assets.covers_background, assets.feather
    return *map(int, buffers), *sizes, *options, to_crop, to_rest


class FommKernels:
    """Each method queues a batch of `frames`. `shape` is the flow field's height and width."""

    def __init__(
        self, gpu: Gpu, stream: Stream | int, keypoints: int, shape: tuple[int, int]
    ) -> None:
        self._stream, self._keypoints, (self._height, self._width) = stream, keypoints, shape
        self._planes = gpu.kernel("fomm.cu", "motion_planes")
        self._warp = gpu.kernel("fomm.cu", "occluded_warp")
        self._colours = gpu.kernel("paste.cu", "normalise")
        self._paste = gpu.kernel("paste.cu", "paste")

    def motion_planes(self, frames: int, planes: Buffer, sources: Buffer, driving: Buffer) -> None:
        grid = self._grid(frames, self._keypoints + 1)
        sizes = self._keypoints, self._width, self._height
        self._planes(self._stream, grid, _BLOCK, planes, sources, driving, *sizes)

    def occluded_warp(
        self,
        frames: int,
        warped: Buffer,
        sources: Buffer,
        driving: Buffer,
        logits: Buffer,
        channels: int,
    ) -> None:
        threads = min(_THREADS_PER_PIXEL, channels // CHANNEL_GROUP)
        sizes = self._keypoints, self._width, self._height, channels // CHANNEL_GROUP, threads
        self._warp(
            self._stream,
            self._grid(frames, threads),
            _BLOCK,
            warped,
            sources,
            driving,
            logits,
            *sizes,
        )

    def normalise(self, colours: Buffer, pixels: Buffer, count: int) -> None:
        """Converts `count` bytes to FP16 values from 0 to 1."""
        self._colours(self._stream, ceil_div(count, _BLOCK), _BLOCK, colours, pixels, count)

    def paste(self, frames: int, jobs: Buffer, crops: Buffer, side: int) -> None:
        self._paste(self._stream, (_PASTE_BLOCKS, frames), _BLOCK, jobs, crops, side)

    def _grid(self, frames: int, threads_per_pixel: int) -> tuple[int, int]:
        return ceil_div(self._height * self._width * threads_per_pixel, _BLOCK), frames
