"""The kernels' inputs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# MERGED:
# What the kernels take that stays the same from frame to frame. `plans` has the rest.


Float32 = NDArray[np.float32]
Int32 = NDArray[np.int32]
Rgba = NDArray[np.uint8]  # (height, width, 4), alpha not premultiplied


BACKDROP = 240  # the grey behind a picture that has transparency, in a video that has none


class YuvMatrix(NamedTuple):
    """The shares of red and blue in a video's luma."""

    red: float
    blue: float


BT601, BT709 = YuvMatrix(0.299, 0.114), YuvMatrix(0.2126, 0.0722)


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
    rides: Int32  # (L,): what each moves with: nothing, the upper edge, the lower or the gaze
    inside: NDArray[np.bool_]  # (L,): whether it shows only between the edges


class OpeningAssets(NamedTuple):
    """A cut in a photo's mesh, and what lies behind it."""

    edges: Int32  # (2, n): the vertices of the upper and the lower edge, from corner to corner
    layers: NDArray[np.uint8]  # (L, height, width, 4), from back to front


class RenderAssets(NamedTuple):
    """All that the kernels need of one avatar at one size."""

    skin: Skin
    triangles: Int32  # (T, 3), from back to front
    texels: Float32  # (V, 2): each vertex's place in the texture
    texture: Rgba
    background: Rgba  # It has the frame's size.
    opaque: bool  # whether the frame is RGB, with the texture laid over the background
    gaps: tuple[OpeningAssets, ...] = ()
    cels: tuple[Cels, ...] = ()


# MERGED:
# What the kernels take that changes with every frame, as records that numba and CUDA both read.
#
# `cuda/plans.cuh` lays out the same records in C++. Lengths are in texels of the part's layers, and
# colours run from 0 to 255.


Record = Any  # one element of an array of a type below; its fields are its attributes

MAX_KEYPOINTS, MAX_PARTS, MAX_LAYERS, MAX_EDGE_POINTS = 128, 6, 8, 32


def record(*fields: tuple[Any, ...]) -> np.dtype[Any]:
    """A type with the layout of a C struct."""
    return np.dtype((np.record, np.dtype(list(fields), align=True)))


MOVES = record(
    # each keypoint's displacement, then its Jacobian less the identity: the first-order motions
    ("motions", "f4", (MAX_KEYPOINTS, 2, 3)),
    ("rest", "f4", (2, 4)),  # projects head space to the frame, before the pose
    ("posed", "f4", (2, 4)),  # and after it
    ("body", "f4", (3, 2)),  # each shoulder's shift and the hair's, in pixels
)
SHADING = record(
    *((name, "f4", () if kind is float else 3) for name, kind in Shading.__annotations__.items())
)
# One of a photo's gaps, filled with its layers.
FILL = record(
    ("gap", "i4"),  # which of the figure's
    ("opacity", "f4"),
    ("to_layer", "f4", (2, 3)),  # from the frame
    ("shifts", "f4", (MAX_LAYERS, 2)),  # how far each layer has come
    ("shading", SHADING),
)
# A drawing's mouth or eye, drawn anew.
INK = record(
    ("cels", "i4"),  # which of the figure's
    ("points", "i4"),  # on each edge
    ("to_layer", "f4", (2, 3)),
    ("edges", "f4", (2, MAX_EDGE_POINTS, 2)),  # the upper and the lower, from corner to corner
    ("moves", "f4", (2, MAX_EDGE_POINTS, 2)),  # how far each of those points has come
    ("gaze", "f4", 2),  # and the iris
    ("reach", "f4"),  # Beyond the corners, strokes follow them sideways for this far.
    ("opacities", "f4", MAX_LAYERS),
    ("weights", "f4", 2),  # of the line on each edge
    ("taper", "f4"),  # the share of its weight that a line loses towards the corners
    ("softness", "f4"),  # the size of a pixel
    ("colour", "f4", 3),
)
DRAW_PARAMS = record(
    ("counts", "i4", 2),  # of the fills and the inks that are in use
    ("moves", MOVES),
    ("fills", FILL, MAX_PARTS),
    ("inks", INK, MAX_PARTS),
)


class DrawParams(NamedTuple):
    """The fields of one `DRAW_PARAMS`, as views of its memory."""

    counts: NDArray[np.int32]
    moves: Record
    fills: NDArray[Any]
    inks: NDArray[Any]

    @classmethod
    def of(cls, plans: NDArray[Any], index: int) -> "DrawParams":
        return cls(*(plans[name][index] for name in cls._fields))

    @classmethod
    def blank(cls) -> "DrawParams":
        return cls.of(np.zeros(1, DRAW_PARAMS), 0)
