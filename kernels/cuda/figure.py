"""A figure on the GPU: uploaded once, and then shared by every frame that shows it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..inputs import MAX_EDGE_POINTS, MAX_LAYERS, RenderAssets, Skin
from .device import Buffer, Gpu


def struct(*fields: tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype(list(fields), align=True)


# As in `plans.cuh`. An address is a "u8".
_LAYERS = struct(("pixels", "u8"), ("shape", "i4", 3))
_GAP = struct(("layers", _LAYERS), ("edges", "u8"), ("points", "i4"))
_CELS = struct(("layers", _LAYERS), ("rides", "i4", MAX_LAYERS), ("inside", "i4", MAX_LAYERS))
_FIGURE = struct(
    ("mesh", "u8", len(Skin._fields) + 2),
    ("texture", _LAYERS),
    ("background", _LAYERS),
    ("gaps", "u8"),
    ("cels", "u8"),
    ("counts", "i4", 3),
)
_MESH_TYPES = "f4", "i4", "i4", "f4", "f4", "i4", "f4"


class DeviceAssets:
    def __init__(self, gpu: Gpu, figure: RenderAssets) -> None:
        if any(gap.edges.shape[1] > MAX_EDGE_POINTS for gap in figure.gaps):
            raise ValueError(f"an edge may have {MAX_EDGE_POINTS} points at most")
        self._gpu, self._buffers = gpu, list[Buffer]()
        height, width = figure.background.shape[:2]
        self.shape = height, width, 3 if figure.opaque else 4
        self.vertices = len(figure.texels)
        mesh = zip((*figure.skin, figure.triangles, figure.texels), _MESH_TYPES, strict=True)
        gaps = [
            (self._layers(layers), self._upload(edges.astype("i4")), edges.shape[1])
            for edges, layers in figure.gaps
        ]
        cels = [
            (self._layers(layers), _padded(rides), _padded(inside))
            for layers, rides, inside in figure.cels
        ]
        fields = (
            [self._upload(np.asarray(array, kind)) for array, kind in mesh],
            self._layers(figure.texture[None]),
            self._layers(figure.background[None]),
            self._upload(np.array(gaps, _GAP)),
            self._upload(np.array(cels, _CELS)),
            (self.vertices, len(figure.triangles), self.shape[2]),
        )
        self.address = self._upload(np.array([fields], _FIGURE))

    def _layers(self, layers: NDArray[np.uint8]) -> tuple[int, tuple[int, ...]]:
        return self._upload(layers), layers.shape[:3]

    def _upload(self, array: NDArray[Any]) -> int:
        self._buffers.append(self._gpu.upload(array))
        return self._buffers[-1].address


def _padded(of_layers: NDArray[Any]) -> NDArray[Any]:
    return np.pad(of_layers, (0, MAX_LAYERS - len(of_layers)))
