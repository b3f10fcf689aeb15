"""Finding the face in an uploaded file, which may be done in a process of its own.

That keeps mediapipe's memory out of the server, and its hold on the interpreter away from calls.
"""

import io
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from ..engine import Avatar, InputError, NoFaceError
from ..engine.face.landmarks import fit_template
from ..engine.media.image_file import read_image
from ..engine.rig.portrait import Portrait
from ..engine.weights import Weights
from .tasks import exit_with_parent

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def rig_upload(data: bytes, name: str, weights: Path) -> tuple[Avatar, bool]:
    """The avatar, and whether a face was found. If none was, it has a template's landmarks."""
    try:
        return Avatar.from_bytes(data, name, weights=Weights.load(weights)), True
    except NoFaceError as error:
        picture = read_image(io.BytesIO(data), name)
        try:
            return Avatar.from_pixels(picture, name, landmarks=fit_template(picture)), False
        except InputError:  # The picture is blank, or too small to hold a face.
            raise error from None


def rig_in_subprocess(data: bytes, name: str, weights: Path) -> tuple[Avatar, bool]:
    """As `rig_upload`. An avatar with a face comes with its cut-out, so saving it runs no model."""
    portrait, found = _in_child(name, _portrait, data, name, weights)
    return Avatar(portrait), found


def matte_in_subprocess(avatar: Avatar) -> Avatar:
    """The avatar with the cut-out that saving it would otherwise find in this process."""
    if avatar.portrait.has_alpha:
        return avatar
    return Avatar(_in_child("the picture", _full_portrait, avatar.portrait))


def _in_child(name: str, job: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(1, context, initializer=_start_child) as process:
            return process.submit(job, *arguments).result()
    except BrokenProcessPool:
        raise InputError(f"{name}: the process that was reading it has crashed") from None


def _start_child() -> None:
    exit_with_parent()
    if hasattr(os, "nice"):  # Calls come first. Windows has no such function.
        os.nice(5)


def _portrait(data: bytes, name: str, weights: Path) -> tuple[Portrait, bool]:
    avatar, found = rig_upload(data, name, weights)
    # A template's landmarks are about to be moved, and the cut-out depends on them.
    return avatar.portrait_with_alpha if found else avatar.portrait, found


def _full_portrait(portrait: Portrait) -> Portrait:
    return Avatar(portrait).portrait_with_alpha
