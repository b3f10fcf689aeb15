"""`lipflap bench`: speed metrics."""

from collections.abc import Iterator
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .options import PICTURE_HELP, Backend, WeightsOption, limit_blas_threads, requires_extra


class BenchPart(StrEnum):
    CORE = "core"
    FOMM = "papers"
    WEBCAM = "webcam"
    RENDER = "render"
    CALLS = "calls"
    LATENCY = "latency"
    FILES = "files"
    CAMERA = "camera"
    LOSSY = "lossy"
    HOUR = "hour"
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
    backend: Annotated[Backend, typer.Option(help="Where the core part draws.")] = Backend.CPU,
) -> None:
    """Time frames, whole renders, calls and the browser's latency on this machine."""
    limit_blas_threads()
    with requires_extra("measure"):
        from ..testing.samples import sample_photo

        picture = picture or sample_photo()
        for part in only or _DEFAULT_PARTS:
            for line in _metrics(part, picture, weights, backend):
                typer.echo(line)


def _metrics(part: BenchPart, image: Path, weights: Path | None, backend: Backend) -> Iterator[str]:
    from ..benchmarks import calls, commands, frames, latency, packet_loss

    if part is BenchPart.CORE:
        return frames.core_metrics(image, weights, backend.value)
    if part is BenchPart.GPU:
        from ..benchmarks.gpu import gpu_metrics

        return gpu_metrics()
    parts = {
        BenchPart.FOMM: _fomm_metrics,
        BenchPart.WEBCAM: frames.webcam_metrics,
        BenchPart.RENDER: commands.render_metrics,
        BenchPart.CALLS: calls.call_metrics,
        BenchPart.LATENCY: latency.latency_metrics,
        BenchPart.FILES: commands.file_metrics,
        BenchPart.CAMERA: frames.camera_metrics,
        BenchPart.LOSSY: packet_loss.packet_loss_metrics,
        BenchPart.HOUR: calls.long_call_metrics,
    }
    return parts[part](image, weights)


def _fomm_metrics(image: Path, weights: Path | None) -> Iterator[str]:
    if not (find_spec("torch") and find_spec("onnx")):
        yield "The FOMM generator is left out: it needs the train extra"
        return
    from ..benchmarks.fomm import fomm_metrics

    yield from fomm_metrics(image, weights)
