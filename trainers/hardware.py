"""Where a run trains: its device, its data workers, and its place among torchrun's processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import torch
from torch import distributed

from ..engine.backends import usable_cores
from ..engine.errors import InputError

_MOST_WORKERS = 16
_PATIENCE = timedelta(hours=12)  # The others wait while one process validates or fills a cache.


@dataclass(frozen=True)
class Hardware:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    workers: int = 0  # processes that draw batches; with none, the loop does
    rank: int = 0
    processes: int = 1

    @property
    def leads(self) -> bool:
        """One process validates and writes for all."""
        return self.rank == 0

    def meet(self) -> None:
        if distributed.is_initialized():
            distributed.barrier()

    def agree(self, number: int) -> bool:
        """Whether every process has this number."""
        bounds = torch.tensor([number, -number], device=self.device)
        if distributed.is_initialized():
            distributed.all_reduce(bounds, distributed.ReduceOp.MAX)
        return not bounds.sum()

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """The others then find the downloads and caches made."""
        if not self.leads:
            self.meet()
        yield
        if self.leads:
            self.meet()


@contextmanager
def open_hardware(device: str = "auto", workers: int | None = None) -> Iterator[Hardware]:
    """`device` is auto, cpu or cuda. Under torchrun, this joins the other processes."""
    chosen = _device(device)
    cores = max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    if workers is None:
        workers = min(cores - 1, _MOST_WORKERS if chosen.type == "cuda" else max(cores // 4, 1))
    torch.set_num_threads(max(min(torch.get_num_threads(), cores - workers), 1))
    if not distributed.is_torchelastic_launched():
        yield Hardware(chosen, workers)
        return
    if chosen.type == "cuda":
        distributed.init_process_group("nccl", timeout=_PATIENCE, device_id=chosen)
    else:
        distributed.init_process_group("gloo", timeout=_PATIENCE)
    yield Hardware(chosen, workers, distributed.get_rank(), distributed.get_world_size())
    # Not after an error: this may wait for processes that torchrun has yet to stop.
    distributed.destroy_process_group()


def _device(asked: str) -> torch.device:
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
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
