"""The kernels tuned for one CPU core. `reference` says what each computes."""

from .drawings import redraw
from .mesh import flow, warp
from .mouths import opening
from .tiles import gather, retouch

__all__ = ["flow", "gather", "opening", "redraw", "retouch", "warp"]
