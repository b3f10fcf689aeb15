"""`lipflap bench`: how fast it is."""

from collections.abc import Iterator
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from .options import PICTURE_HELP, Backend, WeightsOption, limit_blas_threads, requires_extra


class Part(StrEnum):
    CORE = "core"
    PAPERS = "papers"
    WEBCAM = "webcam"
    RENDER = "render"
    CALLS = "calls"
    LATENCY = "latency"
    FILES = "files"
    CAMERA = "camera"
    LOSSY = "lossy"
    HOUR = "hour"
    GPU = "gpu"


_USUAL = [Part.CORE, Part.PAPERS, Part.WEBCAM, Part.RENDER, Part.CALLS, Part.LATENCY]


def bench(
    picture: Annotated[
        Path | None,
        typer.Argument(metavar="[PICTURE]", help=PICTURE_HELP, show_default="a sample photo"),
    ] = None,
    only: Annotated[
        list[Part] | None,
        typer.Option(help="Run this part alone. May be repeated.", show_default="the first six"),
    ] = None,
    weights: WeightsOption = None,
    backend: Annotated[Backend, typer.Option(help="Where the core part draws.")] = Backend.CPU,
) -> None:
    """Time frames, whole renders, calls and the browser's latency on this machine."""
    limit_blas_threads()
    with requires_extra("measure"):
        picture = picture or Path(str(files("skimage.data") / "astronaut.png"))
        for part in only or _USUAL:
            for line in _figures(part, picture, weights, backend):
                typer.echo(line)


def _figures(part: Part, picture: Path, weights: Path | None, backend: Backend) -> Iterator[str]:
    from ..benchmarks import calls, calls_long, calls_lossy, commands, suite

    if part is Part.CORE:
        return suite.core_figures(picture, weights, backend.value)
    if part is Part.GPU:
        from ..benchmarks.gpu import gpu_metrics

        return gpu_metrics()
    if part is Part.CAMERA:  # This and the last need extras of their own.
        from ..benchmarks.camera import camera_figures

        return camera_figures(picture, weights)
    parts = {
        Part.PAPERS: suite.paper_figures,
        Part.WEBCAM: suite.webcam_figures,
        Part.RENDER: suite.render_figures,
        Part.CALLS: calls.call_figures,
        Part.LATENCY: suite.latency_figures,
        Part.FILES: commands.file_figures,
        Part.LOSSY: calls_lossy.lossy_figures,
        Part.HOUR: calls_long.long_call_figures,
    }
    return parts[part](picture, weights)
