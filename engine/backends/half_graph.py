"""Converts an exported network for a GPU: mixed precision, and a dynamic batch axis."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FP16, FP32 = TensorProto.FLOAT16, TensorProto.FLOAT
BATCH = "batch"
# Convolutions run in FP16, and these operators keep FP16 inputs. All others, and so all flow
# arithmetic, run in FP32.
_FP16_PASS_THROUGH = {
    "Add", "AveragePool", "BatchNormalization", "Concat", "LeakyRelu", "Relu", "Resize", "Sigmoid",
}  # fmt: skip
_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def half_graph(path: Path, *, channels_last: bool) -> onnx.ModelProto:
    """With `channels_last`, images go in and out as FP16 NHWC, the tensor cores' layout."""
    model = _fold_constants(path)
    _make_batch_dynamic(model.graph)
    _convert_to_fp16(model.graph, channels_last)
    return model


def shape_of(value: onnx.ValueInfoProto, batch: int) -> tuple[int, ...]:
    return batch, *(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])


def _fold_constants(path: Path) -> onnx.ModelProto:
    """Constant folding, at the basic level, which adds no operator specific to ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / path.name)
        onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    del model.graph.value_info[:]
    del model.opset_import[1:]
    return model


def _make_batch_dynamic(graph: onnx.GraphProto) -> None:
    """The file was traced with a batch of 1, which stays on the first axis throughout."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Reshape":  # 0 keeps an axis as it is
            shape = np.array([0, *numpy_helper.to_array(constants[node.input[1]])[1:]], np.int64)
            node.input[1] = f"{node.output[0]}.shape"
            graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
    if [node.op_type for node in graph.node[-2:]] == ["Gather", "Transpose"]:
        # This ending drops the batch axis, as a painter's file does; the axis is put back.
        source, result = graph.node[-2].input[0], graph.output[0]
        del graph.node[-2:]
        graph.node.append(helper.make_node("Transpose", [source], [result.name], perm=_TO_NHWC))
        result.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension())
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = BATCH


def _convert_to_fp16(graph: onnx.GraphProto, channels_last: bool) -> None:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    types: dict[str, int] = {}  # of each tensor that is computed
    renamed: dict[str, str] = {}

    def add(op_type: str, source: str, result: str, precision: int, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, [source], [result], **attributes))  # pyright: ignore[reportArgumentType]
        types[result] = precision
        return result

    def cast(name: str, precision: int) -> str:
        cast_name = f"{name}.{precision}"
        if name in constants and constants[name].dtype == np.float32 and precision == FP16:
            constants[cast_name] = constants[name].astype(np.float16)
        elif types.get(name, precision) == precision:
            return name
        elif cast_name not in types:
            add("Cast", name, cast_name, precision, to=precision)
        return cast_name

    for value in graph.input:
        types[value.name] = FP32
        if channels_last and _declare_nhwc(value):
            nchw = f"{value.name}.nchw"
            renamed[value.name] = add("Transpose", value.name, nchw, FP16, perm=_TO_NCHW)
    renamed |= {value.name: f"{value.name}.nchw" for value in graph.output}
    for node in graph.node:
        inputs = [renamed.get(name, name) for name in node.input]
        all_fp16 = all(types.get(name, FP16) == FP16 for name in inputs)
        keeps_fp16 = node.op_type in _FP16_PASS_THROUGH and all_fp16
        precision = FP16 if node.op_type == "Conv" or keeps_fp16 else FP32
        cast_count = 1 if node.op_type == "Resize" else len(inputs)  # Scales stay FP32.
        node.input[:] = [cast(name, precision) for name in inputs[:cast_count]] + inputs[
            cast_count:
        ]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        types |= dict.fromkeys(node.output, precision)
        nodes.append(node)
    for value in graph.output:
        if channels_last and _declare_nhwc(value):
            add("Transpose", cast(renamed[value.name], FP16), value.name, FP16, perm=_TO_NHWC)
        else:
            add("Identity", cast(renamed[value.name], FP32), value.name, FP32)

    used = dict.fromkeys(name for node in nodes for name in node.input if name in constants)
    weights = [numpy_helper.from_array(constants[name], name) for name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))


def _declare_nhwc(value: onnx.ValueInfoProto) -> bool:
    """Redeclares a rank-4 tensor as FP16 NHWC. Returns False for any other rank."""
    shape = shape_of(value, 1)
    if len(shape) == 4:
        nhwc = [BATCH, *(shape[axis] for axis in _TO_NHWC[1:])]
        value.CopyFrom(helper.make_tensor_value_info(value.name, FP16, nhwc))
    return len(shape) == 4
