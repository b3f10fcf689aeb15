"""Builds and runs engines, with TensorRT or with TensorRT for RTX."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from ...kernels.cuda import GpuError
from ...kernels.cuda.compiler import cache_folder, disk_cached
from ...kernels.cuda.device import Buffer, Gpu, Stream
from . import half_graph
from .onnx import NetworkSpec

CLASSIC, RTX = "tensorrt", "tensorrt_rtx_bindings"  # their modules
# One engine of TensorRT for RTX suits every card from Ampere on, and Turing needs its own.
AMPERE_PLUS, TURING = "ampere-on", "sm_75"

Result = TypeVar("Result")


class TensorRt:
    """One of the two libraries, with a logger that collects its errors."""

    def __init__(self, module: Any, *, rtx: bool) -> None:  # noqa: ANN401
        self.module, self.rtx = module, rtx
        self.name = f"TensorRT{' for RTX' * rtx} {module.__version__}"
        errors = self._errors = []

        class Logger(module.ILogger):
            def __init__(self) -> None:
                module.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:  # noqa: ANN401
                if int(severity) <= int(module.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()  # The library keeps one for the whole process.

    def target(self, gpu: Gpu) -> str | None:
        """The build target for this GPU, or None if the library does not support the GPU."""
        if not self.rtx:
            return f"{gpu.name} {gpu.arch}"
        if not hasattr(self.module.ComputeCapability, gpu.arch.replace("sm_", "SM")):
            return None
        return TURING if gpu.arch == TURING else AMPERE_PLUS

    def engine_path(self, spec: NetworkSpec, target: str) -> Path:
        """The cache file, keyed by the model, the target, the library and this conversion code."""
        key = hashlib.sha256(repr((self.name, target, spec.max_batch, spec.channels_last)).encode())
        for part in (spec.path, Path(half_graph.__file__), Path(__file__)):
            key.update(part.read_bytes())
        return cache_folder() / "engines" / f"{spec.path.stem}-{key.hexdigest()[:24]}.engine"

    def engine(self, spec: NetworkSpec, target: str) -> bytes:
        """The serialised engine, from the cache if it has been built before."""

        def build_engine() -> bytes:
            model = half_graph.half_graph(spec.path, channels_last=spec.channels_last)
            return self.build(model.SerializeToString(), spec.path.name, target, spec.max_batch)

        return disk_cached(self.engine_path(spec, target), build_engine)

    def build(self, model: bytes, name: str, target: str, max_batch: int) -> bytes:
        """Classic TensorRT tunes its kernels on the current GPU. TensorRT for RTX needs no GPU."""
        trt = self.module
        builder = self.call("start", lambda: trt.Builder(self.logger))
        # Each tensor keeps the precision that the graph gives it.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        self.call(f"parse {name}", lambda: parser.parse(model))
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            first, *rest = tensor.shape
            if first < 0:
                profile.set_shape(tensor.name, (1, *rest), (1, *rest), (max_batch, *rest))
        config.add_optimization_profile(profile)
        if self.rtx:
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for CUDA graph capture
        if target == TURING:
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM75, 0)
        plan = self.call(f"build {name}", lambda: builder.build_serialized_network(network, config))
        return bytes(plan)

    def call(self, purpose: str, function: Callable[[], Result]) -> Result:
        """Raises `GpuError` with the logged reason if `function` returns None or False."""
        self._errors.clear()
        try:
            result = function()
        except (RuntimeError, TypeError) as error:  # TypeError: a constructor was given nothing
            result = None
            self._errors.append(str(error))
        if result is None or result is False:
            reason = " ".join(self._errors[0].split()) if self._errors else "it gives no reason"
            raise GpuError(f"{self.name} cannot {purpose}: {reason}")
        return result


@cache
def libraries() -> tuple[TensorRt, ...]:
    """The libraries that are installed and load, classic TensorRT first."""
    found = []
    for name in (CLASSIC, RTX):
        try:
            module = import_module(name)
        except (ImportError, OSError):
            continue
        if hasattr(module.ICudaEngine, "device_memory_size_v2"):  # Old releases lack it.
            found.append(TensorRt(module, rtx=name == RTX))
    return tuple(found)


class TensorRtNetwork:
    def __init__(self, library: TensorRt, gpu: Gpu, spec: NetworkSpec) -> None:
        self._library, self._gpu = library, gpu
        gpu.make_current()
        plan = library.engine(spec, library.target(gpu) or "")
        self._runtime = library.call("start", lambda: library.module.Runtime(library.logger))
        self._engine = library.call(
            f"load the engine of {spec.path.name}",
            lambda: self._runtime.deserialize_cuda_engine(plan),
        )

    def bind(
        self, stream: Stream, count: int, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> Callable[[], None]:
        """Each binding has a context of its own, as a captured graph holds its context's state."""
        library, engine, modes = self._library, self._engine, self._library.module.TensorIOMode
        self._gpu.make_current()
        settings, scratch = (
            self._context_settings(),
            Buffer(self._gpu, engine.device_memory_size_v2),
        )
        context = library.call("make a context", lambda: engine.create_execution_context(settings))
        context.set_device_memory(int(scratch), scratch.size)
        unbound = {modes.INPUT: list(inputs), modes.OUTPUT: list(outputs)}

        def attach(name: str) -> bool:
            mode, (_, *shape) = engine.get_tensor_mode(name), engine.get_tensor_shape(name)
            shaped = mode != modes.INPUT or context.set_input_shape(name, (count, *shape))
            return shaped and context.set_tensor_address(name, int(unbound[mode].pop(0)))

        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        library.call(f"take a batch of {count}", lambda: all(map(attach, names)))

        def run(_alive: object = (settings, scratch, inputs, outputs)) -> None:
            self._gpu.make_current()
            library.call("run an engine", lambda: context.execute_async_v3(int(stream)))

        run()  # The first run after a change of shape does work that cannot be captured.
        stream.wait()
        return run

    def _context_settings(self) -> object:
        trt = self._library.module
        memory = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not self._library.rtx:
            return memory
        config = self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(memory)
        # Lazy specialisation would leave a slow fallback kernel in the captured graph.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        return config
