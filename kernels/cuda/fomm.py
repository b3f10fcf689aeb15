"""Launching `fomm.cu` and `paste.cu`. The dtypes are their structs."""

from collections.abc import Iterable

import numpy as np

from ..inputs import Float32
from ..paste import Surround, taps
from .device import Buffer, Gpu, Stream, blocks

SOURCE = np.dtype([(name, np.uint64) for name in ("features", "guide", "keypoints")])
PASTE = np.dtype(
    [
        *((name, np.uint64) for name in ("frame", "person", "background", "head")),
        *((name, np.int32) for name in ("width", "height", "channels", "pad", "taps", "covers")),
        ("feather", np.float32),
        ("to_square", np.float32, (2, 3)),
        ("to_rest", np.float32, (2, 3)),
    ],
    align=True,
)
GROUP = 8  # The features' channels must be a multiple of this.
_BLOCK = 128
_LANES = 8  # threads that share a pixel's channels: together they read one line of the cache
_PASTE_BLOCKS = 512


def paste_job(
    buffers: Iterable[Buffer | int], surround: Surround, to_square: Float32, to_rest: Float32
) -> tuple[object, ...]:
    """A row of PASTE. `buffers` are the frame's place, then the surround's three images."""
    height, width = surround.head.shape
    sizes = width, height, surround.channels, surround.pad, taps(to_square)
    return *map(int, buffers), *sizes, surround.covers, surround.feather, to_square, to_rest


class FommKernels:
    """Each call queues a batch of `frames`. `shape` is the motion's height and width."""

    def __init__(
        self, gpu: Gpu, stream: Stream | int, keypoints: int, shape: tuple[int, int]
    ) -> None:
        self._stream, self._keypoints, (self._height, self._width) = stream, keypoints, shape
        self._planes = gpu.kernel("fomm.cu", "motion_planes")
        self._warp = gpu.kernel("fomm.cu", "occluded_warp")
        self._colours = gpu.kernel("paste.cu", "unit_colours")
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
        lanes = min(_LANES, channels // GROUP)
        sizes = self._keypoints, self._width, self._height, channels // GROUP, lanes
        self._warp(
            self._stream,
            self._grid(frames, lanes),
            _BLOCK,
            warped,
            sources,
            driving,
            logits,
            *sizes,
        )

    def unit_colours(self, colours: Buffer, pixels: Buffer, count: int) -> None:
        """`count` bytes, as FP16 from 0 to 1."""
        self._colours(self._stream, blocks(count, _BLOCK), _BLOCK, colours, pixels, count)

    def paste(self, frames: int, jobs: Buffer, squares: Buffer, side: int) -> None:
        self._paste(self._stream, (_PASTE_BLOCKS, frames), _BLOCK, jobs, squares, side)

    def _grid(self, frames: int, threads_a_pixel: int) -> tuple[int, int]:
        return blocks(self._height * self._width * threads_a_pixel, _BLOCK), frames
