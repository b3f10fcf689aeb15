"""What the kernels take. Every version of a kernel has the signature of its reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Float32 = NDArray[np.float32]
Int32 = NDArray[np.int32]
Rgba = NDArray[np.uint8]  # (height, width, 4), alpha not premultiplied


class Skin(NamedTuple):
    """How each vertex follows the keypoints, the head and the shoulders.

    Vertex v has the entries `starts[v]:starts[v + 1]` of `keypoints` and `masks`.
    """

    vertices: Float32  # (V, 3), head space
    starts: Int32  # (V + 1,)
    keypoints: Int32  # (entries,)
    masks: Float32  # (entries, 3): the weight, and the weight times the arm from keypoint to vertex
    follows: Float32  # (V, 4): its shares of the motion of the head, each shoulder and the hair


class Shading(NamedTuple):
    """The light in an opening. Lengths are in texels of its layers, colours from 0 to 255."""

    softness: float  # the width of the opening's edge
    rim_width: float  # how far the rim's colour reaches over the lips
    rim: float  # the rim's opacity where the gap is full
    seam: float  # and where the edges meet
    shadow_depth: float  # how far the upper edge's shadow reaches
    shadow: float  # the share of light that this shadow takes
    corners: float  # the share of light lost in the corners
    full_gap: float  # a narrower gap lets in less light
    lining_depth: float  # how far the wet inside of the lower lip reaches into the gap
    dark: tuple[float, float, float]  # the colour of shadow, and of the rim
    lining: tuple[float, float, float]  # also the rim's on the lower edge of a full gap


class Cels(NamedTuple):
    """The layers of a drawn mouth or eye, from back to front. The line goes under the last."""

    layers: NDArray[np.uint8]  # (L, height, width, 4)
    rides: Int32  # (L,): each layer's row of the column shifts
    inside: NDArray[np.bool_]  # (L,): whether it shows only between the edges


class Pen(NamedTuple):
    """A drawn outline. Lengths are in texels of the layers."""

    upper: float  # the weight of the line on the upper edge
    lower: float
    taper: float  # the share of its weight that a line loses towards the corners
    softness: float  # the size of a pixel
    ink: tuple[float, float, float]
