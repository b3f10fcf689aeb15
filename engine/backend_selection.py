"""Selects the CPU or CUDA backend, and creates the generator that runs there."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from ..kernels.cuda import INSTALL, NO_DRIVER, GpuError
from . import fomm
from .backends import gpu_networks
from .backends.gpu_networks import FOMM_BATCH, PAINTER_BATCH
from .errors import InputError, require_choice
from .weights import Weights

if TYPE_CHECKING:
    from ..kernels.cuda.device import Gpu
    from .render.generator import Generator
    from .weights import Weights

# MERGED:
# Choosing between the CPU and the GPU, and the generator that runs there.


Backend = Literal["auto", "cpu", "cuda"]
MIN_PSNR = 40  # PSNR of the GPU's frame against the CPU's

_CHOOSING = threading.Lock()


class SelectedBackend(NamedTuple):
    backend: Literal["cpu", "cuda"]
    reason: str
    generator: "Generator[Any]"

    def __str__(self) -> str:
        return f"{self.backend} ({self.reason})"


def select_backend(weights: "Weights", backend: Backend = "auto") -> SelectedBackend:
    """Callers with the same weights share one generator on each backend, and so its scenes.

    "auto" never fails for the GPU's sake, and "cuda" raises `InputError` rather than use the CPU.
    """
    require_choice("the backend", backend, get_args(Backend))
    if backend == "cpu":
        return SelectedBackend("cpu", "as asked", _cpu_generator(weights))
    with _CHOOSING:
        try:
            return _best(weights) if backend == "auto" else _on_gpu(weights)
        except GpuError as error:
            raise InputError(f"the cuda backend cannot be used: {error}") from error


def generator_for(weights: "Weights", backend: Backend = "cpu") -> "Generator[Any]":
    return select_backend(weights, backend).generator


def gpu_generator(weights: "Weights", gpu: "Gpu") -> "Generator[Any]":
    """A new one, which has not been tried."""
    if weights.fomm:
        return fomm.create_generator(weights, gpu)
    from .render.gpu_warp import GpuWarpGenerator
    from .render.tiles import TILES

    networks = {
        TILES[name]: gpu_networks.open_network(gpu, painter.path, gpu_networks.PAINTER_BATCH)
        for name, painter in weights.painters.items()
    }
    return GpuWarpGenerator(gpu, networks)


def _has_networks(weights: "Weights") -> bool:
    return bool(weights.fomm or weights.painters)


@lru_cache(maxsize=4)
def _cpu_generator(weights: "Weights") -> "Generator[Any]":
    if weights.fomm:
        return fomm.create_generator(weights)
    from .render.tiles import TILES
    from .render.warp import WarpGenerator

    return WarpGenerator({TILES[name]: painter for name, painter in weights.painters.items()})


@lru_cache(maxsize=4)
def _best(weights: "Weights") -> SelectedBackend:
    try:
        probe_in_subprocess(weights.folder if _has_networks(weights) else None)
        return _on_gpu(weights)
    except GpuError as error:
        return SelectedBackend("cpu", str(error), _cpu_generator(weights))


@lru_cache(maxsize=4)
def _on_gpu(weights: "Weights") -> SelectedBackend:
    from .render.probe_frame import probe_psnr

    cpu = _cpu_generator(weights)  # Weights that cannot be used are not the GPU's fault.
    with as_gpu_errors():
        gpu = open_gpu()
        generator = gpu_generator(weights, gpu)
        decibels = probe_psnr(generator, cpu)
        name = gpu.name
        if _has_networks(weights):
            name += f" with {gpu_networks.runtime_name(gpu)}"
    if decibels < MIN_PSNR:
        raise GpuError(
            f"a frame from the {name} differs from the CPU's: {decibels:.0f} dB, "
            f"where {MIN_PSNR} are needed"
        )
    return SelectedBackend(
        "cuda", f"{name}; a frame matches the CPU's at {decibels:.0f} dB", generator
    )


# MERGED:
# Building TensorRT's engines ahead of their first use.


def build_engines(weights: Weights) -> Iterator[str]:
    """Fill the cache with the engines that these weights need, and say what is in it.

    They are for this machine's GPU. With none, they are for every card of TensorRT for RTX.
    """
    if not (find_spec("onnx") and find_spec("cuda")):
        raise GpuError(f"TensorRT is missing: {INSTALL}")
    from ..kernels.cuda.device import open_gpu
    from .backends.tensorrt import AMPERE_ON, TURING, libraries

    try:
        gpu = open_gpu()
    except GpuError:
        builds = [(rtx, cards) for rtx in libraries() if rtx.rtx for cards in (AMPERE_ON, TURING)]
        lack = f"TensorRT for RTX is missing, and no other builds without a GPU: {INSTALL}"
    else:
        gpu.bind()
        builds = [(library, cards) for library in libraries() if (cards := library.target(gpu))][:1]
        lack = f"no TensorRT that is installed supports {gpu.name}: run pip install tensorrt"
    if not builds:
        raise GpuError(lack)
    if weights.fomm:
        paths, most, packed = weights.fomm.per_frame_networks.values(), FOMM_BATCH, True
    else:
        paths, most, packed = [one.path for one in weights.painters.values()], PAINTER_BATCH, False
    for library, cards in builds:
        for path in paths:
            library.engine(path, cards, most, packed=packed)
            engine = library.engine_path(path, cards, most, packed=packed)
            if not engine.exists():
                raise GpuError(f"{engine.parent}: cannot be written; set LIPFLAP_CACHE to a folder")
            yield f"{path.name} for {cards}, by {library.name}: {engine}"


# MERGED:
# Finding out whether there is a GPU, at no cost if there is none and no risk if it is broken.


_DRIVER_FILES = [
    Path("/dev/nvidiactl"),
    Path("/proc/driver/nvidia"),
    Path("/usr/lib/wsl/lib/libcuda.so.1"),
    Path(os.environ.get("SYSTEMROOT", "/"), "System32", "nvcuda.dll"),
]
_SECONDS, _SECONDS_WITH_NETWORKS = 30, 900  # TensorRT may have engines to build.
_REFUSED = 7  # the child's exit status when it has printed a reason


def open_gpu() -> "Gpu":
    _require_bindings()
    from ..kernels.cuda import device

    return device.open_gpu()


def probe_in_subprocess(weights: Path | None = None) -> None:
    """Raise `GpuError` unless another process can start the GPU, and draw with these weights.

    A broken driver or TensorRT can crash or hang the process that loads it.
    """
    if not any(map(os.path.exists, _DRIVER_FILES)):
        raise GpuError(NO_DRIVER)
    _require_bindings()
    command = [sys.executable, "-P", "-m", __name__, *([str(weights)] if weights else [])]
    what = "the NVIDIA driver or the networks' runtime" if weights else "the NVIDIA driver"
    seconds = _SECONDS_WITH_NETWORKS if weights else _SECONDS
    try:
        child = subprocess.run(
            command, input="", capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise GpuError(f"{what} did not answer in {seconds} s") from None
    except OSError as error:
        raise GpuError(f"no process could be started to try the GPU: {error}") from None
    if child.returncode == _REFUSED and child.stdout:
        raise GpuError(child.stdout.splitlines()[-1])
    if child.returncode:
        raise GpuError(f"{what} crashed a trial process, with status {child.returncode}")


@contextmanager
def as_gpu_errors() -> Iterator[None]:
    """cuda-python, TensorRT and torch each fail in their own ways."""
    try:
        yield
    except GpuError:
        raise
    except Exception as error:
        raise GpuError(" ".join(f"{type(error).__name__}: {error}".split())) from error


def _require_bindings() -> None:
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        raise GpuError(f"cuda-python is missing: {INSTALL}")


def _try_here(folder: str | None = None) -> None:
    with as_gpu_errors():
        gpu = open_gpu()
        if folder:
            from .render.probe_frame import render_probe_frame
            from .weights import Weights

            render_probe_frame(gpu_generator(Weights.load(folder), gpu))
        else:
            gpu.kernel("flow.cu", "flow")


if __name__ == "__main__":
    try:
        _try_here(*sys.argv[1:])
    except GpuError as error:
        print(f"\n{error}")
        sys.exit(_REFUSED)
