"""The review sheet, a static page of every detected face, and the choices file that it saves."""

import json
from pathlib import Path
from typing import NamedTuple

from ...engine.errors import InputError
from .storage import atomic_path

FORMAT = 1
CHOICES_FILE = "choices.json"  # in a dataset: every choice applied so far

SHEET = "review.html"
THUMBNAIL = 96  # pixels


class FaceReview(NamedTuple):
    """The decision on one face. The field names are the choices file's keys."""

    keep: bool
    starts: bool  # a new face track begins here
    character: str  # A track's character is that of its first face.


def read_choices(file: Path) -> dict[str, FaceReview]:
    invalid = InputError(f"{file}: not a file that the review sheet saved")
    try:
        data = json.loads(file.read_bytes())
        version = data["format"]
        faces = data["faces"] if version == FORMAT else {}
        choices = {name: FaceReview(**review) for name, review in faces.items()}
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise invalid from None
    if version != FORMAT:
        raise InputError(f"{file}: choices of format {version}; this lipflap reads {FORMAT}")
    if any(tuple(map(type, review)) != (bool, bool, str) for review in choices.values()):
        raise invalid
    return choices


def write_choices(file: Path, choices: dict[str, FaceReview]) -> None:
    faces = {name: review._asdict() for name, review in choices.items()}
    with atomic_path(file) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, "faces": faces}), encoding="utf-8")


class SheetEntry(NamedTuple):
    name: str  # the face's key in the choices file
    label: str  # a time in a video, or a sprite's file name
    thumbnail: str  # a path from the dataset's folder
    confident: bool
    review: FaceReview


def thumbnail_path(source_name: str, index: int) -> str:
    return f"review/{source_name}-{index}.jpg"


def write_sheet(folder: Path, sources: list[tuple[str, list[SheetEntry]]]) -> None:
    """`sources` holds each source's title and faces."""
    listed = [
        {
            "title": title,
            "faces": [face._asdict() | {"review": face.review._asdict()} for face in faces],
        }
        for title, faces in sources
    ]
    # Escaping "<" keeps a file name from closing the script element.
    data = json.dumps({"format": FORMAT, "sources": listed}).replace("<", "\\u003c")
    page = Path(__file__).with_name("review_sheet.html").read_text(encoding="utf-8")
    script = Path(__file__).with_name("review_sheet.js").read_text(encoding="utf-8")
    with atomic_path(folder / SHEET) as temporary:
        temporary.write_text(page.replace("SCRIPT", script).replace("DATA", data), encoding="utf-8")
