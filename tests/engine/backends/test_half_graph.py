import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from lipflap.engine.backends.half_graph import FP16, FP32, half_graph
from lipflap.engine.backends.onnx import NetworkSpec, OnnxModel
from lipflap.engine.backends.torch_runtime import TorchGraph


def by_torch(model, images):
    return TorchGraph(model.graph, "cpu")(torch.tensor(images))[0].numpy()


def by_onnx_runtime(model, images):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {model.graph.input[0].name: images})[0]


@pytest.mark.parametrize("run", [by_torch, by_onnx_runtime])
@pytest.mark.parametrize("part", ["finder", "masks", "decoder", "painter"])
def test_a_batch_in_fp16_is_within_40_db_of_each_item_in_fp32(fomm_weights, painter, part, run):
    specs = fomm_weights.generator_networks | {"painter": NetworkSpec(painter, 3, False)}
    path, _, channels_last = specs[part]
    full, model = OnnxModel(path), half_graph(path, channels_last=channels_last)
    onnx.checker.check_model(model, full_check=True)
    ((name, shape),) = full.inputs.items()
    images = np.random.default_rng(0).random((3, *shape[1:]), np.float32)
    expected = np.stack([full(**{name: image[None]})[0] for image in images])

    result = run(model, np.float16(images.transpose(0, 2, 3, 1)) if channels_last else images)
    result = np.float32(
        result.transpose(0, 3, 1, 2) if channels_last and result.ndim == 4 else result
    )
    assert cv2.PSNR(result.ravel(), expected.ravel(), float(np.ptp(expected))) > 40


def test_convolutions_are_fp16_and_the_keypoints_arithmetic_is_fp32(fomm_weights):
    graph = onnx.shape_inference.infer_shapes(
        half_graph(fomm_weights.generator_networks["finder"].path, channels_last=True)
    ).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    found = {(node.op_type, types.get(node.output[0])) for node in graph.node}
    wanted = {("Conv", FP16), ("Softmax", FP32), ("Mul", FP32), ("ReduceSum", FP32)}
    assert {pair for pair in found if pair[0] in dict(wanted)} == wanted
    assert graph.output[0].type.tensor_type.elem_type == FP32
