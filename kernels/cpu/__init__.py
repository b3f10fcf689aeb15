"""The kernels in numba, tuned for one CPU core. `reference` documents what each computes."""

from .layers import draw_opening, draw_part
from .mesh import flow, overlay, warp

__all__ = ["draw_opening", "draw_part", "flow", "overlay", "warp"]
