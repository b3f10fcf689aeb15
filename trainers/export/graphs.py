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

# MERGED:
# From a torch module to an ONNX file.


_QUANTISED = 200_000  # values in a matrix; a smaller one stays in the cache


def to_onnx(
    network: nn.Module,
    names: list[str],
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
            input_names=names,
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    return _halved(_quantised(model) if quantise else model).SerializeToString()


def _quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Large matrices as bytes. One frame at a time, fetching them is most of the work."""
    from onnxruntime.quantization import quantize_dynamic

    large = {t.name for t in model.graph.initializer if np.prod(t.dims) > _QUANTISED}
    nodes = [node.name for node in model.graph.node if large.intersection(node.input)]
    if not nodes:
        return model
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        logging.disable(logging.WARNING)  # It advises a step that is for static quantisation.
        try:  # With all 8 bits, sums can saturate on a processor that lacks VNNI.
            quantize_dynamic(
                model, path, ["LSTM", "MatMul"], True, reduce_range=True, nodes_to_quantize=nodes
            )
        except OSError as error:  # The full disk may be another than the output's.
            raise OSError(error.errno, error.strerror, gettempdir()) from error
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(path)


def _halved(model: onnx.ModelProto) -> onnx.ModelProto:
    """Large weights are stored in 16 bits. ONNX Runtime widens them again as it loads."""
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size > 4096:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            widen = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    return model


# MERGED:
# The papers' networks as ONNX files, cut where the engine caches or has a kernel.


class _Traced(nn.Module):
    """A function, with the networks whose weights it uses."""

    def __init__(self, function: Callable[..., object], *networks: nn.Module) -> None:
        super().__init__()
        self.function, self.networks = function, nn.ModuleList(networks)

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def export_generator(
    sizes: Sizes, detector: KeypointDetector, generator: OcclusionAwareGenerator
) -> dict[str, bytes]:
    image, keypoints = (1, 3, sizes.side, sizes.side), (1, sizes.keypoints, 6)
    guide, planes, logits, features = (
        (1, channels, sizes.side // DOWNSCALE, sizes.side // DOWNSCALE)
        for channels in (3, 4 * sizes.keypoints + 4, sizes.keypoints + 2, 4 * sizes.generator_width)
    )
    encoder = _Traced(lambda *images: tuple(generator.encode(*images)), generator.encoder)
    parts = {
        "encoder": (encoder, [image, image], ["features", "small_guide"]),
        "finder": (detector, [image], ["keypoints"]),
        "planes": (_Traced(motion_planes), [guide, keypoints, keypoints], ["planes"]),
        "masks": (generator.dense_motion, [planes], ["logits"]),
        "warp": (_Traced(occluded_warp), [features, logits, keypoints, keypoints], ["warped"]),
        "decoder": (generator.decoder, [features], ["painted"]),
    }
    return {
        fomm_file_name(part): to_onnx(network, FOMM_INPUTS[part], shapes, outputs)
        for part, (network, shapes, outputs) in parts.items()
    }


def export_predictor(sizes: Sizes, predictor: FontPredictor) -> dict[str, bytes]:
    """A step of the predictor gives the keypoints' change from the source's."""
    seen = [(1, 3, sizes.side, sizes.side), (1, sizes.keypoints, 6)]
    zero = torch.zeros(seen[1])
    code = predictor.eval().face(torch.zeros(seen[0]), zero)
    heard = [(1, 1, predictor.window), (1, 1, 6), code.shape, predictor.start(1).shape]

    def step(windows: Tensor, pose: Tensor, face: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return predictor(windows, pose, face, zero, state)

    parts = {
        "face": (predictor.face, seen, ["face"]),
        "predictor": (step, heard, ["change", "next_state"]),
    }
    return {
        fomm_file_name(part): to_onnx(
            _Traced(function, predictor), FONT_INPUTS[part], shapes, outputs
        )
        for part, (function, shapes, outputs) in parts.items()
    }
