"""`lipflap bench`: speed metrics."""

from collections.abc import Iterator
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .options import PICTURE_HELP, BackendChoice, WeightsOption
from .system import limit_blas_threads, requires_extra


class BenchPart(StrEnum):
    CORE = "core"
    FOMM = "papers"
    WEBCAM = "webcam"
    RENDER = "render"
    CALLS = "calls"
    LATENCY = "latency"
    FILES = "files"
    CAMERA = "camera"
    PACKET_LOSS = "lossy"
    LONG_CALLS = "hour"
    GPU = "gpu"


_DEFAULT_PARTS = [
    BenchPart.CORE,
    BenchPart.FOMM,
    BenchPart.WEBCAM,
    BenchPart.RENDER,
    BenchPart.CALLS,
    BenchPart.LATENCY,
]


def bench(
    picture: Annotated[
        Path | None,
        typer.Argument(metavar="[PICTURE]", help=PICTURE_HELP, show_default="a sample photo"),
    ] = None,
    only: Annotated[
        list[BenchPart] | None,
        typer.Option(help="Run this part alone. May be repeated.", show_default="the first six"),
    ] = None,
    weights: WeightsOption = None,
    backend: Annotated[
        BackendChoice, typer.Option(help="Where the core part draws.")
    ] = BackendChoice.CPU,
) -> None:
    """Time frames, whole renders, calls and the browser's latency on this machine."""
    limit_blas_threads()
    with requires_extra("measure"):
        from ..testing.samples import sample_photo

        picture = picture or sample_photo()
        for part in only or _DEFAULT_PARTS:
            for line in _run_part(part, picture, weights, backend):
                typer.echo(line)


def _run_part(
    part: BenchPart, image: Path, weights: Path | None, backend: BackendChoice
) -> Iterator[str]:
    from ..benchmarks import calls, commands, frames, latency, packet_loss

    if part is BenchPart.CORE:
        return frames.core_metrics(image, weights, backend.value)
    if part is BenchPart.GPU:
        from ..benchmarks.gpu import gpu_metrics

        return gpu_metrics()
    benchmarks = {
        BenchPart.FOMM: _fomm_metrics,
        BenchPart.WEBCAM: frames.webcam_metrics,
        BenchPart.RENDER: commands.render_metrics,
        BenchPart.CALLS: calls.call_metrics,
        BenchPart.LATENCY: latency.latency_metrics,
        BenchPart.FILES: commands.file_metrics,
        BenchPart.CAMERA: frames.camera_metrics,
        BenchPart.PACKET_LOSS: packet_loss.packet_loss_metrics,
        BenchPart.LONG_CALLS: calls.long_call_metrics,
    }
    return benchmarks[part](image, weights)


def _fomm_metrics(image: Path, weights: Path | None) -> Iterator[str]:
    if not (find_spec("torch") and find_spec("onnx")):
        yield "The FOMM generator is left out: it needs the train extra"
        return
    from ..benchmarks.fomm import fomm_metrics

    yield from fomm_metrics(image, weights)
