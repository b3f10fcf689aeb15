"""Writing a dataset's or a run's files, whole or not at all."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..engine.outputs import atomic


def replacing(path: Path) -> AbstractContextManager[Path]:
    """`atomic.replacing`, in a folder that is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic.replacing(path)


def save_array(path: Path, array: NDArray) -> None:
    with replacing(path) as draft:
        np.save(draft, array)
