"""The `.avatar` file: a zip of `avatar.json`, `picture.png` and `matte.png`.

It holds what took a model to find. The mesh, its weights and the layers follow from that in a
moment, so a stored avatar gains from every later change to them.
"""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from .arrays import Floats, Pixels
from .errors import InputError
from .face import layout
from .rig.face import is_riggable
from .rig.picture import read_picture

VERSION = 1
MAX_SIDE = 4096
_MAX_BYTES = {"avatar.json": 2**20, "picture.png": 5 * MAX_SIDE**2, "matte.png": 2 * MAX_SIDE**2}


@dataclass(frozen=True)
class Portrait:
    """A picture, and what was found in it."""

    picture: Pixels  # (height, width, 3 or 4)
    matte: Pixels  # (height, width): 255 on the person
    mesh: Floats  # (478, 3), picture space
    faces: int
    scale: float  # the size of `picture` over that of the picture as it was given

    def __post_init__(self) -> None:
        for array in (self.picture, self.matte, self.mesh):
            array.flags.writeable = False


def is_avatar_file(file: IO[bytes]) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == b"PK"


def write_portrait(portrait: Portrait, path: Path) -> None:
    facts = {
        "version": VERSION,
        "kind": "photo",
        "faces": portrait.faces,
        "scale": portrait.scale,
        "mesh": portrait.mesh.tolist(),
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("avatar.json"), json.dumps(facts))
        for member, pixels in (("picture.png", portrait.picture), ("matte.png", portrait.matte)):
            with archive.open(member, "w") as file:
                Image.fromarray(pixels).save(file, "PNG", compress_level=3)


def read_portrait(file: IO[bytes], name: str) -> Portrait:
    try:
        with zipfile.ZipFile(file) as archive:
            facts = json.loads(_member(archive, "avatar.json"))
            if facts["version"] > VERSION:
                raise InputError(f"{name}: made by a newer lipflap; upgrade to open it")
            picture, matte = (
                read_picture(io.BytesIO(_member(archive, member)), f"{name} ({member})")
                for member in ("picture.png", "matte.png")
            )
        mesh = np.array(facts["mesh"], float).reshape(layout.MESH_POINTS, 3)
        portrait = Portrait(
            picture, matte[..., 0].copy(), mesh, int(facts["faces"]), float(facts["scale"])
        )
        _check(portrait)
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RuntimeError,  # encrypted or oddly packed members, and JSON nested too deep
    ) as error:
        raise InputError(f"{name}: not an .avatar file, or a damaged one ({error})") from None
    return portrait


def _member(archive: zipfile.ZipFile, member: str) -> bytes:
    with archive.open(member) as file:
        return file.read(_MAX_BYTES[member])


def _check(portrait: Portrait) -> None:
    height, width = portrait.matte.shape
    if portrait.picture.shape[:2] != (height, width) or max(height, width) > MAX_SIDE:
        raise ValueError("its pictures have the wrong size")
    if not 0 < portrait.scale <= 1:
        raise ValueError("its scale is out of range")
    mesh = portrait.mesh
    if not (abs(mesh) < 3 * max(height, width)).all() or layout.eye_distance(mesh) < 4:
        raise ValueError("its face does not lie in its picture")
    if not is_riggable(mesh):
        raise ValueError("its mesh is not a face's")
