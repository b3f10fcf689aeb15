"""The shipped weights, and the loading of any folder like this one."""

from .folder import Weights

__all__ = ["Weights"]
