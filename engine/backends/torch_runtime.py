"""Runs an FP16 ONNX graph with torch, for a GPU that has no TensorRT."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from ...kernels.cuda import GpuError
from .half_graph import FULL, HALF, half_graph, shape_of

if TYPE_CHECKING:
    from ...kernels.cuda.device import Buffer, Gpu, Stream

# MERGED:
# Convolutions in the shapes that cuDNN runs fastest. Images are FP16, with channels last.


Layer = Callable[[Tensor], Tensor]

_LANES = 8  # Tensor cores take channels in eights; cuDNN would pad the weights at every call.
# Of three taps over doubled pixels, those that share each of two pixels: in even places, then odd.
_SHARED_TAPS = [[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]]


def convolution(weight: Tensor, bias: Tensor, stride: int, padding: int, *, relu: bool) -> Layer:
    outputs, _, side, _ = weight.shape
    if outputs > _LANES // 2 or stride > 1 or side != 2 * padding + 1:
        return _padded(weight, bias, stride, padding, relu)
    # So few channels would leave most lanes idle, so each step makes a block of 2x2 pixels.
    phases = [functional.pad(weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    blocks = _padded(torch.cat(phases), bias.repeat(4), 2, padding, relu)
    return lambda images: _interleaved(blocks(images), 0)


def doubling_convolution(weight: Tensor, bias: Tensor, *, relu: bool) -> Layer:
    """Each pixel doubled, then a 3x3 convolution: four 2x2 ones do that with 4/9 of the work."""
    shared = torch.tensor(_SHARED_TAPS, dtype=torch.float32, device=weight.device)
    phases = torch.einsum("ypk,xql,oikl->yxoipq", shared, shared, weight.float())
    blocks = _padded(phases.flatten(0, 2).to(weight.dtype), bias.repeat(4), 1, 1, relu)
    return lambda images: _interleaved(blocks(images), 1)


def _padded(weight: Tensor, bias: Tensor, stride: int, padding: int, relu: bool) -> Layer:
    outputs, inputs = weight.shape[:2]
    more_outputs, more_inputs = -outputs % _LANES, -inputs % _LANES
    weight = functional.pad(weight, (0, 0, 0, 0, 0, more_inputs, 0, more_outputs))
    weight = weight.contiguous(memory_format=torch.channels_last)
    arguments = (
        weight,
        functional.pad(bias, (0, more_outputs)),
        [stride] * 2,
        [padding] * 2,
        [1, 1],
        1,
    )

    def convolve(images: Tensor) -> Tensor:
        if more_inputs:
            images = functional.pad(images.movedim(1, -1), (0, more_inputs)).movedim(-1, 1)
        images = images.contiguous(memory_format=torch.channels_last)
        if relu and images.is_cuda:
            return torch.cudnn_convolution_relu(images, *arguments)[:, :outputs]
        result = functional.conv2d(images, *arguments)[:, :outputs]
        return result.relu_() if relu else result

    return convolve


def _interleaved(phases: Tensor, lag: int) -> Tensor:
    """An image of twice the size from its four phases. Odd ones lie `lag` pixels further on."""
    pixels = phases.movedim(1, -1).contiguous()
    if pixels.shape[-1] % 16 == 0:  # torch copies by the element, so four channels go as one.
        pixels = pixels.view(torch.int64)
    (batch, rows, columns, depth), (image, row, column, _) = pixels.shape, pixels.stride()
    rows, columns, depth = rows - lag, columns - lag, depth // 4
    blocks = pixels.as_strided(
        (batch, rows, 2, columns, 2, depth),
        (image, row, lag * row + 2 * depth, column, lag * column + depth, 1),
    )
    doubled = blocks.contiguous().view(batch, 2 * rows, 2 * columns, depth)
    return doubled.view(phases.dtype).movedim(-1, 1)


# MERGED:
# Running a `half_graph` with torch, for a GPU that has no TensorRT.


DTYPES: dict[int, torch.dtype] = {HALF: torch.float16, FULL: torch.float32}


class _Step(NamedTuple):
    run: Callable[..., Any]
    inputs: list[str]
    outputs: list[str]


class TorchGraph:
    """Knows the operators of the generators' networks, as torch's exporter writes them."""

    def __init__(self, graph: onnx.GraphProto, device: str) -> None:
        self._inputs = [value.name for value in graph.input]
        self._outputs = [value.name for value in graph.output]
        self._constants: dict[str, Any] = {"": None}
        for tensor in graph.initializer:
            values = torch.tensor(numpy_helper.to_array(tensor))
            is_setting = not values.is_floating_point()  # such as a shape, or axes
            self._constants[tensor.name] = values.tolist() if is_setting else values.to(device)
        self._readers = Counter(name for node in graph.node for name in node.input)
        self._steps: list[_Step] = []
        waiting = list(graph.node)
        while waiting:
            self._steps.append(self._fused(waiting) or self._step(waiting.pop(0)))
        used = {name for step in self._steps for name in step.inputs}
        self._constants = {name: value for name, value in self._constants.items() if name in used}
        self._last_use = {
            name: index for index, step in enumerate(self._steps) for name in step.inputs
        }

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for index, step in enumerate(self._steps):
            results = step.run(*(values[name] for name in step.inputs))
            results = [results] if isinstance(results, Tensor) else results
            values.update(zip(step.outputs, results, strict=True))
            for name in {name for name in step.inputs if self._last_use[name] == index}:
                del values[name]
        return [values[name] for name in self._outputs]

    def _fused(self, waiting: list[onnx.NodeProto]) -> _Step | None:
        """Take a convolution off the list, with any doubling before it and ReLU after it."""

        def feeds(index: int, kind: str) -> bool:
            result = waiting[index].output[0]
            pair = [(node.op_type, node.input[0]) for node in waiting[index + 1 : index + 2]]
            return pair == [(kind, result)] and self._readers[result] == 1

        first = waiting[0]
        doubles = _attributes(first).get("mode") == b"nearest" and feeds(0, "Conv")
        if first.op_type != "Conv" and not doubles:
            return None
        node, relu = waiting[doubles], feeds(doubles, "Relu")
        weight, bias = (self._constants[name] for name in node.input[1:])
        stride, padding = (_attributes(node)[name][0] for name in ("strides", "pads"))
        if doubles:
            run = doubling_convolution(weight, bias, relu=relu)
        else:
            run = convolution(weight, bias, stride, padding, relu=relu)
        outputs = list(waiting[doubles + relu].output)
        del waiting[: 1 + doubles + relu]
        return _Step(run, first.input[:1], outputs)

    def _step(self, node: onnx.NodeProto) -> _Step:
        settings, inputs, outputs = _attributes(node), list(node.input), list(node.output)
        if node.op_type == "BatchNormalization":
            statistics = [self._constants[name].float()[:, None, None] for name in inputs[1:]]
            return _Step(_normalisation(statistics, settings["epsilon"]), inputs[:1], outputs)
        if node.op_type == "Resize":
            mode = {b"nearest": "nearest", b"linear": "bilinear"}[settings["mode"]]
            scale = self._constants[inputs[2]].tolist()[2:]
            run = functools.partial(functional.interpolate, scale_factor=scale, mode=mode)
            return _Step(run, inputs[:1], outputs)
        if node.op_type in _PLAIN:
            return _Step(_PLAIN[node.op_type], inputs, outputs)
        if node.op_type in _WITH_ATTRIBUTES:
            return _Step(
                functools.partial(_WITH_ATTRIBUTES[node.op_type], settings), inputs, outputs
            )
        raise GpuError(f"the torch backend cannot run the ONNX operator {node.op_type}")


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _normalisation(statistics: list[Tensor], epsilon: float) -> Layer:
    gain, bias, mean, variance = statistics
    scale = gain * (variance + epsilon).rsqrt()
    scale, shift = scale.half(), (bias - mean * scale).half()
    return lambda images: torch.addcmul(shift, images, scale)


def _slice(tensor: Tensor, *bounds: Sequence[int]) -> Tensor:
    index = [slice(None)] * tensor.ndim
    for start, end, axis, step in zip(*bounds, strict=True):
        index[axis] = slice(start, end, step)
    return tensor[tuple(index)]


_PLAIN: dict[str, Callable[..., Any]] = {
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
_WITH_ATTRIBUTES: dict[str, Callable[..., Any]] = {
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


# MERGED:
# A network on a GPU through torch, working on our own buffers and streams.


NAME = f"torch {torch.__version__}"
_POOL_TURN = threading.Lock()


class TorchNetwork:
    def __init__(self, gpu: "Gpu", path: Path, *, packed: bool) -> None:
        graph = half_graph(path, packed=packed).graph
        self._gpu, self._values = gpu, [_copied(value) for value in (*graph.input, *graph.output)]
        with _reporting():
            self._graph = TorchGraph(graph, "cuda:0")
            torch.cuda.synchronize(0)  # Our streams do not wait for the one that took the weights.

    def bind(
        self, stream: "Stream", count: int, inputs: Sequence["Buffer"], outputs: Sequence["Buffer"]
    ) -> Callable[[], None]:
        self._gpu.bind()
        with _reporting():
            queue = torch.cuda.ExternalStream(int(stream), 0)
            tensors = [
                _viewed(buffer, value, count)
                for buffer, value in zip((*inputs, *outputs), self._values, strict=True)
            ]

        def compute() -> None:
            tuned = torch.backends.cudnn.flags(enabled=True, benchmark=True)
            with _reporting(), torch.cuda.stream(queue), tuned:
                results = self._graph(*tensors[: len(inputs)])
                for target, result in zip(tensors[len(inputs) :], results, strict=True):
                    target.copy_(result)

        def run() -> None:
            with _POOL_TURN, torch.cuda.use_mem_pool(_pool(), 0):
                compute()

        compute()  # cuDNN tries out its algorithms here, which it could not do in a capture.
        stream.wait()
        return run


@cache
def _pool() -> "torch.cuda.MemPool":
    """A graph keeps the addresses of torch's temporaries, so other work must not be given them.

    Graphs may share them, as torch reuses a block only on the stream that it was made for.
    """
    return torch.cuda.MemPool()


def _viewed(buffer: "Buffer", value: onnx.ValueInfoProto, count: int) -> Tensor:
    """The start of a buffer as a tensor, which keeps it alive."""
    layout = {"shape": (buffer.size,), "typestr": "|u1", "data": (int(buffer), False), "version": 2}
    holder = SimpleNamespace(__cuda_array_interface__=layout, buffer=buffer)
    memory = torch.as_tensor(holder, device="cuda:0")
    shape, dtype = torch.Size(shape_of(value, count)), DTYPES[value.type.tensor_type.elem_type]
    return memory[: shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _copied(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A part of a graph would keep all its weights alive."""
    return onnx.ValueInfoProto.FromString(value.SerializeToString())


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GpuError(f"{NAME} failed: {str(error).splitlines()[0]}") from error
