"""Runs an FP16 ONNX graph with torch, for a GPU that has no TensorRT."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from ...kernels.cuda import GpuError
from .half_graph import FP16, FP32, half_graph, shape_of
from .onnx import NetworkSpec

if TYPE_CHECKING:
    from ...kernels.cuda.device import Buffer, Gpu, Stream

Layer = Callable[[Tensor], Tensor]

_CHANNEL_ALIGNMENT = 8  # Tensor cores need this; cuDNN would else pad the weights at every call.
# Sub-pixel decomposition, indexed [output phase][input pixel][tap]: 1 where a tap of a 3-wide
# kernel reads that input pixel after 2x nearest upsampling.
_SHARED_TAPS = [[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]]
DTYPES: dict[int, torch.dtype] = {FP16: torch.float16, FP32: torch.float32}
NAME = f"torch {torch.__version__}"
_POOL_LOCK = threading.Lock()


class TorchNetwork:
    """A `GpuNetwork` that runs a `TorchGraph` on lipflap's own buffers and streams."""

    def __init__(self, gpu: "Gpu", spec: NetworkSpec) -> None:
        graph = half_graph(spec.path, channels_last=spec.channels_last).graph
        self._gpu = gpu
        self._values = [_copy_value_info(value) for value in (*graph.input, *graph.output)]
        with _as_gpu_errors():
            self._graph = TorchGraph(graph, "cuda:0")
            torch.cuda.synchronize(0)  # Non-blocking streams do not wait for the weights' upload.

    def bind(
        self, stream: "Stream", count: int, inputs: Sequence["Buffer"], outputs: Sequence["Buffer"]
    ) -> Callable[[], None]:
        self._gpu.make_current()
        with _as_gpu_errors():
            torch_stream = torch.cuda.ExternalStream(int(stream), 0)
            tensors = [
                _as_tensor(buffer, value, count)
                for buffer, value in zip((*inputs, *outputs), self._values, strict=True)
            ]

        def compute() -> None:
            autotuning = torch.backends.cudnn.flags(enabled=True, benchmark=True)
            with _as_gpu_errors(), torch.cuda.stream(torch_stream), autotuning:
                results = self._graph(*tensors[: len(inputs)])
                for target, result in zip(tensors[len(inputs) :], results, strict=True):
                    target.copy_(result)

        def run() -> None:
            with _POOL_LOCK, torch.cuda.use_mem_pool(_pool(), 0):
                compute()

        compute()  # cuDNN autotunes here, which a graph capture does not allow.
        stream.wait()
        return run


@cache
def _pool() -> "torch.cuda.MemPool":
    """A private pool: a CUDA graph keeps its temporaries' addresses, which must stay free.

    Graphs may share the pool, as torch reuses a block only on the stream that allocated the block.
    """
    return torch.cuda.MemPool()


