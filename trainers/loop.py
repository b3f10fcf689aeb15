"""The training loop that every stage shares, with its optimisers and learning-rate schedules."""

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
from .checkpoints import Checkpoint, StateDict, in_final_average
from .data.dataset import Dataset
from .hardware import Hardware
from .loader import Batch, Examples, load_batches
from .logger import RunLogger
from .presets import Preset

_LOG_EVERY = 25  # steps. Reading losses back stalls a GPU, so nothing is read in between.
_WARM_UP_STEPS = 50
_MUTABLE_SETTINGS = {"name", "steps", "checkpoint_every"}  # settings that may differ on resuming


class TrainingStage(nn.Module, ABC):
    """Networks and their losses. The state dict holds everything that training changes.

    A stage is built on the CPU and moved afterwards, so a constant tensor must be a buffer.
    """

    LOSS_TERMS: ClassVar[tuple[str, ...]]  # the keys that a preset's `losses` may have
    # Preset fields that this stage reads and that other stages refuse.
    OPTIONAL_SETTINGS: ClassVar[tuple[str, ...]] = ("width",)
    FROZEN: ClassVar[tuple[str, ...]] = ()  # attributes: networks from an earlier stage
    NEEDS_VIDEO: ClassVar[bool] = True
    examples: Examples

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__()
        self.preset, self.dataset, self.run = preset, dataset, run

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The unweighted loss terms. Implementations must not read values back from the device."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Metrics on the held-out clips; empty if the dataset has none."""

    def sample_image(self) -> Tensor | None:
        """An image (3, height, width) of the networks' current output, for the logger."""

    def mask_gradients(self, step: int) -> None:
        """Drops the gradients of any network that must not learn at this step."""

    def finish(self) -> None:
        """Writes what later stages need, such as pseudo-labels."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The weighted total loss, and the detached terms in the preset's order."""
        terms, weights = self.losses(batch), self.preset.losses
        loss = torch.stack([weight * terms[name].float() for name, weight in weights.items()]).sum()
        return loss, torch.stack([terms[name].detach().float() for name in weights])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for network in filter(None, (getattr(self, name) for name in self.FROZEN)):
            network.eval()
        return self

    def check_compatible(self, saved: Checkpoint) -> None:
        """Refuses a checkpoint that was trained with other frozen networks than this stage's."""
        now = self.state_dict()
        for name in self.FROZEN:
            for key, before in saved.module_state(name).items():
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

    def register_constant(self, name: str, value: Tensor) -> None:
        """Adds a buffer that moves with the stage and stays out of the state dict."""
        self.register_buffer(name, value, persistent=False)

    def mixed_precision(self, recurrent: bool = False) -> torch.autocast:
        """Recurrent layers keep 32 bits on a GPU, where cuDNN might take float16 and underflow."""
        if self.device.type == "cuda":
            native = not recurrent and torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.autocast("cuda", torch.bfloat16, enabled=self.preset.bfloat16 and native)
        native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=self.preset.bfloat16 and native)


class Optimisers:
    """AdamW, and Muon for weight matrices if the preset asks. Each network is clipped alone."""

    def __init__(self, stage: nn.Module, preset: Preset) -> None:
        def uses_muon(weight: Tensor) -> bool:
            return preset.muon and weight.ndim == 2 and min(weight.shape) >= 32

        self._preset = preset
        self._networks = [
            parameters for child in stage.children() if (parameters := list(child.parameters()))
        ]
        decay, betas = preset.weight_decay, (preset.beta1, preset.beta2)
        others = [weight for weight in stage.parameters() if not uses_muon(weight)]
        self.instances: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, betas=betas, weight_decay=decay, fused=True)
        ]
        if matrices := [weight for weight in stage.parameters() if uses_muon(weight)]:
            muon = torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self.instances.append(muon)

    def step(self, step: int) -> None:
        if self._preset.clip:
            for weights in self._networks:
                nn.utils.clip_grad_norm_(weights, self._preset.clip)
        for optimiser in self.instances:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(self._preset, step)
            optimiser.step()


