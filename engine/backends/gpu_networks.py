"""A generator's networks on a GPU: by TensorRT where that is installed, and else by torch."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...kernels.cuda import INSTALL, GpuError
from ...kernels.cuda.network import Network

if TYPE_CHECKING:
    from ...kernels.cuda.device import Gpu

# The largest batches that the networks take.
PAINTER_BATCH, FOMM_BATCH = 64, 8


class Runtime(NamedTuple):
    name: str
    open: Callable[..., Network]  # takes what `open_network` does, but the GPU


def runtimes(gpu: "Gpu") -> Iterator[Runtime]:
    """All that can run networks on this GPU, the best first."""
    if not find_spec("onnx"):
        raise GpuError(f"onnx is missing: {INSTALL}")
    from .tensorrt import TensorRtNetwork, libraries

    for library in libraries():
        if library.target(gpu):
            yield Runtime(library.name, partial(TensorRtNetwork, library, gpu))
    if find_spec("torch"):
        from .torch_runtime import NAME, TorchNetwork, torch

        if torch.cuda.is_available():
            yield Runtime(NAME, lambda path, _, *, packed: TorchNetwork(gpu, path, packed=packed))


def open_network(gpu: "Gpu", path: Path, most: int, *, packed: bool = False) -> Network:
    """An ONNX file, for batches of up to `most`. `half_graph` says what `packed` means."""
    return _best(gpu).open(path, most, packed=packed)


def runtime_name(gpu: "Gpu") -> str:
    return _best(gpu).name


def _best(gpu: "Gpu") -> Runtime:
    if runtime := next(runtimes(gpu), None):
        return runtime
    raise GpuError(
        f"nothing can run networks on {gpu.name}: for an RTX card {INSTALL}; "
        "for another, install tensorrt or a torch with CUDA"
    )
