"""The runtime: an image and a voice in, frames out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .animator import Animator
    from .avatar import Avatar
    from .errors import InputError, NoFaceError
    from .face.landmarks import Landmarks
    from .frame import Frame
    from .motion import Motion
    from .session import Session
    from .settings import Settings

__all__ = [
    "Animator",
    "Avatar",
    "Frame",
    "InputError",
    "Landmarks",
    "Motion",
    "NoFaceError",
    "Session",
    "Settings",
]
_MODULES = {"InputError": "errors", "NoFaceError": "errors", "Landmarks": "face.landmarks"}


def __getattr__(name: str) -> type:
    # Loaded on first use, so that importing one small module does not load numba and ONNX Runtime.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES.get(name, name.lower())}", __name__), name)
