"""Checks of the arguments that say how a picture is rigged and moved."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import get_args

import numpy as np

from .arrays import Floats
from .errors import InputError, require_choice, require_type
from .face.landmarks import Kind, Landmarks
from .media.spooling import FilePath
from .weights import Weights


@dataclass(frozen=True)
class RigOptions:
    """The keywords that `Avatar`'s constructors share, checked."""

    landmarks: Landmarks | None
    weights: Weights | None
    kind: Kind | None

    def __post_init__(self) -> None:
        if self.landmarks is not None:
            validate_landmarks(self.landmarks)
        check_weights(self.weights)
        if self.kind is not None:
            require_choice("the kind", self.kind, get_args(Kind))


def check_weights(weights: Weights | None) -> None:
    require_type("weights", weights, Weights | None, "Weights.load(folder) reads them")


def validate_landmarks(landmarks: Landmarks) -> Floats:
    """The points of a caller's `Landmarks`, as an array of any shape."""
    require_type("landmarks", landmarks, Landmarks, "Landmarks(kind, points) makes them")
    require_choice("the landmarks' kind", landmarks.kind, get_args(Kind))
    try:
        return np.asarray(landmarks.points, float)
    except (TypeError, ValueError):
        raise InputError("the landmarks' points must be pairs of numbers") from None


def validate_paths(name: str, paths: Iterable[FilePath]) -> list[FilePath]:
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        raise InputError(f"{name} must be a list of paths; put a single one in a list too")
    for path in (paths := list(paths)):
        require_type(f"each of the {name}", path, str | PathLike)
    return paths
