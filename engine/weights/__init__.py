"""The shipped weights, and the loader of any weights folder."""

from .folder import Weights

__all__ = ["Weights"]
