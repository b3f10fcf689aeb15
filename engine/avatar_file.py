"""The `.avatar` file: a zip of `avatar.json`, the picture, its mattes and its expressions.

It holds what took a model or a person to find. The mesh, its weights and the layers follow from
that in a moment, so a stored avatar gains from every later change to them.
"""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from .arrays import Floats, Pixels
from .errors import InputError
from .face import layout
from .face.geometry import is_riggable
from .face.landmarks import LANDMARK_COUNT
from .media.image_file import read_image, read_image_size
from .outputs.atomic import atomic_write
from .rig.portrait import MAX_EXPRESSIONS, MAX_SIDE, ExpressionImage, Portrait, lies_in

VERSION = 1
_FACTS = "avatar.json"
_FACTS_BYTES, _PICTURE_BYTES = 2**20, 5 * MAX_SIDE**2  # No more is unpacked.
_LEAST_SCALE = 1e-4
_SHAPES = {"photo": (layout.MESH_POINTS, 3), "drawing": (LANDMARK_COUNT, 2)}


class _DamageError(Exception):
    """An `.avatar` fails a check. The message gives the cause."""


def is_avatar_file(file: IO[bytes], name: str) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == b"PK" or name.lower().endswith(".avatar")


def write_portrait(portrait: Portrait, path: Path) -> None:
    facts = {
        "version": VERSION,
        "kind": portrait.kind,
        "faces": portrait.faces,
        "scale": portrait.scale,
        "turns": portrait.turns,
        "unsure": portrait.unsure,
        "points": portrait.points.tolist(),
        "expressions": [other.points.tolist() for other in portrait.expressions],
    }
    pictures = {"picture": portrait.image, "matte": portrait.matte}
    pictures |= {} if portrait.alpha is None else {"alpha": portrait.alpha}
    pictures |= {f"expression-{i}": other.image for i, other in enumerate(portrait.expressions)}
    with atomic_write(path) as whole, zipfile.ZipFile(whole, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_FACTS), json.dumps(facts))
        for member, pixels in pictures.items():
            with archive.open(f"{member}.png", "w") as file:
                Image.fromarray(pixels).save(file, "PNG", compress_level=3)


def read_portrait(file: IO[bytes], name: str) -> Portrait:
    try:
        with zipfile.ZipFile(file) as archive:
            if _FACTS not in archive.namelist():
                raise InputError(f"{name}: a zip archive, but neither an .avatar nor a picture")
            return _unpacked(archive, name)
    except InputError:
        raise
    except _DamageError as error:
        cause = str(error)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, NotImplementedError):
        cause = "it was cut short or overwritten"
    # RuntimeError stands for encrypted members, and for JSON nested too deep.
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError):
        cause = f"its {_FACTS} cannot be read"
    raise InputError(f"{name}: the .avatar file is damaged: {cause}. Rig its picture again")


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if name not in archive.namelist():
        raise _DamageError(f"{name} is missing")
    member = archive.getinfo(name)
    # Python unpacks the other methods whole, however little is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _DamageError(f"{name} is packed by an unknown method")
    if member.file_size > most:
        raise _DamageError(f"{name} is too large")
    with archive.open(member) as file:
        return file.read(most)


def _unpacked(archive: zipfile.ZipFile, name: str) -> Portrait:
    facts = json.loads(_member(archive, _FACTS, _FACTS_BYTES))
    if facts["version"] > VERSION:
        raise InputError(f"{name}: made by a newer lipflap; upgrade to open it")
    sizes = set()

    def picture(member: str) -> Pixels:
        file = io.BytesIO(_member(archive, f"{member}.png", _PICTURE_BYTES))
        try:
            if max(read_image_size(file, member)) > MAX_SIDE:
                raise _DamageError("a picture in it is too large")
            pixels = read_image(file, member)
        except InputError:
            raise _DamageError(f"{member}.png cannot be read") from None
        sizes.add(pixels.shape[:2])
        if len(sizes) > 1:
            raise _DamageError("its pictures have the wrong size")
        return pixels

    def face(listed: list[list[float]], kind: str) -> Floats:
        points = np.array(listed, float).reshape(_SHAPES[kind])
        if not (np.isfinite(points).all() and lies_in(points, own) and is_riggable(points)):
            raise _DamageError("its points are not those of a face in its picture")
        return points

    own, scale, others = picture("picture"), float(facts["scale"]), facts["expressions"]
    # Files from before 0.4.0 have no turns and no alpha.
    faces, turns = int(facts["faces"]), int(facts.get("turns", 0)) % 4
    has_alpha = "alpha.png" in archive.namelist()
    if not _LEAST_SCALE < scale <= 1 or faces < 1 or len(others) > MAX_EXPRESSIONS:
        raise _DamageError("its scale, or its number of faces or pictures, is out of range")
    return Portrait(
        own,
        picture("matte")[..., 0].copy(),
        face(facts["points"], facts["kind"]),
        faces,
        scale,
        bool(facts["unsure"]),
        tuple(
            ExpressionImage(picture(f"expression-{i}"), face(listed, "drawing"))
            for i, listed in enumerate(others)
        ),
        turns,
        picture("alpha")[..., 0].copy() if has_alpha else None,
    )
