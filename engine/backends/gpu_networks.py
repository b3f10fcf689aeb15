"""Opens a generator's networks on a GPU: with TensorRT if that is installed, else with torch."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from ...kernels.cuda import INSTALL, GpuError
from .onnx import NetworkSpec

if TYPE_CHECKING:
    from ...kernels.cuda.device import Gpu, GpuNetwork


class Runtime(NamedTuple):
    name: str
    open: Callable[[NetworkSpec], "GpuNetwork"]


def runtimes(gpu: "Gpu") -> Iterator[Runtime]:
    """The installed runtimes that support this GPU, in order of preference."""
    if not find_spec("onnx"):
        raise GpuError(f"onnx is missing: {INSTALL}")
    from .tensorrt import TensorRtNetwork, libraries

    for library in libraries():
        if library.target(gpu):
            yield Runtime(library.name, partial(TensorRtNetwork, library, gpu))
    if find_spec("torch"):
        from .torch_runtime import NAME, TorchNetwork, torch

        if torch.cuda.is_available():
            yield Runtime(NAME, partial(TorchNetwork, gpu))


def best_runtime(gpu: "Gpu") -> Runtime:
    if runtime := next(runtimes(gpu), None):
        return runtime
    raise GpuError(
        f"nothing can run networks on {gpu.name}: for an RTX card {INSTALL}; "
        "for another, install tensorrt or a torch with CUDA"
    )


def open_network(gpu: "Gpu", spec: NetworkSpec) -> "GpuNetwork":
    return best_runtime(gpu).open(spec)


def build_engines(specs: Iterable[NetworkSpec]) -> Iterator[str]:
    """Builds TensorRT engines into the cache ahead of their first use. Yields a line for each.

    The target is this machine's GPU. With no GPU, the targets are all of TensorRT for RTX's.
    """
    if not (find_spec("onnx") and find_spec("cuda")):
        raise GpuError(f"TensorRT is missing: {INSTALL}")
    from ...kernels.cuda.device import open_gpu
    from .tensorrt import AMPERE_PLUS, TURING, libraries

    try:
        gpu = open_gpu()
    except GpuError:
        builds = [(lib, arch) for lib in libraries() if lib.rtx for arch in (AMPERE_PLUS, TURING)]
        problem = f"TensorRT for RTX is missing, and no other builds without a GPU: {INSTALL}"
    else:
        gpu.make_current()
        builds = [(lib, target) for lib in libraries() if (target := lib.target(gpu))][:1]
        problem = f"no TensorRT that is installed supports {gpu.name}: run pip install tensorrt"
    if not builds:
        raise GpuError(problem)
    for (library, target), spec in product(builds, specs):
        library.engine(spec, target)
        if not (engine := library.engine_path(spec, target)).exists():
            raise GpuError(f"{engine.parent}: cannot be written; set LIPFLAP_CACHE to a folder")
        yield f"{spec.path.name} for {target}, by {library.name}: {engine}"
