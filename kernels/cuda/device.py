"""A GPU through the CUDA driver: its memory, streams, kernels and graphs."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Protocol

import numpy as np
from cuda.bindings import driver as cu  # pyright: ignore[reportAttributeAccessIssue]
from numpy.typing import DTypeLike, NDArray

from . import NO_DRIVER, GpuError
from .compiler import SOURCES, cubin, nvrtc_version

Extent = int | tuple[int, ...]  # of a grid or a block: x, then y and z if they are not 1

_PAGE_SIZE, _POOL_PAGES = 2**18, 256


class Buffer:
    """Device memory, which is freed with this object."""

    def __init__(self, gpu: "Gpu", size: int) -> None:
        self.size = size
        self.address = int(gpu.call("cuMemAlloc", max(size, 1)))
        gpu.release_with(self, "cuMemFree", self.address)

    def __int__(self) -> int:
        return self.address


class Stream:
    """A non-blocking CUDA stream: work never waits for the default stream, which torch uses."""

    def __init__(self, gpu: "Gpu") -> None:
        self._gpu = gpu
        self.handle = int(gpu.call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        gpu.release_with(self, "cuStreamDestroy", self.handle)

    def __int__(self) -> int:
        return self.handle

    def copy_in(self, target: Buffer | int, array: NDArray[Any]) -> None:
        """`array` must outlive the copy, and be pinned if the copy is captured in a graph."""
        self._gpu.call("cuMemcpyHtoDAsync", int(target), _address(array), array.nbytes, self.handle)

    def copy_out(self, array: NDArray[Any], source: Buffer | int) -> None:
        self._gpu.call("cuMemcpyDtoHAsync", _address(array), int(source), array.nbytes, self.handle)

    def clear(self, target: Buffer | int, size: int) -> None:
        self._gpu.call("cuMemsetD8Async", int(target), 0, size, self.handle)

    def wait(self) -> None:
        self._gpu.call("cuStreamSynchronize", self.handle)

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Captures what `work` queues on this stream as a CUDA graph, and returns its launcher.

        The graph holds addresses only: keep alive the buffers and arrays that `work` uses.
        """
        gpu = self._gpu
        # Relaxed, as the garbage collector may free other buffers meanwhile.
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        gpu.call("cuStreamBeginCapture", self.handle, mode)
        try:
            work()
        except BaseException:
            with suppress(GpuError):
                gpu.call("cuGraphDestroy", gpu.call("cuStreamEndCapture", self.handle))
            raise
        graph = gpu.call("cuStreamEndCapture", self.handle)
        try:
            executable = gpu.call("cuGraphInstantiate", graph, 0)
        finally:
            gpu.call("cuGraphDestroy", graph)

        def replay() -> None:
            gpu.call("cuGraphLaunch", executable, self.handle)

        gpu.release_with(replay, "cuGraphExecDestroy", executable)
        return replay


class Kernel:
    def __init__(self, gpu: "Gpu", function: object) -> None:
        self._gpu, self._function = gpu, function

    def __call__(
        self, stream: Stream | int, grid: Extent, block: Extent, *arguments: Buffer | int | float
    ) -> None:
        """Launches the kernel. A float is passed as a `float`, an int as an `int` or a pointer."""
        # The driver reads as many bytes of each little-endian slot as its parameter has.
        slots = np.zeros(len(arguments), np.int64)
        for index, argument in enumerate(arguments):
            if isinstance(argument, float | np.floating):
                slots.view(np.float32)[2 * index] = argument
            else:
                slots[index] = int(argument)
        pointers = _address(slots) + slots.itemsize * np.arange(len(slots), dtype=np.int64)
        shape = (*_dim3(grid), *_dim3(block))
        self._gpu.call(
            "cuLaunchKernel", self._function, *shape, 0, int(stream), _address(pointers), 0
        )


