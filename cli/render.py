"""`lipflap render`: a picture and a sound file to a video file."""

import math
import signal
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from ..engine.errors import InputError
from .options import (
    Backend,
    BackendOption,
    HeadOption,
    PictureArgument,
    SeedOption,
    WeightsOption,
    choose_backend,
    keep_blas_on_one_thread,
    refuse_overwriting,
)

_LARGEST_DEFAULT = 1920


def render(
    picture: PictureArgument,
    audio: Annotated[Path, typer.Argument(metavar="AUDIO", help="A sound file, or a video's.")],
    output: Annotated[Path, typer.Option("--output", "-o", help=".mp4, .mov, .mkv or .webm")],
    size: Annotated[
        int | None,
        typer.Option(
            help="The longer side, in pixels.",
            show_default=f"the picture's, up to {_LARGEST_DEFAULT}",
        ),
    ] = None,
    seed: SeedOption = 0,
    head: HeadOption = 1.0,
    weights: WeightsOption = None,
    backend: BackendOption = Backend.AUTO,
) -> None:
    """Make a video of a picture speaking a sound file."""
    keep_blas_on_one_thread()
    from tqdm import tqdm

    from ..engine.audio.blocks import checked_rate
    from ..engine.audio.reading import read_channels, sound_seconds
    from ..engine.motion import FPS
    from ..engine.outputs.video import check_video_name, write_video

    # The quick checks come first: finding the face takes seconds.
    backend = choose_backend(backend)
    refuse_overwriting(output, picture, audio)
    check_video_name(output)
    sound = read_channels(audio)
    first, rate = next(sound)
    try:
        checked_rate(rate)
    except InputError as error:
        raise InputError(f"{audio}: {error}") from None
    seconds = sound_seconds(audio)

    from ..engine import Animator, Avatar, Frame
    from ..engine.puppet import check_settings
    from ..engine.weights import Weights

    check_settings(size, seed, head)
    models = Weights.load(weights)
    avatar = Avatar.load(picture)
    if size is None and max(avatar.picture.shape[:2]) > _LARGEST_DEFAULT:
        size = _LARGEST_DEFAULT
    animator = Animator(avatar, size=size, framing="picture", seed=seed, head=head, weights=models)

    def frames() -> Iterator[Frame]:
        for chunk, _ in chain([(first, rate)], sound):
            yield from animator.feed(chunk, rate)
        yield from animator.flush()

    def with_progress() -> Iterator[Frame]:
        # The bar begins with the first frame, so an output that cannot be made gives one line.
        total = math.ceil(seconds * FPS) if seconds else None
        with tqdm(frames(), f"Rendering on {backend}", total, unit="frame") as bar:
            yield from bar

    # Being told to stop unwinds as Ctrl-C does, so that no unfinished output is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    write_video(output, with_progress())
    typer.echo(f"Wrote {output}")