def learning_rate(preset: Preset, step: int) -> float:
    """Linear warm-up, then linear or step decay to `final_rate`."""
    if preset.schedule == "tenths":
        drops = (step >= 0.6 * preset.steps) + (step >= 0.9 * preset.steps)
        decayed = preset.learning_rate ** (1 - drops / 2) * preset.final_rate ** (drops / 2)
    else:
        decayed = np.interp(step, [0, preset.steps], [preset.learning_rate, preset.final_rate])
    return float(decayed * min(1, (step + 1) / min(_WARM_UP_STEPS, preset.steps / 10)))


def fit(stage: TrainingStage, hardware: Hardware | None = None) -> dict[str, float]:
    """Trains, resuming from the run's checkpoint if any. Returns the main process's last metrics.

    All randomness follows from the seed, the step and the rank, so a run that is killed and
    resumed ends with the same weights. The main process's stage ends with `Checkpoint.weights`.
    """
    hardware = hardware or Hardware()
    loop, metrics = _Loop(stage, hardware), {}
    if loop.start_step < stage.preset.steps:
        logger = (
            RunLogger(stage.run, stage.preset.stage, loop.start_step)
            if hardware.is_main_process
            else None
        )
        try:
            metrics = loop.train(logger)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"batch = {stage.preset.batch}: too large for the GPU's free memory; "
                "lower it, or share it between GPUs with torchrun"
            ) from error
    if hardware.is_main_process:
        if stage.preset.average_checkpoints > 1:
            saved = Checkpoint.require(stage.run, stage.preset.stage, "averaging")
            stage.load_state_dict(saved.weights)
        with torch.no_grad():
            stage.eval().finish()
            metrics = metrics or stage.validate()
    hardware.barrier()
    return metrics