class Gpu:
    """The first GPU in CUDA_VISIBLE_DEVICES, in the primary context that torch also uses.

    Thread-safe. `driver` is cuda-python's module, or an emulator of that module.
    """

    def __init__(self, driver: Any = cu) -> None:  # noqa: ANN401
        self._driver = driver
        try:
            status = driver.cuInit(0)[0]
        except RuntimeError as error:
            raise GpuError(NO_DRIVER) from error
        if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
            raise GpuError("the NVIDIA driver finds no GPU")
        if status:
            raise GpuError(f"the NVIDIA driver does not start: {status.name}")
        supported, required = (
            self._call("cuDriverGetVersion") // 1000,
            nvrtc_version()[0],
        )
        if supported < required:
            raise GpuError(f"the NVIDIA driver runs CUDA {supported}; update it to CUDA {required}")
        device, attribute = self._call("cuDeviceGet", 0), cu.CUdevice_attribute
        self.name: str = self._call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        major, minor = (
            self._call("cuDeviceGetAttribute", part, device)
            for part in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.arch = f"sm_{major}{minor}"
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        self._modules: dict[str, object] = {}
        self._transfers = Stream(self)

    def make_current(self) -> None:
        """Makes the context current on this thread, for other libraries. `call` does so too."""
        self._call("cuCtxSetCurrent", self._context)

    def call(self, name: str, *arguments: object) -> Any:  # noqa: ANN401
        """Calls a driver function and returns its result, if any. Raises `GpuError`."""
        self.make_current()
        return self._call(name, *arguments)

    def release_with(self, owner: object, name: str, handle: object) -> None:
        """Calls the driver function `name` on `handle` once `owner` is garbage collected."""

        def release() -> None:
            with suppress(GpuError):  # An earlier call has reported a failed GPU.
                self.call(name, handle)

        weakref.finalize(owner, release).atexit = False

    def kernel(self, source: str, name: str) -> Kernel:
        """An `extern "C"` kernel of a `.cu` file in this folder."""
        if source not in self._modules:
            self._modules[source] = self._load(source)
        return Kernel(self, self.call("cuModuleGetFunction", self._modules[source], name.encode()))

    def upload(self, array: NDArray[Any]) -> Buffer:
        """A synchronous copy to the device."""
        array = np.ascontiguousarray(array)
        buffer = Buffer(self, array.nbytes)
        if array.nbytes:
            self._transfers.copy_in(buffer, array)
            self._transfers.wait()
        return buffer

    def download(self, source: Buffer | int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
        """A copy on the host. Wait first for the stream that writes `source`."""
        array = np.empty(shape, dtype)
        self._transfers.copy_out(array, source)
        self._transfers.wait()
        return array

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
        """Zeros in page-locked host memory, which is freed with the array's last view."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        address = int(self.call("cuMemHostAlloc", size, 0))
        memory = (ctypes.c_ubyte * size).from_address(address)
        self.release_with(memory, "cuMemFreeHost", address)
        ctypes.memset(address, 0, size)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def _load(self, source: str) -> object:
        return self.call("cuModuleLoadData", cubin(SOURCES / source, self.arch))

    def _call(self, name: str, *arguments: object) -> Any:  # noqa: ANN401
        status, *results = getattr(self._driver, name)(*arguments)
        if status:
            raise GpuError(f"{name} failed with {status.name}")
        return results[0] if results else None


class PinnedPool:
    """A first-fit allocator of pinned memory, so that a large batch needs no second copy."""

    def __init__(self, gpu: Gpu) -> None:
        self._memory = gpu.pinned((_POOL_PAGES * _PAGE_SIZE,), np.uint8)
        self._in_use = bytearray(_POOL_PAGES)

    def allocate(self, size: int) -> NDArray[np.uint8] | None:
        """Bytes that are freed with their last view, or None if none are free. Not thread-safe."""
        free = bytes(ceil_div(size, _PAGE_SIZE))
        if (first := self._in_use.find(free)) < 0:
            return None
        pages = slice(first, first + len(free))
        self._in_use[pages] = b"\1" * len(free)
        # An array made from a memoryview is the base of its own views, so they keep it alive.
        array = np.frombuffer(self._memory.data, np.uint8, size, first * _PAGE_SIZE)
        weakref.finalize(array, self._in_use.__setitem__, pages, free)
        return array


class GpuNetwork(Protocol):
    """A neural network that can be captured in a CUDA graph, whichever runtime runs it."""

    def bind(
        self, stream: Stream, count: int, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> Callable[[], object]:
        """Binds the buffers for a batch of `count` and runs once, which may take seconds.

        Returns a function that queues another run. Keep the function as long as any graph that
        captured it.
        """
        ...


@cache
def open_gpu() -> Gpu:
    """The process's GPU. Raises `GpuError` if there is none that can be used."""
    return Gpu()


def ceil_div(count: int, block: int) -> int:
    """The number of blocks that cover `count` items."""
    return -(-count // block)


def _dim3(extent: Extent) -> tuple[int, ...]:
    return (extent, 1, 1) if isinstance(extent, int) else (*extent, 1, 1)[:3]


def _address(array: NDArray[Any]) -> int:
    if not array.flags.c_contiguous:
        raise ValueError("an array that is copied to or from the GPU must be contiguous")
    return array.ctypes.data
