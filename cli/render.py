"""`lipflap render`: a picture, moved by a sound, a video or landmarks, to a file."""

import math
import signal
from collections.abc import Iterator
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
    load_avatar,
    refuse_overwriting,
)

_LARGEST_DEFAULT = 1920


def render(
    picture: PictureArgument,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help=".mp4, .mov, .mkv or .webm; .png for one set of landmarks."
        ),
    ],
    audio: Annotated[
        Path | None, typer.Argument(metavar="[AUDIO]", help="A sound file, or a video's.")
    ] = None,
    drive: Annotated[
        Path | None,
        typer.Option(
            metavar="VIDEO_OR_JSON",
            help="A video of a face, or a landmark file, to follow. AUDIO then moves the lips.",
        ),
    ] = None,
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
    """Make a video of a picture speaking a sound file, or following a video or landmarks."""
    keep_blas_on_one_thread()
    from tqdm import tqdm

    from ..engine.motion import FPS
    from ..engine.outputs.picture import write_picture
    from ..engine.outputs.video import write_video
    from .script import Script

    # The quick checks come first: finding the face takes seconds.
    backend = choose_backend(backend)
    refuse_overwriting(output, picture, audio, drive)
    script = Script.read(audio, drive, output)

    from ..engine import Animator, Frame, performances
    from ..engine.puppet import check_settings
    from ..engine.weights import Weights

    check_settings(size, seed, head)
    models = Weights.load(weights)
    avatar = load_avatar(picture, weights=models)
    if size is None and not script.is_still and max(avatar.picture.shape[:2]) > _LARGEST_DEFAULT:
        size = _LARGEST_DEFAULT
    lips = "voice" if audio else "camera"
    animator = Animator(
        avatar, size=size, framing="picture", seed=seed, head=head, weights=models, lips=lips
    )
    try:
        still = animator.still(script.first_landmarks) if script.first_landmarks else None
    except InputError as error:
        raise InputError(f"{drive}: {error}") from None

    def with_progress() -> Iterator[Frame]:
        if audio:
            frames = performances.spoken(animator, script.sound or (), script.views)
        else:
            frames = performances.reenacted(animator, script.views, script.sound or ())
        # The bar begins with the first frame, so an output that cannot be made gives one line.
        total = math.ceil(script.seconds * FPS) if script.seconds else None
        with tqdm(frames, f"Rendering on {backend}", total, unit="frame") as bar:
            yield from bar

    # Being told to stop unwinds as Ctrl-C does, so that no unfinished output is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if script.is_still and still is not None:
        write_picture(output, still)
    else:
        write_video(output, with_progress(), sound=script.sound is not None)
    typer.echo(f"Wrote {output}")
