"""Data loading: seeded random examples, batched ahead of the steps by worker processes."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils import data

from ..engine.errors import InputError
from .data.dataset import Dataset
from .hardware import Hardware
from .presets import Preset

Example = dict[str, ArrayLike]
Batch = dict[str, Tensor]  # the examples' arrays, stacked along a new first axis

_PREFETCH = 4  # batches per worker


class Examples(ABC):
    """The part of a training stage that samples the dataset, with no network and no GPU use."""

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        self.preset, self.dataset, self.run = preset, dataset, run

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Example:
        """A random example, determined by `rng` alone."""

    def batch(self, step: int, rank: int = 0) -> Batch:
        """Each row has its own seed, so N ranks match one process with N times the batch."""
        rows = range(rank * self.preset.batch, (rank + 1) * self.preset.batch)
        seeds = ([self.preset.seed, step, row] for row in rows)
        return collate([self.draw(np.random.default_rng(seed)) for seed in seeds])

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker rebuilds the object, so caches and mapped files are not pickled."""
        return type(self), (self.preset, self.dataset, self.run)


def collate(examples: list[Example]) -> Batch:
    columns = {name: np.stack([example[name] for example in examples]) for name in examples[0]}
    return {
        name: torch.from_numpy(column.astype(np.float32) if column.dtype == float else column)
        for name, column in columns.items()
    }


def load_batches(
    examples: Examples, steps: range, hardware: Hardware
) -> Generator[Batch, None, None]:
    """Each step's batch, on the device."""
    loader = data.DataLoader(
        _BatchByStep(examples, hardware.rank),
        batch_size=None,
        sampler=steps,
        num_workers=hardware.workers,
        prefetch_factor=_PREFETCH if hardware.workers else None,
        pin_memory=hardware.device.type == "cuda",
        worker_init_fn=_disable_opencv_threads,
        generator=torch.Generator(),  # leaves the global generator, and so dropout, undisturbed
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield {name: part.to(hardware.device, non_blocking=True) for name, part in batch.items()}


class _BatchByStep(data.Dataset):
    """A torch dataset whose index is a step and whose item is that step's whole batch."""

    def __init__(self, examples: Examples, rank: int) -> None:
        self._examples, self._rank = examples, rank

    def __getitem__(self, index: int) -> Batch | InputError:
        try:
            batch = self._examples.batch(index, self._rank)
            return _to_shared_memory(batch) if data.get_worker_info() else batch
        except InputError as error:
            return error  # Raising here would wrap the message in a worker's traceback.


def _to_shared_memory(batch: Batch) -> Batch:
    """The queue's feeder thread would share the tensors too, but a failure there hangs the loop."""
    try:
        return {name: part.share_memory_() for name, part in batch.items()}
    except RuntimeError as error:
        raise InputError(
            f"a worker cannot hand over its batch ({str(error).splitlines()[0]}); "
            "enlarge /dev/shm, as with Docker's --shm-size, or use --workers 0"
        ) from error


def _disable_opencv_threads(_worker: int) -> None:
    cv2.setNumThreads(0)
