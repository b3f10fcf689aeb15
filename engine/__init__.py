"""The runtime: a picture and a voice in, frames out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .animator import Animator
    from .avatar import Avatar
    from .errors import InputError
    from .frame import Frame
    from .motion import Motion
    from .session import Session

__all__ = ["Animator", "Avatar", "Frame", "InputError", "Motion", "Session"]


def __getattr__(name: str) -> type:
    # Loaded on first use, so that importing one small module does not load numba and ONNX Runtime.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "errors" if name == "InputError" else name.lower()
    return getattr(import_module(f".{module}", __name__), name)
