"""`lipflap train`, `finetune` and `export`: from a dataset to a weights folder."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..engine.errors import InputError
from .system import limit_blas_threads, requires_extra


class TrainingDevice(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


DeviceOption = Annotated[TrainingDevice, Option(help="auto takes a GPU if there is one.")]
OverridesOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting, such as learning_rate=1e-3."),
]


def train(
    preset: Annotated[str, Argument(help="A preset, such as pose or font, or a TOML file.")],
    data: Annotated[Path, Option(help="A dataset from `lipflap prepare`.")],
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. A run resumes.")],
    steps: Annotated[int | None, Option(min=1, help="In place of the preset's.")] = None,
    batch: Annotated[int | None, Option(min=1, help="In place of the preset's.")] = None,
    seed: Annotated[int | None, Option(min=0, help="In place of the preset's.")] = None,
    overrides: OverridesOption = None,
    only: Annotated[
        str | None, Option(metavar="STAGE", help="One training stage of a preset that has several.")
    ] = None,
    device: DeviceOption = TrainingDevice.AUTO,
    workers: Annotated[
        int | None, Option(min=0, help="Data loader processes.", show_default="by the cores")
    ] = None,
) -> None:
    """Train a preset. Stages can share a run's folder, and torchrun can start several processes."""
    limit_blas_threads()
    with requires_extra("train"):
        from ..trainers.hardware import open_hardware
        from ..trainers.presets import load_presets
        from ..trainers.stages import train_stages

        presets = load_presets(preset, overrides or (), steps=steps, batch=batch, seed=seed)
        stages = [each.stage for each in presets]
        if only and only not in stages:
            raise InputError(f"--only {only}: the stages of {preset} are {', '.join(stages)}")
        selected = [each for each in presets if only in (None, each.stage)]
        with open_hardware(device, workers) as hardware:
            for trained, metrics in train_stages(selected, data, output, hardware):
                stage = f"{trained.stage} " if len(selected) > 1 else ""
                for name, value in metrics.items():
                    typer.echo(f"{stage}{name}: {value:.3f}")


def finetune(
    videos: Annotated[Path, Argument(help="A video of one person talking, or a folder of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for `--weights`.")],
    in_sync: Annotated[
        bool, Option("--in-sync", help="Do not look for offsets or for other people's voices.")
    ] = False,
    overrides: OverridesOption = None,
    device: DeviceOption = TrainingDevice.AUTO,
) -> None:
    """Fit the shipped lips and head motion to a few minutes of your own video."""
    limit_blas_threads()
    with requires_extra("train"):
        from ..trainers.finetuning import fine_tune
        from ..trainers.hardware import open_hardware
        from ..trainers.presets import load_presets

        presets = load_presets("finetune", overrides or ())
        with open_hardware(device) as hardware:
            for line in fine_tune(videos, output, presets, hardware, in_sync):
                typer.echo(line.encode(errors="replace").decode())
    typer.echo(f"Wrote {output}")


def export(
    run: Annotated[
        Path | None,
        Argument(
            help="A run's folder. Shipped models fill in for those it lacks. "
            "With --tensorrt and no --output: a weights folder."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The folder, for `--weights`.")
    ] = None,
    tensorrt: Annotated[
        bool, Option("--tensorrt", help="Build the generator's engines now, not at first use.")
    ] = False,
) -> None:
    """Write a run's networks as a weights folder."""
    if not (output or tensorrt):
        raise typer.BadParameter("say which folder to write", param_hint="--output")
    # Asking for a folder's engines must never write the shipped models over it.
    if output and (run or not tensorrt):
        with requires_extra("train"):
            from ..trainers.export.weights import export_run

            for model, origin in export_run(run, output).items():
                typer.echo(f"{model}: {origin}")
    if tensorrt:
        _build_engines(output or run)


def _build_engines(folder: Path | None) -> None:
    from ..engine.backends.gpu_networks import build_engines
    from ..engine.weights import Weights
    from ..kernels.cuda import GpuError

    weights = Weights.load(folder)
    if not weights.generator_networks:
        typer.echo("no engine is needed: the generator of these weights has no network")
        return
    try:
        for line in build_engines(weights.generator_networks.values()):
            typer.echo(line)
    except GpuError as error:
        raise InputError(str(error)) from error
