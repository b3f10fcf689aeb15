"""A client of `lipflap serve`: speech in, a talking head out."""

from .call import Call
from .connection import CallError
from .frame import FPS, Frame

__all__ = ["FPS", "Call", "CallError", "Frame"]
