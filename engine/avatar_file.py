"""The `.avatar` file: a zip of `avatar.json`, the image, its mattes and its expression images.

The file holds only what a model or the user had to supply. The mesh, skinning weights and layers
are rebuilt on loading, so a stored avatar gains from every later change to the rig.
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
from .rig.portrait import MAX_EXPRESSIONS, MAX_SIDE, ExpressionImage, Portrait, lies_within

VERSION = 1
_METADATA = "avatar.json"
_MAX_METADATA_BYTES, _MAX_IMAGE_BYTES = 2**20, 5 * MAX_SIDE**2  # limits against zip bombs
_MIN_SCALE = 1e-4
_POINT_SHAPES = {"photo": (layout.MESH_POINTS, 3), "drawing": (LANDMARK_COUNT, 2)}


class _CorruptFileError(Exception):
    """An `.avatar` fails a check. The message gives the cause."""


def is_avatar_file(file: IO[bytes], name: str) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == b"PK" or name.lower().endswith(".avatar")


def write_portrait(portrait: Portrait, path: Path) -> None:
    metadata = {
        "version": VERSION,
        "kind": portrait.kind,
        "faces": portrait.faces,
        "scale": portrait.scale,
        "turns": portrait.turns,
        "unsure": portrait.unsure,
        "points": portrait.points.tolist(),
        "expressions": [each.points.tolist() for each in portrait.expressions],
    }
    images = {"picture": portrait.image, "matte": portrait.matte}
    images |= {} if portrait.alpha is None else {"alpha": portrait.alpha}
    images |= {f"expression-{i}": each.image for i, each in enumerate(portrait.expressions)}
    with atomic_write(path) as output, zipfile.ZipFile(output, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_METADATA), json.dumps(metadata))
        for member, pixels in images.items():
            with archive.open(f"{member}.png", "w") as file:
                Image.fromarray(pixels).save(file, "PNG", compress_level=3)


def read_portrait(file: IO[bytes], name: str) -> Portrait:
    try:
        with zipfile.ZipFile(file) as archive:
            if _METADATA not in archive.namelist():
                raise InputError(f"{name}: a zip archive, but neither an .avatar nor a picture")
            return _unpack(archive, name)
    except InputError:
        raise
    except _CorruptFileError as error:
        cause = str(error)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, NotImplementedError):
        cause = "it was cut short or overwritten"
    # RuntimeError stands for encrypted members, and for JSON nested too deep.
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError):
        cause = f"its {_METADATA} cannot be read"
    raise InputError(f"{name}: the .avatar file is damaged: {cause}. Rig its picture again")


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise _CorruptFileError(f"{name} is missing")
    member = archive.getinfo(name)
    # zipfile inflates other methods whole, whatever size is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _CorruptFileError(f"{name} is packed by an unknown method")
    if member.file_size > max_bytes:
        raise _CorruptFileError(f"{name} is too large")
    with archive.open(member) as file:
        return file.read(max_bytes)


def _unpack(archive: zipfile.ZipFile, name: str) -> Portrait:
    metadata = json.loads(_read_member(archive, _METADATA, _MAX_METADATA_BYTES))
    if metadata["version"] > VERSION:
        raise InputError(f"{name}: made by a newer lipflap; upgrade to open it")
    image_sizes = set()

    def read_png(member: str) -> Pixels:
        file = io.BytesIO(_read_member(archive, f"{member}.png", _MAX_IMAGE_BYTES))
        try:
            if max(read_image_size(file, member)) > MAX_SIDE:
                raise _CorruptFileError("a picture in it is too large")
            pixels = read_image(file, member)
        except InputError:
            raise _CorruptFileError(f"{member}.png cannot be read") from None
        image_sizes.add(pixels.shape[:2])
        if len(image_sizes) > 1:
            raise _CorruptFileError("its pictures have the wrong size")
        return pixels

    def read_points(coordinates: list[list[float]], kind: str) -> Floats:
        points = np.array(coordinates, float).reshape(_POINT_SHAPES[kind])
        if not (np.isfinite(points).all() and lies_within(points, image) and is_riggable(points)):
            raise _CorruptFileError("its points are not those of a face in its picture")
        return points

    image, scale = read_png("picture"), float(metadata["scale"])
    expression_points = metadata["expressions"]
    # Files from before 0.4.0 have no turns and no alpha.
    faces, turns = int(metadata["faces"]), int(metadata.get("turns", 0)) % 4
    has_alpha = "alpha.png" in archive.namelist()
    if not _MIN_SCALE < scale <= 1 or faces < 1 or len(expression_points) > MAX_EXPRESSIONS:
        raise _CorruptFileError("its scale, or its number of faces or pictures, is out of range")
    return Portrait(
        image,
        read_png("matte")[..., 0].copy(),
        read_points(metadata["points"], metadata["kind"]),
        faces,
        scale,
        bool(metadata["unsure"]),
        tuple(
            ExpressionImage(read_png(f"expression-{i}"), read_points(coordinates, "drawing"))
            for i, coordinates in enumerate(expression_points)
        ),
        turns,
        read_png("alpha")[..., 0].copy() if has_alpha else None,
    )
