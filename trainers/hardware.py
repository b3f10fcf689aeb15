"""Where a run trains: its device, its data-loader workers, and its rank under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import torch
from torch import distributed

from ..engine.backends import usable_cores
from ..engine.errors import InputError

_MAX_WORKERS = 16
_BARRIER_TIMEOUT = timedelta(hours=12)  # Rank 0 may validate or fill a cache for hours.


@dataclass(frozen=True)
class Hardware:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    workers: int = 0  # data-loader processes; 0 loads batches in the training process
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Rank 0 validates and writes files for all ranks."""
        return self.rank == 0

    def barrier(self) -> None:
        if distributed.is_initialized():
            distributed.barrier()

    def all_equal(self, number: int) -> bool:
        """Whether every rank passed the same number."""
        bounds = torch.tensor([number, -number], device=self.device)
        if distributed.is_initialized():
            distributed.all_reduce(bounds, distributed.ReduceOp.MAX)
        return not bounds.sum()

    @contextmanager
    def main_process_first(self) -> Iterator[None]:
        """Rank 0 runs the block first, so that the other ranks find its downloads and caches."""
        if not self.is_main_process:
            self.barrier()
        yield
        if self.is_main_process:
            self.barrier()


@contextmanager
def open_hardware(device: str = "auto", workers: int | None = None) -> Iterator[Hardware]:
    """`device` is auto, cpu or cuda. Under torchrun, the process group lasts for the block."""
    chosen = _select_device(device)
    cores = max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    if workers is None:
        workers = min(cores - 1, _MAX_WORKERS if chosen.type == "cuda" else max(cores // 4, 1))
    torch.set_num_threads(max(min(torch.get_num_threads(), cores - workers), 1))
    if not distributed.is_torchelastic_launched():
        yield Hardware(chosen, workers)
        return
    if chosen.type == "cuda":
        distributed.init_process_group("nccl", timeout=_BARRIER_TIMEOUT, device_id=chosen)
    else:
        distributed.init_process_group("gloo", timeout=_BARRIER_TIMEOUT)
    yield Hardware(chosen, workers, distributed.get_rank(), distributed.get_world_size())
    # Skipped after an error, as the call could wait for processes that torchrun has yet to stop.
    distributed.destroy_process_group()


def _select_device(requested: str) -> torch.device:
    if requested == "cpu" or (requested == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"--device cuda: torch {torch.__version__} finds no GPU; use cpu or auto")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"torchrun started more processes than this machine's {count} GPUs")
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda", index)
