"""`lipflap serve`: the live page."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    PICTURE_HELP,
    Backend,
    BackendOption,
    HeadOption,
    SeedOption,
    WeightsOption,
    choose_backend,
    keep_blas_on_one_thread,
)


def serve(
    picture: Annotated[
        Path | None,
        typer.Argument(metavar="[PICTURE]", help=PICTURE_HELP, show_default="our own character"),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
    size: Annotated[int, typer.Option(help="The side of the video, in pixels.")] = 256,
    seed: SeedOption = 0,
    head: HeadOption = 1.0,
    weights: WeightsOption = None,
    backend: BackendOption = Backend.AUTO,
) -> None:
    """Serve a page where a picture speaks live with your microphone, or follows your webcam."""
    keep_blas_on_one_thread()
    from ..engine.weights import Weights
    from ..web_demo.server import serving
    from ..web_demo.studio import Studio

    backend = choose_backend(backend)
    studio = Studio(size=size, seed=seed, head=head, weights=Weights.load(weights))
    if picture:
        studio.default = studio.admit(picture.read_bytes(), picture.name)
        if studio.default.unsure:
            typer.echo(f"{picture}: no face found for sure, so the page opens its landmark editor")
    studio.fill_gallery()

    async def run() -> None:
        async with serving(studio, host, port) as url:
            typer.echo(f"Open {url} in a browser. Running on {backend}; Ctrl-C stops it.")
            await asyncio.Event().wait()

    asyncio.run(run())
