"""The one training loop."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from ..engine.errors import InputError
from .checkpoints import Checkpoint
from .data.dataset import Dataset
from .hardware import Hardware
from .loader import Batch, Examples, batches
from .logger import RunLogger
from .presets import Preset

_STRETCH = 25  # steps that a GPU is given before anything is read back from it
_MAY_CHANGE = {"name", "steps", "checkpoint_every"}  # between a run and its resumption


class TrainingStage(nn.Module, ABC):
    """Networks and their losses. All that changes in training is in its state dict.

    It is built on the CPU and moved afterwards, so a constant tensor must be a buffer.
    """

    TERMS: ClassVar[tuple[str, ...]]
    SETTINGS: ClassVar[tuple[str, ...]] = ("width",)  # of those that only some stages read
    FROZEN: ClassVar[tuple[str, ...]] = ()  # networks that an earlier stage trained
    NEEDS_VIDEO: ClassVar[bool] = True
    examples: Examples

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__()
        self.preset, self.dataset, self.run = preset, dataset, run

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each term that the preset weighs. It reads nothing back from the device."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Figures on the held-out takes; none if there are none."""

    def sample(self) -> Tensor | None:
        """A picture (3, height, width) of what the networks make now."""

    def withhold(self, step: int) -> None:
        """Drop the gradients of whatever is not to learn at this step."""

    def finish(self) -> None:
        """Write what later stages need."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and its terms in the preset's order."""
        terms, weights = self.losses(batch), self.preset.losses
        loss = torch.stack([weight * terms[name].float() for name, weight in weights.items()]).sum()
        return loss, torch.stack([terms[name].detach().float() for name in weights])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for network in filter(None, (getattr(self, name) for name in self.FROZEN)):
            network.eval()
        return self

    def refuse_stale(self, saved: Checkpoint) -> None:
        """`saved` must have learnt from the frozen networks as they are now."""
        now = self.state_dict()
        for name in self.FROZEN:
            for key, before in saved.part(name).items():
                if not torch.equal(before, now.get(f"{name}.{key}", before).cpu()):
                    raise InputError(
                        f"{Checkpoint.path(self.run, saved.preset.stage)}: learnt from an earlier "
                        f"{name} than this run now has; delete it to train it anew"
                    )

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    def tensor(self, array: ArrayLike) -> Tensor:
        return torch.tensor(array, device=self.device)

    def constant(self, name: str, value: Tensor) -> None:
        """An attribute that follows the stage to its device, and is not saved."""
        self.register_buffer(name, value, persistent=False)

    def mixed_precision(self, recurrent: bool = False) -> torch.autocast:
        """Recurrent layers keep 32 bits on a GPU, where cuDNN might take float16 and underflow."""
        if self.device.type == "cuda":
            native = not recurrent and torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.autocast("cuda", torch.bfloat16, enabled=self.preset.bfloat16 and native)
        native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=self.preset.bfloat16 and native)


def fit(stage: TrainingStage, hardware: Hardware | None = None) -> dict[str, float]:
    """Train, from the run's checkpoint if it has one, and return the leader's last figures.

    All randomness follows from the seed, the step and the rank, so a run that is killed and
    resumed ends with the same weights.
    """
    hardware = hardware or Hardware()
    loop, figures = _Loop(stage, hardware), {}
    if loop.done < stage.preset.steps:
        journal = RunLogger(stage.run, stage.preset.stage, loop.done) if hardware.leads else None
        try:
            figures = loop.train(journal)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"batch = {stage.preset.batch}: too large for the GPU's free memory; "
                "lower it, or share it between GPUs with torchrun"
            ) from error
    if hardware.leads:
        with torch.no_grad():
            stage.eval().finish()
            figures = figures or stage.validate()
    hardware.meet()
    return figures