def _as_tensor(buffer: "Buffer", value: onnx.ValueInfoProto, count: int) -> Tensor:
    """A tensor that views the start of a buffer, and keeps the buffer alive."""
    layout = {"shape": (buffer.size,), "typestr": "|u1", "data": (int(buffer), False), "version": 2}
    holder = SimpleNamespace(__cuda_array_interface__=layout, buffer=buffer)
    memory = torch.as_tensor(holder, device="cuda:0")
    shape, dtype = torch.Size(shape_of(value, count)), DTYPES[value.type.tensor_type.elem_type]
    return memory[: shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _copy_value_info(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A copy, as a reference into a graph would keep all its weights alive."""
    return onnx.ValueInfoProto.FromString(value.SerializeToString())


@contextmanager
def _as_gpu_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GpuError(f"{NAME} failed: {str(error).splitlines()[0]}") from error


class _Op(NamedTuple):
    run: Callable[..., Any]
    inputs: list[str]
    outputs: list[str]


class TorchGraph:
    """An interpreter for the ONNX operators that torch exports for the generators' networks."""

    def __init__(self, graph: onnx.GraphProto, device: str) -> None:
        self._inputs = [value.name for value in graph.input]
        self._outputs = [value.name for value in graph.output]
        self._constants: dict[str, Any] = {"": None}
        for tensor in graph.initializer:
            values = torch.tensor(numpy_helper.to_array(tensor))
            is_index = not values.is_floating_point()  # such as a shape, or axes
            self._constants[tensor.name] = values.tolist() if is_index else values.to(device)
        self._consumers = Counter(name for node in graph.node for name in node.input)
        self._ops: list[_Op] = []
        pending = list(graph.node)
        while pending:
            self._ops.append(self._fuse_convolution(pending) or self._compile_node(pending.pop(0)))
        used = {name for op in self._ops for name in op.inputs}
        self._constants = {name: value for name, value in self._constants.items() if name in used}
        self._last_use = {name: index for index, op in enumerate(self._ops) for name in op.inputs}

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for index, op in enumerate(self._ops):
            results = op.run(*(values[name] for name in op.inputs))
            results = [results] if isinstance(results, Tensor) else results
            values.update(zip(op.outputs, results, strict=True))
            for name in {name for name in op.inputs if self._last_use[name] == index}:
                del values[name]
        return [values[name] for name in self._outputs]

    def _fuse_convolution(self, pending: list[onnx.NodeProto]) -> _Op | None:
        """Pops a convolution from `pending`, with any upsampling before it and ReLU after it."""

        def feeds(index: int, kind: str) -> bool:
            result = pending[index].output[0]
            pair = [(node.op_type, node.input[0]) for node in pending[index + 1 : index + 2]]
            return pair == [(kind, result)] and self._consumers[result] == 1

        first = pending[0]
        upsamples = _attributes(first).get("mode") == b"nearest" and feeds(0, "Conv")
        if first.op_type != "Conv" and not upsamples:
            return None
        node, relu = pending[upsamples], feeds(upsamples, "Relu")
        weight, bias = (self._constants[name] for name in node.input[1:])
        stride, padding = (_attributes(node)[name][0] for name in ("strides", "pads"))
        if upsamples:
            run = upsampling_convolution(weight, bias, relu=relu)
        else:
            run = convolution(weight, bias, stride, padding, relu=relu)
        outputs = list(pending[upsamples + relu].output)
        del pending[: 1 + upsamples + relu]
        return _Op(run, first.input[:1], outputs)

    def _compile_node(self, node: onnx.NodeProto) -> _Op:
        attributes, inputs, outputs = _attributes(node), list(node.input), list(node.output)
        if node.op_type == "BatchNormalization":
            statistics = [self._constants[name].float()[:, None, None] for name in inputs[1:]]
            return _Op(_batch_norm(statistics, attributes["epsilon"]), inputs[:1], outputs)
        if node.op_type == "Resize":
            mode = {b"nearest": "nearest", b"linear": "bilinear"}[attributes["mode"]]
            scale = self._constants[inputs[2]].tolist()[2:]
            run = functools.partial(functional.interpolate, scale_factor=scale, mode=mode)
            return _Op(run, inputs[:1], outputs)
        if node.op_type in _OPS_WITHOUT_ATTRIBUTES:
            return _Op(_OPS_WITHOUT_ATTRIBUTES[node.op_type], inputs, outputs)
        if node.op_type in _OPS_WITH_ATTRIBUTES:
            return _Op(
                functools.partial(_OPS_WITH_ATTRIBUTES[node.op_type], attributes), inputs, outputs
            )
        raise GpuError(f"the torch backend cannot run the ONNX operator {node.op_type}")


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _batch_norm(statistics: list[Tensor], epsilon: float) -> Layer:
    gain, bias, mean, variance = statistics
    scale = gain * (variance + epsilon).rsqrt()
    scale, shift = scale.half(), (bias - mean * scale).half()
    return lambda images: torch.addcmul(shift, images, scale)


def _slice(tensor: Tensor, *bounds: Sequence[int]) -> Tensor:
    index = [slice(None)] * tensor.ndim
    for start, end, axis, step in zip(*bounds, strict=True):
        index[axis] = slice(start, end, step)
    return tensor[tuple(index)]


_OPS_WITHOUT_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Div": torch.div,
    "Exp": torch.exp,
    "Identity": lambda x: x,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(len(x), *shape[1:]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes),
}
_OPS_WITH_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "AveragePool": lambda s, x: functional.avg_pool2d(
        x, s["kernel_shape"], s["strides"], s["pads"][:2], False, bool(s["count_include_pad"])
    ),
    "Cast": lambda s, x: x.to(DTYPES[s["to"]]),
    "Concat": lambda s, *parts: torch.cat(parts, s["axis"]),
    "LeakyRelu": lambda s, x: functional.leaky_relu(x, s["alpha"]),
    "ReduceMean": lambda s, x: x.mean(s["axes"], bool(s["keepdims"])),
    "ReduceSum": lambda s, x, axes: x.sum(axes, bool(s["keepdims"])),
    "Softmax": lambda s, x: x.softmax(s["axis"]),
    "Split": lambda s, x, sizes: x.split(sizes, s["axis"]),
    "Transpose": lambda s, x: x.permute(s["perm"]),
}


