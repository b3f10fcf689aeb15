"""Bringing a rig's layers to the size of a frame."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Floats, Pixels
from ..resampling import resample, window
from ..rig.opening import TEXELS


def staged_layers(layers: Iterable[Pixels], corner: Floats, texels: float) -> tuple[Pixels, Floats]:
    """The layers at up to `texels` per eye distance, and the map (4, 3) from them to head space."""
    scale = min(texels / TEXELS, 1)
    shrink, shrunk = window(0, scale), []
    for layer in layers:
        width, height = (max(int(side * scale), 2) for side in layer.shape[1::-1])
        shrunk.append(resample(layer, shrink, width, height))
    step = 1 / (scale * TEXELS)
    x, y = corner[:2] - shrink[:, 2] * step
    return np.stack(shrunk), np.array([[step, 0, x], [0, step, y], [0, 0, corner[2]], [0, 0, 1]])
