"""Pretrained weights: published backbones, and lipflap's own exported ONNX graphs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from ..engine.errors import InputError

# ImageNet's RGB mean and standard deviation.
IMAGENET_STATISTICS = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
# Where each of torch's gates lies among ONNX's: i f g o among i o f c, and r z n among z r h.
_GATE_ORDER = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}
_FLOAT_OPERATORS = {"DynamicQuantizeLSTM": "LSTM", "MatMulInteger": "MatMul"}


def load_pretrained(name: str, kind: str) -> dict[str, Tensor]:
    """The state dict of a Hugging Face model or a .safetensors file. `kind` words the error."""
    try:
        if Path(name).is_file():
            return load_file(name)
        from huggingface_hub import hf_hub_download

        return load_file(hf_hub_download(name, "model.safetensors"))
    except (OSError, ValueError, SafetensorError) as error:
        raise backbone_error(name, kind) from error


def backbone_error(name: str, kind: str) -> InputError:
    return InputError(
        f"backbone {name!r}: not {kind} on Hugging Face or in a .safetensors file, "
        "or it cannot be downloaded; --set backbone=NAME chooses another"
    )


def imagenet_normalise(images: Tensor, statistics: Tensor) -> Tensor:
    """`statistics` is IMAGENET_STATISTICS, on the images' device."""
    return (images - statistics[0]) / statistics[1]


class Vgg(nn.Module):
    """The convolutions of a VGG of any depth, with torchvision's layer numbers.

    The weights are buffers: they move with the module, but are neither trained nor saved.
    """

    statistics: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        published = load_pretrained(name, "a VGG")
        parts = (key.split(".") for key, weight in published.items() if weight.ndim == 4)
        self._layers = sorted(int(p[1]) for p in parts if p[0] == "features" and p[1].isdigit())
        if not self._layers or any("running_mean" in key for key in published):
            raise backbone_error(name, "a VGG with no batch normalisation")
        for layer in self._layers:
            weight, bias = (published[f"features.{layer}.{part}"] for part in ("weight", "bias"))
            weight = weight.float().contiguous(memory_format=torch.channels_last)
            self.register_buffer(f"weight{layer}", weight, persistent=False)
            self.register_buffer(f"bias{layer}", bias.float(), persistent=False)
        self.register_buffer("statistics", IMAGENET_STATISTICS, persistent=False)
        # Within a block, only a ReLU lies between two convolutions; between blocks, a pool too.
        self.block_starts = [layer for layer in self._layers if layer - 2 not in self._layers]

    def forward(self, images: Tensor, taps: Sequence[int]) -> list[Tensor]:
        """The activations after the layers in `taps`, for RGB images from 0 to 1."""
        features, tapped = imagenet_normalise(images, self.statistics), []
        for layer in self._layers[: self._layers.index(max(taps)) + 1]:
            if layer in self.block_starts[1:]:
                features = functional.max_pool2d(features, 2, ceil_mode=True)
            weight, bias = self.get_buffer(f"weight{layer}"), self.get_buffer(f"bias{layer}")
            features = functional.conv2d(features, weight, bias, padding=1).relu_()
            if layer in taps:
                tapped.append(features)
        return tapped


def load_exported(network: nn.Module, path: Path) -> None:
    """Loads an ONNX file's weights, dequantised, into the network that it was traced from."""
    graph = onnx.load(path).graph
    stored = {t.name.removesuffix(".half"): numpy_helper.to_array(t) for t in graph.initializer}
    for name in [name for name in stored if name.endswith("_quantized")]:
        stem = name.removesuffix("_quantized")
        zero_point, scale = stored[f"{stem}_zero_point"], stored[f"{stem}_scale"]
        values = (stored[name] - zero_point.astype(np.float32)) * scale
        stored[name] = values.swapaxes(1, 2) if values.ndim == 3 else values
    state, layers = {}, Counter[str]()
    for node in graph.node:  # Tracing leaves these weights rearranged, and with no names.
        module, node.op_type = (
            _module_name(node.name),
            _FLOAT_OPERATORS.get(node.op_type, node.op_type),
        )
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type == "MatMul" and node.input[1] in stored:
            state[f"{module}.weight"] = stored[node.input[1]].T
        elif node.op_type in _GATE_ORDER:
            for name, array in _recurrent_weights(node, stored).items():
                state[f"{module}.{name}_l{layers[module]}"] = array
            layers[module] += 1
    state |= stored
    try:
        network.load_state_dict({name: torch.tensor(state[name]) for name in network.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path}: is not a network of the preset's sizes") from error


def _recurrent_weights(node: onnx.NodeProto, stored: dict[str, NDArray]) -> dict[str, NDArray]:
    inputs, hidden, biases = (stored[name][0] for name in node.input[1:4])
    names, order = ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), _GATE_ORDER[node.op_type]
    return {
        name: np.concatenate([np.split(array, len(order))[gate] for gate in order])
        for name, array in zip(names, (inputs, hidden, *np.split(biases, 2)), strict=True)
    }


def _module_name(node: str) -> str:
    """The node /ear/read/read.0/MatMul belongs to the module ear.read.0."""
    return ".".join(scope.split(".")[-1] for scope in node.split("/")[1:-1])