def convolution(weight: Tensor, bias: Tensor, stride: int, padding: int, *, relu: bool) -> Layer:
    outputs, _, side, _ = weight.shape
    if outputs > _CHANNEL_ALIGNMENT // 2 or stride > 1 or side != 2 * padding + 1:
        return _aligned_convolution(weight, bias, stride, padding, relu)
    # Few channels would leave the tensor cores idle, so each step outputs 2x2 pixels.
    phases = [functional.pad(weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    blocks = _aligned_convolution(torch.cat(phases), bias.repeat(4), 2, padding, relu)
    return lambda images: _interleave_phases(blocks(images), 0)


def upsampling_convolution(weight: Tensor, bias: Tensor, *, relu: bool) -> Layer:
    """2x nearest upsampling and a 3x3 convolution, as four 2x2 convolutions: 4/9 of the work."""
    shared = torch.tensor(_SHARED_TAPS, dtype=torch.float32, device=weight.device)
    phases = torch.einsum("ypk,xql,oikl->yxoipq", shared, shared, weight.float())
    blocks = _aligned_convolution(phases.flatten(0, 2).to(weight.dtype), bias.repeat(4), 1, 1, relu)
    return lambda images: _interleave_phases(blocks(images), 1)


def _aligned_convolution(
    weight: Tensor, bias: Tensor, stride: int, padding: int, relu: bool
) -> Layer:
    outputs, inputs = weight.shape[:2]
    output_padding, input_padding = -outputs % _CHANNEL_ALIGNMENT, -inputs % _CHANNEL_ALIGNMENT
    weight = functional.pad(weight, (0, 0, 0, 0, 0, input_padding, 0, output_padding))
    weight = weight.contiguous(memory_format=torch.channels_last)
    arguments = (
        weight,
        functional.pad(bias, (0, output_padding)),
        [stride] * 2,
        [padding] * 2,
        [1, 1],
        1,
    )

    def convolve(images: Tensor) -> Tensor:
        if input_padding:
            images = functional.pad(images.movedim(1, -1), (0, input_padding)).movedim(-1, 1)
        images = images.contiguous(memory_format=torch.channels_last)
        if relu and images.is_cuda:
            return torch.cudnn_convolution_relu(images, *arguments)[:, :outputs]
        result = functional.conv2d(images, *arguments)[:, :outputs]
        return result.relu_() if relu else result

    return convolve


def _interleave_phases(phases: Tensor, lag: int) -> Tensor:
    """Pixel shuffle of four phases to twice the size. Odd phases are offset by `lag` pixels."""
    pixels = phases.movedim(1, -1).contiguous()
    if pixels.shape[-1] % 16 == 0:  # torch copies by the element, so four channels go as one.
        pixels = pixels.view(torch.int64)
    (batch, rows, columns, depth), (image, row, column, _) = pixels.shape, pixels.stride()
    rows, columns, depth = rows - lag, columns - lag, depth // 4
    blocks = pixels.as_strided(
        (batch, rows, 2, columns, 2, depth),
        (image, row, lag * row + 2 * depth, column, lag * column + depth, 1),
    )
    upsampled = blocks.contiguous().view(batch, 2 * rows, 2 * columns, depth)
    return upsampled.view(phases.dtype).movedim(-1, 1)