class _Loop:
    def __init__(self, stage: TrainingStage, hardware: Hardware) -> None:
        if hardware.processes > 1 and hardware.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(stage)
        self._stage, self._preset = stage.to(hardware.device), stage.preset
        self._hardware = hardware
        self._optimisers = Optimisers(stage, stage.preset)
        self.done = self._resume()
        if not hardware.agree(self.done):
            raise InputError(f"{stage.run}: differs between machines; they must share this folder")
        self._model: nn.Module = stage
        if distributed.is_initialized():
            # `broadcast_buffers` has a newer name, which torch 2.11 lacks. A static graph may
            # leave whole networks unused, as ablations do.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._model = DistributedDataParallel(
                    stage, broadcast_buffers=False, static_graph=True
                )

    def train(self, journal: RunLogger | None) -> dict[str, float]:
        preset, steps = self._preset, range(self.done, self._preset.steps)
        ends = [s for s in steps[1:] if s % _STRETCH == 0 or s % preset.checkpoint_every == 0]
        quiet = None if journal else True  # None: only where there is no terminal
        drawn = batches(self._stage.examples, steps, self._hardware)
        rows, figures = [], {}
        bar = tqdm(desc=preset.stage, total=preset.steps, initial=self.done, disable=quiet)
        with bar, closing(drawn):
            for start, stop in pairwise([self.done, *ends, preset.steps]):
                stretch = self._stretch(range(start, stop), drawn, bar)
                rows.append(stretch)
                if journal:
                    rate = {"learning_rate": learning_rate(preset, stop - 1)}
                    journal.plot(stop, self._summary(stretch) | rate)
                if stop % preset.checkpoint_every == 0 or stop == preset.steps:
                    figures = self._checkpoint(stop, self._summary(np.concatenate(rows)), journal)
                    rows = []
        return figures

    def _stretch(self, steps: range, drawn: Iterator[Batch], bar: tqdm) -> np.ndarray:
        """A row for each step: its terms, the seconds that it waited for data, and all of them."""
        seeds = np.random.default_rng([self._preset.seed, self._hardware.rank, steps.start])
        torch.manual_seed(int(seeds.integers(2**62)))
        self._model.train()
        terms, waits, began = [], [], time.perf_counter()
        for step in steps:
            asked = time.perf_counter()
            batch = next(drawn)
            waits.append(time.perf_counter() - asked)
            self._stage.zero_grad()
            loss, step_terms = self._model(batch)
            loss.backward()
            self._stage.withhold(step)
            self._optimisers.step(step)
            terms.append(step_terms)
            bar.update()
        shared = torch.stack(terms) / self._hardware.processes
        if distributed.is_initialized():
            distributed.all_reduce(shared)
        table = shared.cpu().numpy()
        if len(broken := np.argwhere(~np.isfinite(table))):
            row, column = broken[0]
            raise self._diverged(f"the {list(self._preset.losses)[column]} loss", steps[row])
        bar.set_postfix(loss=table.mean(axis=0) @ list(self._preset.losses.values()))
        seconds = np.full(len(steps), (time.perf_counter() - began) / len(steps))
        if steps.start == self.done:  # The first batch waits for the workers to start.
            seconds, waits[0] = seconds - waits[0] / len(steps), 0
        return np.column_stack([table, waits, seconds])

    def _summary(self, rows: np.ndarray) -> dict[str, float]:
        *terms, waited, seconds = rows.mean(axis=0).tolist()
        losses = {f"loss_{n}": term for n, term in zip(self._preset.losses, terms, strict=True)}
        return losses | {"steps_a_second": 1 / seconds, "data_share": waited / seconds}

    def _checkpoint(
        self, step: int, figures: dict[str, float], journal: RunLogger | None
    ) -> dict[str, float]:
        stage = self._stage
        if not torch.stack([weight.isfinite().all() for weight in stage.parameters()]).all():
            raise self._diverged("a weight", step - 1)
        if distributed.is_initialized():  # All go on as they would from the leader's checkpoint.
            saved = stage.state_dict().keys()
            for name, buffer in stage.named_buffers():
                if name in saved:
                    distributed.broadcast(packed := buffer.contiguous(), 0)
                    buffer.copy_(packed)
        if not journal:
            return {}
        states = [optimiser.state_dict() for optimiser in self._optimisers.each]
        Checkpoint(self._preset, step, stage.state_dict(), states).save(stage.run)
        with torch.no_grad():
            validated, sheet = stage.eval().validate(), stage.sample()
        if sheet is not None:
            journal.show(step, sheet)
        journal.plot(step, validated)
        journal.record(step, figures | validated)
        return figures | validated

    def _diverged(self, what: str, step: int) -> InputError:
        return InputError(
            f"{self._stage.run}: {what} is not finite at step {step}, and nothing since the last "
            "checkpoint was saved; lower the learning_rate"
        )

    def _resume(self) -> int:
        run, preset = self._stage.run, self._preset
        saved = Checkpoint.find(run, preset.stage)
        if saved is None:
            return 0
        before, now = asdict(saved.preset), asdict(preset)
        if changed := [key for key in now if key not in _MAY_CHANGE and before[key] != now[key]]:
            raise InputError(
                f"{Checkpoint.path(run, preset.stage)}: was trained with "
                f"{changed[0]} = {before[changed[0]]}; keep that to resume, or choose a new folder"
            )
        self._stage.refuse_stale(saved)
        self._stage.load_state_dict(saved.model)
        for optimiser, state in zip(self._optimisers.each, saved.optimisers, strict=False):
            optimiser.load_state_dict(state)
        return saved.step


# MERGED:
# From gradients to new weights.


_WARM_UP = 50  # steps


class Optimisers:
    def __init__(self, stage: nn.Module, preset: Preset) -> None:
        def orthogonalised(weight: Tensor) -> bool:
            return preset.muon and weight.ndim == 2 and min(weight.shape) >= 32

        self._preset = preset
        self._networks = [own for child in stage.children() if (own := list(child.parameters()))]
        decay, betas = preset.weight_decay, (preset.beta1, preset.beta2)
        others = [weight for weight in stage.parameters() if not orthogonalised(weight)]
        self.each: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, betas=betas, weight_decay=decay, fused=True)
        ]
        if matrices := [weight for weight in stage.parameters() if orthogonalised(weight)]:
            muon = torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self.each.append(muon)

    def step(self, step: int) -> None:
        if self._preset.clip:
            for weights in self._networks:
                nn.utils.clip_grad_norm_(weights, self._preset.clip)
        for optimiser in self.each:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(self._preset, step)
            optimiser.step()


def learning_rate(preset: Preset, step: int) -> float:
    if preset.schedule == "tenths":
        drops = (step >= 0.6 * preset.steps) + (step >= 0.9 * preset.steps)
        falling = preset.learning_rate ** (1 - drops / 2) * preset.final_rate ** (drops / 2)
    else:
        falling = np.interp(step, [0, preset.steps], [preset.learning_rate, preset.final_rate])
    return float(falling * min(1, (step + 1) / min(_WARM_UP, preset.steps / 10)))
