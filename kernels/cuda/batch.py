"""A stream with all the memory for one batch of frames, which it draws as one CUDA graph."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..inputs import BACKDROP, DRAW_PARAMS, MAX_EDGE_POINTS, MAX_PARTS, DrawParams, YuvMatrix
from .device import Buffer, Gpu, Stream, blocks
from .figure import DeviceAssets, struct
from .lending import PinnedPool
from .network import Network
from .tiles import Tiles

SLOTS = (1, 4, 16, 64)  # A batch is filled up to one of these with jobs that do nothing.
PIXELS = 2048 * 2048  # of a batch: the largest frame, or 64 of 256 pixels
_VERTICES = 2**18  # of a batch
_JOB = struct(("addresses", "u8", 5), ("matrix", "f4", 2), ("plan", DRAW_PARAMS))
_OUTLINES = 2 * MAX_PARTS * (32 + 16 * MAX_EDGE_POINTS)  # bytes, as in `warp.cu`
_BLOCK = 128
_GRAPHS_KEPT = 128
# Frames of a batch no larger come back in ordinary memory, which a forked process can read too.
_MOST_COPIED = 8


class Output:
    """A figure, and the form in which its frames come back: with a matrix, as YUV planes."""

    def __init__(self, figure: DeviceAssets, matrix: YuvMatrix | None = None) -> None:
        self.figure, self.matrix = figure, matrix
        height, width = (side + side % 2 for side in figure.shape[:2])
        self.pixels = height * width
        self.shape = (height * 3 // 2, width) if matrix else figure.shape
        self.size = blocks(int(np.prod(self.shape)), 4) * 4  # bytes, so that words are aligned


class GraphKey(NamedTuple):
    """All that a graph depends on. Pixels are rounded up, so that few graphs serve all batches."""

    slots: int
    pixels: int
    yuv: bool


class BatchContext:
    """One thread at a time writes `plans` and each of the `tiles`, and then calls `draw`."""

    def __init__(self, gpu: Gpu, painters: Iterable[tuple[Network, tuple[int, int]]] = ()) -> None:
        self._gpu, self.stream = gpu, Stream(gpu)
        self._flow, self._yuv = gpu.kernel("flow.cu", "flow"), gpu.kernel("yuv.cu", "yuv")
        self._cover, self._shade = gpu.kernel("warp.cu", "cover"), gpu.kernel("warp.cu", "shade")
        self._written = gpu.pinned((SLOTS[-1],), _JOB)
        self._addresses, self._matrices = self._written["addresses"], self._written["matrix"]
        self.plans = [DrawParams.of(self._written["plan"], slot) for slot in range(SLOTS[-1])]
        self.jobs, self.points = Buffer(gpu, self._written.nbytes), Buffer(gpu, 8 * _VERTICES)
        self._outlines = Buffer(gpu, SLOTS[-1] * _OUTLINES)
        self._owners, self._images, self._finished = (Buffer(gpu, 4 * PIXELS) for _ in range(3))
        self._returned = gpu.pinned((4 * PIXELS,), np.uint8)
        self.tiles = [Tiles(gpu, self.stream, *painter, SLOTS) for painter in painters]
        self._graphs: dict[GraphKey, Callable[[], None]] = {}

    def draw(self, outputs: Sequence[Output]) -> list[NDArray[np.uint8]]:
        """A new image for each output, by its plan. They must not be more than `count_fitting`."""
        load = self.lay_out(outputs)
        graph = self._graphs.pop(load, None) or self.stream.capture(lambda: self._queue(load))
        self._graphs[load] = graph
        if len(self._graphs) > _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        graph()
        size = sum(output.size for output in outputs)
        loan = self._lender.borrow(size) if len(outputs) > _MOST_COPIED else None
        returned = self._returned[:size] if loan is None else loan
        self.stream.copy_out(returned, self._finished)
        self.stream.wait()
        images, start = [], 0
        for output in outputs:
            images.append(np.ndarray(output.shape, np.uint8, returned, start))
            start += output.size
        return [image.copy() for image in images] if loan is None else images

    @cached_property
    def _lender(self) -> PinnedPool:
        return PinnedPool(self._gpu)

    def lay_out(self, outputs: Sequence[Output]) -> GraphKey:
        """Give each frame its share of the buffers."""
        addresses, vertices, pixels, size, yuv = [], 0, 0, 0, False
        for slot, output in enumerate(outputs):
            finished = self._finished.address + size
            images = finished, 0
            if output.matrix:
                self._matrices[slot], yuv = output.matrix, True
                images = self._images.address + 4 * pixels, finished
            scratch = self.points.address + 8 * vertices, self._owners.address + 4 * pixels
            addresses.append((output.figure.address, *scratch, *images))
            vertices += output.figure.vertices
            pixels += output.pixels
            size += output.size
        if pixels > PIXELS or vertices > _VERTICES:
            raise ValueError(f"{pixels} pixels and {vertices} vertices are too many for one batch")
        self._addresses[: len(outputs)], self._addresses[len(outputs) :] = addresses, 0
        slots = next(slots for slots in SLOTS if slots >= len(outputs))
        return GraphKey(slots, _rounded_up(pixels), yuv)

    # Each grid suits a usual figure. Its threads take more than one item of a larger one.
    def flow(self, load: GraphKey) -> None:
        self._flow(self.stream, (8, load.slots), _BLOCK, self.jobs)

    def warp(self, load: GraphKey, keep_warped: bool) -> None:
        self.stream.clear(self._owners, 4 * load.pixels)
        each = load.pixels // load.slots
        doublings = 2 if each < 512 * 512 else 3
        grid = 44 << doublings, load.slots
        self._cover(self.stream, grid, _BLOCK, self.jobs, self._outlines, doublings)
        grid = blocks(each, _BLOCK * (1 if load.slots == 1 else 2)), load.slots
        self._shade(self.stream, grid, _BLOCK, self.jobs, self._outlines, keep_warped)

    def yuv(self, load: GraphKey) -> None:
        grid = blocks(load.pixels, 4 * load.slots * _BLOCK), load.slots
        self._yuv(self.stream, grid, _BLOCK, self.jobs, float(BACKDROP))

    def _queue(self, load: GraphKey) -> None:
        self.stream.copy_in(self.jobs, self._written[: load.slots])
        self.flow(load)
        self.warp(load, keep_warped=bool(self.tiles))
        for tiles in self.tiles:
            tiles.send(load.slots)
            tiles.gather(self.jobs, load.slots)
        for tiles in self.tiles:
            tiles.paint[load.slots]()
            tiles.retouch(self.jobs, load.slots)
        if load.yuv:
            self.yuv(load)


def count_fitting(outputs: Sequence[Output]) -> int:
    """How many of the first outputs a lane can draw at once."""
    vertices = pixels = 0
    for count, output in enumerate(outputs):
        vertices, pixels = vertices + output.figure.vertices, pixels + output.pixels
        if count == SLOTS[-1] or (count and (pixels > PIXELS or vertices > _VERTICES)):
            return count
    return len(outputs)


def _rounded_up(count: int) -> int:
    """To four significant bits, which adds an eighth at most."""
    step = 1 << max(count.bit_length() - 4, 0)
    return blocks(count, step) * step
