"""An emulator of the CUDA driver, which runs the same `.cu` files on the host under sanitizers.

As on a GPU, a stream's work is done only when the host waits, and new memory holds junk.
"""

import ctypes
import itertools
import math
import re
import struct
import subprocess
import threading
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cu

from lipflap.engine.backends.onnx import OnnxModel
from lipflap.kernels.cuda.compiler import SOURCES, nvrtc_version
from lipflap.kernels.cuda.device import Gpu

HERE = Path(__file__).parent
COMPILE = ["g++", "-std=c++17", "-O1", "-g1", "-fno-strict-aliasing"]
COMPILE += ["-fsanitize=address,alignment,float-cast-overflow", "-fno-sanitize-recover=all"]
ALLOCATE, FREE, WRITE, READ, LOAD, FIND, RUN = range(7)
OK = cu.CUresult.CUDA_SUCCESS


class EmulatedGpu(Gpu):
    def __init__(self, folder):
        self.driver, self._folder = Driver(folder), folder
        super().__init__(self.driver)

    def _load(self, source):
        path, library = SOURCES / source, self._folder / f"{Path(source).stem}.so"
        if not library.exists():
            kernels = re.findall(r"__global__\s+void\s+(?:__\w+\(.*?\)\s+)?(\w+)", path.read_text())
            text = f'#include "{HERE / "host.h"}"\n#include "{path}"\n' + "".join(
                f'extern "C" uint64_t run_{name}(uint64_t* w) {{ return run_grid({name}, w); }}\n'
                for name in kernels
            )
            command = [*COMPILE, "-shared", "-fPIC", "-xc++", "-", "-o", library]
            subprocess.run(command, input=text, text=True, check=True)
        return self.driver.request(LOAD, data=bytes(library))


class HostPainter:
    """A painter on the emulated GPU. ONNX Runtime runs the network in stream order."""

    def __init__(self, gpu, spec):
        self._driver, self._model = gpu.driver, OnnxModel(spec.path)

    def bind(self, stream, count, inputs, outputs):
        def paint():
            shape = count, *self._model.inputs["planes"]
            data = self._driver.request(READ, inputs[0].address, 4 * math.prod(shape))
            tiles = np.frombuffer(data, np.float32).reshape(shape)
            maps = np.stack([self._model(planes=planes)[0] for planes in tiles])
            self._driver.request(WRITE, outputs[0].address, data=maps.tobytes())

        return partial(self._driver.queue, stream.handle, paint)


class Driver:
    def __init__(self, folder):
        if not (folder / "device").exists():
            subprocess.run(
                [*COMPILE, HERE / "emulated_device.cpp", "-o", folder / "device"], check=True
            )
        pipe, options = subprocess.PIPE, {"ASAN_OPTIONS": "detect_leaks=0"}
        self._process = subprocess.Popen([folder / "device"], stdin=pipe, stdout=pipe, env=options)
        self._request_lock, self._freed, self._handles = (
            threading.Lock(),
            deque(),
            itertools.count(1),
        )
        self._queues, self._captures, self._graphs, self._pinned = {}, {}, {}, {}
        self._sync_lock, self.allocated, self.calls = threading.Lock(), {}, []

    def close(self):
        self._process.kill()
        self._process.communicate()

    def request(self, opcode, address=0, size=0, data=b""):
        with self._request_lock:
            while self._freed:
                self._exchange(FREE, self._freed.popleft(), 0, b"")
            return self._exchange(opcode, address, size, data)

    def _exchange(self, opcode, address, size, data):
        self._process.stdin.write(struct.pack("4Q", opcode, address, size, len(data)) + data)
        self._process.stdin.flush()
        reply = self._process.stdout.read(8 + size * (opcode == READ))
        assert len(reply) == 8 + size * (opcode == READ), (
            "the sanitizer stopped the device; see stderr"
        )
        return reply[:-8] if opcode == READ else int.from_bytes(reply, "little")

    def queue(self, stream, work, host=None):
        if stream in self._captures and host is not None:
            pinned = any(0 <= host - start < len(held) for start, held in self._pinned.items())
            assert pinned, "a captured copy needs pinned memory"
        self._captures.get(stream, self._queues[stream]).append(work)
        return (OK,)

    def _no_op(self, *_):
        return (OK,)

    cuInit = cuCtxSetCurrent = cuGraphDestroy = cuStreamDestroy = _no_op

    def cuDriverGetVersion(self):
        return OK, 1000 * nvrtc_version()[0]

    def cuDeviceGet(self, _):
        return OK, 0

    cuDevicePrimaryCtxRetain = cuDeviceGet

    def cuDeviceGetName(self, *_):
        return OK, b"emulated GPU\0  "

    def cuDeviceGetAttribute(self, attribute, _):
        return OK, 7 if attribute.name.endswith("MAJOR") else 5

    def cuModuleGetFunction(self, module, name):
        function = self.request(FIND, module, data=b"run_" + name)
        return OK if function else cu.CUresult.CUDA_ERROR_NOT_FOUND, function

    def cuMemAlloc(self, size):
        self.calls.append("allocate")
        address = self.request(ALLOCATE, size=size)
        self.allocated[address] = size
        return OK, address

    def cuMemFree(self, address):  # The garbage collector may call this in the middle of `request`.
        del self.allocated[address]
        self._freed.append(address)
        return (OK,)

    def cuMemHostAlloc(self, size, _):
        self.calls.append("allocate")
        memory = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(memory)] = memory
        return OK, ctypes.addressof(memory)

    def cuMemFreeHost(self, address):
        del self._pinned[address]
        return (OK,)

    def cuStreamCreate(self, _):
        self._queues[stream := next(self._handles)] = deque()
        return OK, stream

    def cuStreamSynchronize(self, stream):
        assert stream not in self._captures, "a stream that is being captured cannot be waited for"
        with self._sync_lock:
            while self._queues[stream]:
                self._queues[stream].popleft()()
        return (OK,)

    def cuMemcpyHtoDAsync(self, target, host, size, stream):
        def copy():
            self.request(WRITE, target, data=ctypes.string_at(host, size))

        return self.queue(stream, copy, host)

    def cuMemcpyDtoHAsync(self, host, source, size, stream):
        def copy():
            self.calls.append("copy back")
            ctypes.memmove(host, self.request(READ, source, size), size)

        return self.queue(stream, copy, host)

    def cuMemsetD8Async(self, target, value, size, stream):
        return self.queue(stream, partial(self.request, WRITE, target, data=bytes([value]) * size))

    def cuLaunchKernel(self, function, *rest):
        *sides, _, stream, pointers, _ = rest
        if min(sides) < 1 or max(sides[1:3]) > 65535 or math.prod(sides[3:]) > 1024:
            return (cu.CUresult.CUDA_ERROR_INVALID_VALUE,)
        slots = (ctypes.c_void_p * self.request(RUN, function)).from_address(pointers)
        data = struct.pack("6Q", *sides) + b"".join(ctypes.string_at(slot, 8) for slot in slots)
        return self.queue(stream, partial(self.request, RUN, function, data=data))

    def cuStreamBeginCapture(self, stream, _):
        self._captures[stream] = []
        return (OK,)

    def cuStreamEndCapture(self, stream):
        return OK, self._captures.pop(stream)

    def cuGraphInstantiate(self, graph, _):
        self._graphs[handle := next(self._handles)] = graph
        return OK, handle

    def cuGraphExecDestroy(self, handle):
        del self._graphs[handle]
        return (OK,)

    def cuGraphLaunch(self, handle, stream):
        self.calls.append("graph")
        self._queues[stream].extend(self._graphs[handle])
        return (OK,)
