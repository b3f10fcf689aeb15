"""Atomic writes and cache names for the files of a dataset or a training run."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from ...engine.outputs import atomic


def atomic_path(path: Path) -> AbstractContextManager[Path]:
    """Yields a temporary path that replaces `path` after the block. Creates the folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic.atomic_replace(path)


@contextmanager
def atomic_buffer(path: Path) -> Iterator[io.BytesIO]:
    """Yields an in-memory file that replaces `path` after the block.

    The zip writers of torch and numpy turn a failed write into an unrelated error or a traceback.
    """
    yield (memory := io.BytesIO())
    with atomic_path(path) as temporary:
        temporary.write_bytes(memory.getvalue())


def save_array(path: Path, array: NDArray) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        # Given a real file, numpy writes through C's stdio, and loses the cause of a failure.
        np.lib.format.write_array(SimpleNamespace(write=file.write), np.asanyarray(array))


def cached_array_path(cache: Path, prefix: str, model: bytes, audio: NDArray) -> Path:
    """The content-addressed file for what a model, given by its name or hash, makes of `audio`."""
    return cache / f"{prefix}-{hashlib.sha256(model + audio.tobytes()).hexdigest()[:24]}.npy"