class _Loop:
    def __init__(self, stage: TrainingStage, hardware: Hardware) -> None:
        if hardware.world_size > 1 and hardware.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(stage)
        self._stage, self._preset = stage.to(hardware.device), stage.preset
        self._hardware = hardware
        self._optimisers = Optimisers(stage, stage.preset)
        self._saved_states: dict[int, StateDict] = {}  # by step, on the CPU, for averaging
        self.start_step = self._resume()
        if not hardware.all_equal(self.start_step):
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

    def train(self, logger: RunLogger | None) -> dict[str, float]:
        """Runs the remaining steps. Only the main process has a `logger`."""
        preset, steps = self._preset, range(self.start_step, self._preset.steps)
        ends = [s for s in steps[1:] if s % _LOG_EVERY == 0 or s % preset.checkpoint_every == 0]
        quiet = None if logger else True  # None: tqdm is quiet only without a terminal
        loader = load_batches(self._stage.examples, steps, self._hardware)
        rows, metrics = [], {}
        bar = tqdm(desc=preset.stage, total=preset.steps, initial=self.start_step, disable=quiet)
        with bar, closing(loader):
            for start, stop in pairwise([self.start_step, *ends, preset.steps]):
                rows.append(self._run_steps(range(start, stop), loader, bar))
                if logger:
                    rate = {"learning_rate": learning_rate(preset, stop - 1)}
                    logger.add_scalars(stop, self._training_metrics(rows[-1]) | rate)
                if stop % preset.checkpoint_every == 0 or stop == preset.steps:
                    metrics = self._save_and_validate(
                        stop, self._training_metrics(np.concatenate(rows)), logger
                    )
                    rows = []
        return metrics

    def _run_steps(self, steps: range, loader: Iterator[Batch], bar: tqdm) -> np.ndarray:
        """Returns a row per step: the loss terms, seconds waiting for data, and total seconds."""
        seeds = np.random.default_rng([self._preset.seed, self._hardware.rank, steps.start])
        torch.manual_seed(int(seeds.integers(2**62)))
        self._model.train()
        terms, data_waits, start_time = [], [], time.perf_counter()
        for step in steps:
            wait_start = time.perf_counter()
            batch = next(loader)
            data_waits.append(time.perf_counter() - wait_start)
            self._stage.zero_grad()
            loss, step_terms = self._model(batch)
            loss.backward()
            self._stage.mask_gradients(step)
            self._optimisers.step(step)
            terms.append(step_terms)
            bar.update()
        mean_terms = torch.stack(terms) / self._hardware.world_size
        if distributed.is_initialized():
            distributed.all_reduce(mean_terms)
        table = mean_terms.cpu().numpy()
        if len(non_finite := np.argwhere(~np.isfinite(table))):
            row, column = non_finite[0]
            raise self._divergence_error(
                f"the {list(self._preset.losses)[column]} loss", steps[row]
            )
        bar.set_postfix(loss=table.mean(axis=0) @ list(self._preset.losses.values()))
        seconds = np.full(len(steps), (time.perf_counter() - start_time) / len(steps))
        if steps.start == self.start_step:  # The first batch waits for the workers to start.
            seconds, data_waits[0] = seconds - data_waits[0] / len(steps), 0
        return np.column_stack([table, data_waits, seconds])

    def _training_metrics(self, rows: np.ndarray) -> dict[str, float]:
        *terms, waited, seconds = rows.mean(axis=0).tolist()
        losses = {f"{n}_loss": term for n, term in zip(self._preset.losses, terms, strict=True)}
        return losses | {"steps_per_second": 1 / seconds, "data_share": waited / seconds}

    def _save_and_validate(
        self, step: int, metrics: dict[str, float], logger: RunLogger | None
    ) -> dict[str, float]:
        stage = self._stage
        if not torch.stack([weight.isfinite().all() for weight in stage.parameters()]).all():
            raise self._divergence_error("a weight", step - 1)
        if distributed.is_initialized():  # All ranks take the saved buffers, as on resuming.
            saved = stage.state_dict().keys()
            for name, buffer in stage.named_buffers():
                if name in saved:
                    distributed.broadcast(packed := buffer.contiguous(), 0)
                    buffer.copy_(packed)
        if not logger:
            return {}
        validation, image = self._validate(self._save(step))
        if image is not None:
            logger.add_image(step, image)
        logger.add_scalars(step, validation)
        logger.add_json_line(step, metrics | validation)
        return metrics | validation

    def _save(self, step: int) -> Checkpoint:
        """Only checkpoints that the final average needs are kept, as each adds a model's size."""
        preset = self._preset
        needed = [s for s in self._saved_states if in_final_average(preset, s)]
        # A finished run that is extended may hold more, if its last step was between intervals.
        needed = needed[max(len(needed) + 1 - preset.average_checkpoints, 0) :]
        earlier = {s: self._saved_states[s] for s in needed}
        model = {key: value.to("cpu", copy=True) for key, value in self._stage.state_dict().items()}
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers.instances]
        checkpoint = Checkpoint(preset, step, model, optimisers, earlier)
        checkpoint.save(self._stage.run)
        self._saved_states = earlier | {step: model}
        return checkpoint

    @torch.no_grad()
    def _validate(self, checkpoint: Checkpoint) -> tuple[dict[str, float], Tensor | None]:
        """The metrics and sample image of `checkpoint.weights`.

        Beside an average's metrics go those of the last checkpoint alone, as `last_NAME`.
        """
        stage = self._stage.eval()
        if not checkpoint.earlier:
            return stage.validate(), stage.sample_image()
        last = {f"last_{name}": metric for name, metric in stage.validate().items()}
        stage.load_state_dict(checkpoint.weights)
        metrics, image = stage.validate(), stage.sample_image()
        stage.load_state_dict(checkpoint.model)
        return metrics | last, image

    def _divergence_error(self, what: str, step: int) -> InputError:
        return InputError(
            f"{self._stage.run}: {what} is not finite at step {step}, and nothing since the last "
            "checkpoint was saved; lower the learning_rate"
        )

    def _resume(self) -> int:
        """Loads the run's checkpoint, if any, and returns its step."""
        run, preset = self._stage.run, self._preset
        saved = Checkpoint.find(run, preset.stage)
        if saved is None:
            return 0
        before, now = asdict(saved.preset), asdict(preset)
        if changed := [
            key for key in now if key not in _MUTABLE_SETTINGS and before[key] != now[key]
        ]:
            raise InputError(
                f"{Checkpoint.path(run, preset.stage)}: was trained with "
                f"{changed[0]} = {before[changed[0]]}; keep that to resume, or choose a new folder"
            )
        self._stage.check_compatible(saved)
        self._stage.load_state_dict(saved.model)
        for optimiser, state in zip(self._optimisers.instances, saved.optimisers, strict=False):
            optimiser.load_state_dict(state)
        self._saved_states = saved.earlier | {saved.step: saved.model}
        return saved.step
