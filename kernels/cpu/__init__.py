"""The kernels tuned for one CPU core. `reference` says what each computes."""

from .layers import opening, redraw
from .mesh import flow, warp
from .tiles import gather, retouch

__all__ = ["flow", "gather", "opening", "redraw", "retouch", "warp"]
