"""From torch modules to ONNX files."""

import io
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...engine.weights.folder import FOMM_INPUTS, FONT_INPUTS, fomm_file_name
from ...kernels.fomm import motion_planes, occluded_warp
from ...networks.fomm import (
    DOWNSCALE,
    FontPredictor,
    KeypointDetector,
    OcclusionAwareGenerator,
    Sizes,
)

_QUANTISE_ABOVE = 200_000  # values in a matrix; a smaller matrix stays in the CPU's cache


def to_onnx(
    network: nn.Module,
    inputs: list[str],
    shapes: list[tuple[int, ...]],
    outputs: list[str],
    dynamic_axes: dict[str, dict[int, str]] | None = None,
    quantise: bool = False,
) -> bytes:
    """The network as an ONNX file, traced on inputs of these names and shapes."""
    file, example = io.BytesIO(), tuple(torch.zeros(shape) for shape in shapes)
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter keeps each recurrent layer as one fused operator.
        torch.onnx.export(
            network.eval(),
            example,
            file,  # pyright: ignore[reportArgumentType]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    return _store_as_fp16(_quantise_int8(model) if quantise else model).SerializeToString()


def _quantise_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    """Dynamic quantisation of large matrices: memory traffic dominates a one-frame step."""
    from onnxruntime.quantization import quantize_dynamic

    large = {t.name for t in model.graph.initializer if np.prod(t.dims) > _QUANTISE_ABOVE}
    nodes = [node.name for node in model.graph.node if large.intersection(node.input)]
    if not nodes:
        return model
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        logging.disable(logging.WARNING)  # Hides advice that is for static quantisation.
        try:  # With all 8 bits, sums can saturate on a processor that lacks VNNI.
            quantize_dynamic(
                model, path, ["LSTM", "MatMul"], True, reduce_range=True, nodes_to_quantize=nodes
            )
        except OSError as error:  # The full disk may be another than the output's.
            raise OSError(error.errno, error.strerror, gettempdir()) from error
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(path)


def _store_as_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores large weights in FP16 to halve the file. ONNX Runtime casts them back on loading."""
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size > 4096:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            widen = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    return model


class _FunctionModule(nn.Module):
    """A function as a traceable module, which owns the networks that the function calls."""

    def __init__(self, function: Callable[..., object], *networks: nn.Module) -> None:
        super().__init__()
        self.function, self.networks = function, nn.ModuleList(networks)

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def export_generator(
    sizes: Sizes, detector: KeypointDetector, generator: OcclusionAwareGenerator
) -> dict[str, bytes]:
    """FOMM's ONNX files by name, split wherever the engine caches or has its own kernel."""
    image, keypoints = (1, 3, sizes.side, sizes.side), (1, sizes.keypoints, 6)
    guide, planes, logits, features = (
        (1, channels, sizes.side // DOWNSCALE, sizes.side // DOWNSCALE)
        for channels in (3, 4 * sizes.keypoints + 4, sizes.keypoints + 2, 4 * sizes.generator_width)
    )
    encoder = _FunctionModule(lambda *images: tuple(generator.encode(*images)), generator.encoder)
    parts = {
        "encoder": (encoder, [image, image], ["features", "small_guide"]),
        "finder": (detector, [image], ["keypoints"]),
        "planes": (_FunctionModule(motion_planes), [guide, keypoints, keypoints], ["planes"]),
        "masks": (generator.dense_motion, [planes], ["logits"]),
        "warp": (
            _FunctionModule(occluded_warp),
            [features, logits, keypoints, keypoints],
            ["warped"],
        ),
        "decoder": (generator.decoder, [features], ["painted"]),
    }
    return {
        fomm_file_name(part): to_onnx(network, FOMM_INPUTS[part], shapes, outputs)
        for part, (network, shapes, outputs) in parts.items()
    }


def export_predictor(sizes: Sizes, predictor: FontPredictor) -> dict[str, bytes]:
    """FONT's ONNX files by name. A step gives the keypoints' change from the source's."""
    source_shapes = [(1, 3, sizes.side, sizes.side), (1, sizes.keypoints, 6)]
    zero = torch.zeros(source_shapes[1])
    code = predictor.eval().face(torch.zeros(source_shapes[0]), zero)
    step_shapes = [
        (1, 1, predictor.window),
        (1, 1, 6),
        code.shape,
        predictor.initial_state(1).shape,
    ]

    def step(windows: Tensor, pose: Tensor, face: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return predictor(windows, pose, face, zero, state)

    parts = {
        "face": (predictor.face, source_shapes, ["face"]),
        "predictor": (step, step_shapes, ["change", "next_state"]),
    }
    return {
        fomm_file_name(part): to_onnx(
            _FunctionModule(function, predictor), FONT_INPUTS[part], shapes, outputs
        )
        for part, (function, shapes, outputs) in parts.items()
    }
