"""The painter on a GPU: its buffers, and the launches of `painter.cu` round its network."""

from collections.abc import Iterable

import numpy as np

from ..inputs import record
from .batch import BATCH_SIZES, BatchContext
from .device import Buffer, GpuNetwork, ceil_div

_INPUT_PLANES, _OUTPUT_PLANES, _BLOCK = 12, 6, 128
_TILE_PARAMS = record(("to_frame", "f4", (2, 3)), ("to_tile", "f4", (2, 3)), ("strength", "f4"))


class TileBatch:
    """One tile of each frame of a batch. The caller writes `params` and the last six `planes`."""

    def __init__(self, context: BatchContext, network: GpuNetwork, shape: tuple[int, int]) -> None:
        gpu, stream = context.gpu, context.stream
        self._stream, self._jobs, self._shape = stream, context.jobs, shape
        self._gather, self._retouch = (gpu.kernel("painter.cu", k) for k in ("gather", "retouch"))
        self._blocks = ceil_div(2 * shape[0] * shape[1], _BLOCK)
        self.params = gpu.pinned((BATCH_SIZES[-1],), _TILE_PARAMS)
        self.planes = gpu.pinned((BATCH_SIZES[-1], _INPUT_PLANES, *shape), np.float32)
        self._params, self._planes = gpu.upload(self.params), gpu.upload(self.planes)
        self._maps = Buffer(gpu, self.planes.nbytes // _INPUT_PLANES * _OUTPUT_PLANES)
        # Binding can take seconds, so every batch size is bound before the first frame.
        self.infer = {n: network.bind(stream, n, [self._planes], [self._maps]) for n in BATCH_SIZES}

    def upload(self, count: int) -> None:
        self._stream.copy_in(self._params, self.params[:count])
        self._stream.copy_in(self._planes, self.planes[:count])

    def gather(self, count: int) -> None:
        buffers = self._jobs, self._params, self._planes
        self._gather(self._stream, (self._blocks, count), _BLOCK, *buffers, *self._shape)

    def retouch(self, count: int) -> None:
        buffers = self._jobs, self._params, self._maps
        self._retouch(self._stream, (self._blocks, count), _BLOCK, *buffers, *self._shape)


def attach_painters(
    context: BatchContext, painters: Iterable[tuple[GpuNetwork, tuple[int, int]]]
) -> list[TileBatch]:
    """Makes these networks, each with its tile's height and width, the context's post-process."""
    batches = [TileBatch(context, network, shape) for network, shape in painters]

    def queue(count: int) -> None:
        for batch in batches:  # Tiles may overlap, so all are gathered before any is retouched.
            batch.upload(count)
            batch.gather(count)
        for batch in batches:
            batch.infer[count]()
            batch.retouch(count)

    context.post_process = queue
    return batches
