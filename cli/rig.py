"""`lipflap rig`: an image to an `.avatar` file."""

import json
import os
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from ..engine.errors import InputError
from ..engine.outputs.atomic import atomic_write, check_writable
from .options import KindOption, PictureArgument, check_not_input, load_avatar
from .system import gc_paused, limit_blas_threads


def rig(
    picture: PictureArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="NAME.avatar")],
    landmarks: Annotated[
        Path | None,
        typer.Option(help="Also write the 60 landmarks to this JSON file, which must be new."),
    ] = None,
    from_landmarks: Annotated[
        Path | None,
        typer.Option(help="Take the landmarks from this JSON file, as you placed them."),
    ] = None,
    named_expressions: Annotated[
        list[str] | None,
        typer.Option(
            "--expression",
            metavar="NAME=FILE",
            help="The artist's picture of an expression, of the same size. May be repeated. A "
            "repeated NAME gives that expression its shut eyes or its open mouth.",
        ),
    ] = None,
    expressions: Annotated[
        list[Path] | None,
        typer.Option(
            "--with",
            help="The same drawn character in the same pose, with its eyes shut or its mouth "
            "open, to show as drawn. May be repeated.",
        ),
    ] = None,
    kind: KindOption = None,
) -> None:
    """Analyse a picture once, and save it as an .avatar file that loads quickly."""
    limit_blas_threads()
    from ..engine.face.landmark_file import as_json
    from ..engine.face.landmarks import Landmarks

    if output.suffix.lower() != ".avatar":
        raise InputError(f"{output}: an avatar's name must end in .avatar")
    named = _parse_named_expressions(named_expressions or [])
    inputs = picture, from_landmarks, *(expressions or ()), *chain(*named.values())
    check_not_input(output, *inputs)
    if landmarks:
        check_not_input(landmarks, *inputs)
        if landmarks.resolve() == output.resolve():
            raise InputError(f"{landmarks}: the landmarks and the avatar need different names")
    for path in filter(None, [output, landmarks]):
        check_writable(path)
    with gc_paused():
        avatar = load_avatar(
            picture, from_landmarks, expressions or (), kind=kind, named_expressions=named
        )
    text = json.dumps(as_json(Landmarks(avatar.kind, avatar.landmarks))) + "\n"
    # A landmark file may hold corrections, which no command could recreate.
    if landmarks and landmarks.is_file() and landmarks.read_bytes() not in (b"", text.encode()):
        raise InputError(
            f"{landmarks}: this file exists, and --landmarks would write over it. To read it, use "
            "--from-landmarks; to replace it, delete it first"
        )
    with ExitStack() as outputs:  # both files or neither
        if landmarks:
            file = outputs.enter_context(atomic_write(landmarks))
            file.write(text.encode())
            file.flush()
        avatar.save(output)
    names = ", ".join(avatar.expression_names)
    typer.echo(f"Wrote {output}, with the expressions {names}" if names else f"Wrote {output}")


def _parse_named_expressions(options: list[str]) -> dict[str, list[Path]]:
    named: dict[str, list[Path]] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path):
            raise InputError(f"--expression takes NAME=FILE, such as sad=sad.png, not {option!r}")
        # A shell leaves a tilde after "=" unexpanded.
        named.setdefault(name, []).append(Path(os.path.expanduser(path)))  # noqa: PTH111
    return named
