"""`lipflap rig`: a picture to an `.avatar` file."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..engine.errors import InputError
from ..engine.outputs.atomic import replacing
from .options import PictureArgument, refuse_overwriting


def rig(
    picture: PictureArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="NAME.avatar")],
    landmarks: Annotated[
        Path | None, typer.Option(help="Also write the 60 landmarks to this JSON file.")
    ] = None,
) -> None:
    """Analyse a picture once, and save it as an .avatar file that loads quickly."""
    from ..engine import Avatar

    if output.suffix.lower() != ".avatar":
        raise InputError(f"{output}: an avatar's name must end in .avatar")
    refuse_overwriting(output, picture)
    if landmarks:
        refuse_overwriting(landmarks, picture)
        if landmarks.resolve() == output.resolve():
            raise InputError(f"{landmarks}: the landmarks and the avatar need different names")
    avatar = Avatar.load(picture)
    with ExitStack() as outputs:  # both files or neither
        if landmarks:
            points = avatar.landmarks.astype(float).round(2).tolist()
            text = json.dumps({"kind": "photo", "points": points})
            outputs.enter_context(replacing(landmarks)).write_text(text + "\n", encoding="utf-8")
        avatar.save(output)
    typer.echo(f"Wrote {output}")
