"""Selects the CPU or CUDA backend, and creates the generator that runs there.

A GPU must pass two probes. A child process, which runs this module, must survive starting the GPU.
A test frame from the GPU must then match the CPU's.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np

from ..kernels.cuda import INSTALL, NO_DRIVER, GpuError
from . import fomm
from .arrays import Pixels
from .backends import gpu_networks
from .errors import InputError, require_choice
from .face import layout
from .motion import Motion, local_jacobians, shut_lids
from .render.generator import Generator
from .settings import ViewSettings
from .weights import Weights

# The rig, numba and CUDA are imported on demand, as the child process seldom needs them all.
if TYPE_CHECKING:
    from ..kernels.cuda.device import Gpu
    from .avatar import Avatar

Backend = Literal["auto", "cpu", "cuda"]
MIN_PSNR = 40  # dB, of the GPU's test frame against the CPU's

_SELECTION_LOCK = threading.Lock()
_DRIVER_FILES = [
    Path("/dev/nvidiactl"),
    Path("/proc/driver/nvidia"),
    Path("/usr/lib/wsl/lib/libcuda.so.1"),
    Path(os.environ.get("SYSTEMROOT", "/"), "System32", "nvcuda.dll"),
]
_TIMEOUT, _TIMEOUT_WITH_NETWORKS = 30, 900  # seconds; TensorRT may have engines to build
_EXIT_GPU_ERROR = 7  # the child's exit status once it has printed a `GpuError`
_PROBE_POSE = np.array([0.08, 0.12, -0.06, 0.02, 0.05, 0.03], np.float32)
_PROBE_LIP_GAP = 0.14  # eye distances


class SelectedBackend(NamedTuple):
    backend: Literal["cpu", "cuda"]
    reason: str
    generator: Generator[Any]

    def __str__(self) -> str:
        return f"{self.backend} ({self.reason})"


def select_backend(weights: Weights, backend: Backend = "auto") -> SelectedBackend:
    """Callers with the same weights share one generator on each backend, and so its scenes.

    If the GPU cannot be used, "auto" falls back on the CPU and "cuda" raises `InputError`.
    """
    require_choice("the backend", backend, get_args(Backend))
    if backend == "cpu":
        return SelectedBackend("cpu", "as asked", _cpu_generator(weights))
    with _SELECTION_LOCK:
        try:
            return _select_auto(weights) if backend == "auto" else _select_cuda(weights)
        except GpuError as error:
            raise InputError(f"the cuda backend cannot be used: {error}") from error


def generator_for(weights: Weights, backend: Backend = "cpu") -> Generator[Any]:
    return select_backend(weights, backend).generator


def _create_generator(weights: Weights, gpu: "Gpu | None" = None) -> Generator[Any]:
    """A new generator, on `gpu` if given. Only this function picks between the generators."""
    if weights.fomm:
        return fomm.create_generator(weights, gpu)
    if weights.painters:
        from .render import painter

        return painter.create_generator(weights, gpu)
    if gpu:
        from .render.gpu_warp import GpuWarpGenerator

        return GpuWarpGenerator(gpu)
    from .render.warp import WarpGenerator

    return WarpGenerator()


@lru_cache(maxsize=4)
def _cpu_generator(weights: Weights) -> Generator[Any]:
    return _create_generator(weights)


@lru_cache(maxsize=4)
def _select_auto(weights: Weights) -> SelectedBackend:
    try:
        probe_in_subprocess(weights.folder if weights.generator_networks else None)
        return _select_cuda(weights)
    except GpuError as error:
        return SelectedBackend("cpu", str(error), _cpu_generator(weights))


@lru_cache(maxsize=4)
def _select_cuda(weights: Weights) -> SelectedBackend:
    import cv2

    cpu = _cpu_generator(weights)  # Outside the block, as bad weights are not a `GpuError`.
    with _as_gpu_errors():
        gpu = open_gpu()
        generator = _create_generator(weights, gpu)
        psnr = min(cv2.PSNR(render_probe_frame(generator), render_probe_frame(cpu)), 99.0)
        name = gpu.name
        if weights.generator_networks:
            name += f" with {gpu_networks.best_runtime(gpu).name}"
    if psnr < MIN_PSNR:
        raise GpuError(
            f"a frame from the {name} differs from the CPU's: {psnr:.0f} dB, "
            f"where {MIN_PSNR} are needed"
        )
    return SelectedBackend("cuda", f"{name}; a frame matches the CPU's at {psnr:.0f} dB", generator)


def open_gpu() -> "Gpu":
    _require_bindings()
    from ..kernels.cuda import device

    return device.open_gpu()


@cache
def probe_avatar() -> "Avatar":
    """A crop of NASA's public-domain portrait of Eileen Collins, from scikit-image's samples."""
    from .avatar import Avatar

    return Avatar.load(Path(__file__).with_name("backend_probe.avatar"))


def probe_motion(avatar: "Avatar", amount: float) -> Motion:
    """The rest pose at `amount` 0; at 1, a turned head with an open mouth and shut eyes."""
    keypoints, gap = avatar.neutral.keypoints.copy(), amount * _PROBE_LIP_GAP
    for lips in map(layout.lower, (layout.INNER_LIPS, layout.OUTER_LIPS)):
        keypoints[lips, 1] += gap * np.sin(np.linspace(0, np.pi, len(lips)))
    keypoints[layout.JAW, 1] += gap / 2
    shut_lids(keypoints, amount)
    jacobians = local_jacobians(avatar.neutral.keypoints, keypoints)
    return Motion(amount * _PROBE_POSE, keypoints, jacobians)


def render_probe_frame(generator: Generator[Any]) -> Pixels:
    avatar = probe_avatar()
    scene = generator.prepare(avatar, ViewSettings())
    return generator.render([(scene, probe_motion(avatar, 0.7))])[0]


def probe_in_subprocess(weights_folder: Path | None = None) -> None:
    """Raises `GpuError` unless a child process can start the GPU, and render with these weights.

    A broken driver or TensorRT can crash or hang the process that loads it.
    """
    if not any(map(os.path.exists, _DRIVER_FILES)):
        raise GpuError(NO_DRIVER)
    _require_bindings()
    command = [
        sys.executable,
        "-P",
        "-m",
        __name__,
        *([str(weights_folder)] if weights_folder else []),
    ]
    suspect = (
        "the NVIDIA driver or the networks' runtime" if weights_folder else "the NVIDIA driver"
    )
    seconds = _TIMEOUT_WITH_NETWORKS if weights_folder else _TIMEOUT
    try:
        child = subprocess.run(
            command, input="", capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise GpuError(f"{suspect} did not answer in {seconds} s") from None
    except OSError as error:
        raise GpuError(f"no process could be started to try the GPU: {error}") from None
    if child.returncode == _EXIT_GPU_ERROR and child.stdout:
        raise GpuError(child.stdout.splitlines()[-1])
    if child.returncode:
        raise GpuError(f"{suspect} crashed a trial process, with status {child.returncode}")


def _probe_in_this_process(folder: str | None = None) -> None:
    with _as_gpu_errors():
        gpu = open_gpu()
        if folder:
            render_probe_frame(_create_generator(Weights.load(folder), gpu))
        else:
            gpu.kernel("flow.cu", "flow")


def _require_bindings() -> None:
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        raise GpuError(f"cuda-python is missing: {INSTALL}")


@contextmanager
def _as_gpu_errors() -> Iterator[None]:
    """Converts any exception: those of cuda-python, TensorRT and torch share no narrower base."""
    try:
        yield
    except GpuError:
        raise
    except Exception as error:
        raise GpuError(" ".join(f"{type(error).__name__}: {error}".split())) from error


if __name__ == "__main__":
    try:
        _probe_in_this_process(*sys.argv[1:])
    except GpuError as error:
        print(f"\n{error}")
        sys.exit(_EXIT_GPU_ERROR)
