"""Renders a batch of the mesh generator's frames as one CUDA graph, in preallocated memory."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..inputs import (
    BACKDROP,
    DRAW_PARAMS,
    MAX_EDGE_POINTS,
    MAX_PARTS,
    DrawParams,
    YuvMatrix,
    record,
)
from .assets import DeviceAssets
from .device import Buffer, Gpu, PinnedPool, Stream, ceil_div

BATCH_SIZES = (1, 4, 16, 64)  # A batch is padded to one of these with empty jobs.
MAX_PIXELS = 2048 * 2048  # of a batch: the largest frame, or 64 frames of 256x256
_MAX_IDS = 4 * MAX_PIXELS  # pixels times layers, in a batch of more than one frame
_MAX_VERTICES = 2**18  # of a batch
_JOB = record(("addresses", "u8", 5), ("matrix", "f4", 2), ("params", DRAW_PARAMS))
_OUTLINES_SIZE = 2 * MAX_PARTS * (32 + 16 * MAX_EDGE_POINTS)  # bytes of `Outlines` in `warp.cu`
_BLOCK = 128
_MAX_GRAPHS = 128
# The frames of a batch up to this size are copied to pageable memory, which a fork can read too.
_MAX_COPIED = 8


class RenderTarget:
    """The assets of a frame, and its pixel format: RGB or RGBA, or I420 if there is a `matrix`."""

    def __init__(self, assets: DeviceAssets, matrix: YuvMatrix | None = None) -> None:
        self.assets, self.matrix = assets, matrix
        height, width = (side + side % 2 for side in assets.shape[:2])
        self.pixels = height * width
        self.ids = self.pixels * assets.layers  # the size of its visibility buffer
        self.shape = (height * 3 // 2, width) if matrix else assets.shape
        self.size = ceil_div(int(np.prod(self.shape)), 4) * 4  # bytes, aligned to a word


class GraphKey(NamedTuple):
    """All that a graph depends on. Sizes are rounded up, so that few graphs serve all batches."""

    slots: int
    pixels: int
    ids: int
    yuv: bool


class BatchContext:
    """A stream and the memory of one batch. One thread at a time writes `params` and renders."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.stream, slots = gpu, Stream(gpu), BATCH_SIZES[-1]
        self._flow, self._yuv = gpu.kernel("flow.cu", "flow"), gpu.kernel("yuv.cu", "yuv")
        self._rasterise, self._shade = (gpu.kernel("warp.cu", k) for k in ("rasterise", "shade"))
        self._host_jobs = gpu.pinned((slots,), _JOB)
        self._addresses, self._matrices = self._host_jobs["addresses"], self._host_jobs["matrix"]
        self.params = [DrawParams.at(self._host_jobs["params"], slot) for slot in range(slots)]
        self.jobs, self.points = Buffer(gpu, self._host_jobs.nbytes), Buffer(gpu, 8 * _MAX_VERTICES)
        self._outlines = Buffer(gpu, slots * _OUTLINES_SIZE)
        self._triangle_ids, self._rgb, self._output = (
            Buffer(gpu, 4 * MAX_PIXELS) for _ in range(3)
        )
        self._id_capacity = MAX_PIXELS  # grows for layered frames
        self._staging = gpu.pinned((4 * MAX_PIXELS,), np.uint8)
        self._graphs: dict[GraphKey, Callable[[], None]] = {}  # least recently used first
        # Given a batch size, queues further kernels before the conversion to I420.
        self.post_process: Callable[[int], None] | None = None

    def render(self, targets: Sequence[RenderTarget]) -> list[NDArray[np.uint8]]:
        """A new image for each target, from its slot's `params`. `count_fitting` is the limit."""
        key = self.assign_buffers(targets)
        graph = self._graphs.pop(key, None) or self.stream.capture(lambda: self._queue(key))
        self._graphs[key] = graph
        if len(self._graphs) > _MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        graph()
        size = sum(target.size for target in targets)
        pooled = self._pool.allocate(size) if len(targets) > _MAX_COPIED else None
        host = self._staging[:size] if pooled is None else pooled
        self.stream.copy_out(host, self._output)
        self.stream.wait()
        images, start = [], 0
        for target in targets:
            images.append(np.ndarray(target.shape, np.uint8, host, start))
            start += target.size
        return [image.copy() for image in images] if pooled is None else images

    def assign_buffers(self, targets: Sequence[RenderTarget]) -> GraphKey:
        """Writes into each job the addresses of its ranges of the batch's buffers."""
        id_count = _round_up(sum(target.ids for target in targets))
        if id_count > self._id_capacity:
            self._graphs.clear()  # A graph holds the address of the buffer that it clears.
            self._triangle_ids, self._id_capacity = Buffer(self.gpu, 4 * id_count), id_count
        addresses, vertices, pixels, ids, size, yuv = [], 0, 0, 0, 0, False
        for slot, target in enumerate(targets):
            output = self._output.address + size
            images = output, 0
            if target.matrix:
                self._matrices[slot], yuv = target.matrix, True
                images = self._rgb.address + 4 * pixels, output
            scratch = self.points.address + 8 * vertices, self._triangle_ids.address + 4 * ids
            addresses.append((target.assets.address, *scratch, *images))
            vertices += target.assets.vertices
            pixels += target.pixels
            ids += target.ids
            size += target.size
        if pixels > MAX_PIXELS or vertices > _MAX_VERTICES:
            raise ValueError(f"{pixels} pixels and {vertices} vertices are too many for one batch")
        self._addresses[: len(targets)], self._addresses[len(targets) :] = addresses, 0
        slots = next(slots for slots in BATCH_SIZES if slots >= len(targets))
        return GraphKey(slots, _round_up(pixels), id_count, yuv)

    # Each grid is sized for a typical mesh. Grid-stride loops cover a larger mesh.
    def flow(self, key: GraphKey) -> None:
        self._flow(self.stream, (8, key.slots), _BLOCK, self.jobs)

    def warp(self, key: GraphKey, keep_warped: bool) -> None:
        self.stream.clear(self._triangle_ids, 4 * key.ids)
        frame_pixels = key.pixels // key.slots
        log2_columns = 2 if frame_pixels < 512 * 512 else 3
        grid = 44 << log2_columns, key.slots
        self._rasterise(self.stream, grid, _BLOCK, self.jobs, self._outlines, log2_columns)
        grid = ceil_div(frame_pixels, _BLOCK * (1 if key.slots == 1 else 2)), key.slots
        self._shade(self.stream, grid, _BLOCK, self.jobs, self._outlines, keep_warped)

    def yuv(self, key: GraphKey) -> None:
        grid = ceil_div(key.pixels, 4 * key.slots * _BLOCK), key.slots
        self._yuv(self.stream, grid, _BLOCK, self.jobs, float(BACKDROP))

    def _queue(self, key: GraphKey) -> None:
        self.stream.copy_in(self.jobs, self._host_jobs[: key.slots])
        self.flow(key)
        self.warp(key, keep_warped=self.post_process is not None)
        if self.post_process:
            self.post_process(key.slots)
        if key.yuv:
            self.yuv(key)

    @cached_property
    def _pool(self) -> PinnedPool:
        return PinnedPool(self.gpu)


def count_fitting(targets: Sequence[RenderTarget]) -> int:
    """How many of the first targets fit in one batch."""
    vertices = pixels = ids = 0
    for count, target in enumerate(targets):
        vertices, pixels = vertices + target.assets.vertices, pixels + target.pixels
        ids += target.ids
        too_large = pixels > MAX_PIXELS or vertices > _MAX_VERTICES or ids > _MAX_IDS
        if count == BATCH_SIZES[-1] or (count and too_large):
            return count
    return len(targets)


def _round_up(count: int) -> int:
    """Rounds up to four significant bits, which adds an eighth at most."""
    step = 1 << max(count.bit_length() - 4, 0)
    return ceil_div(count, step) * step
