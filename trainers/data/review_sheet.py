"""The choices file: what a person has decided on the review sheet, for each face by its name."""

import json
from pathlib import Path
from typing import NamedTuple

from ...engine.errors import InputError
from .storage import atomic_path

FORMAT = 1
CHOICES_FILE = "choices.json"  # in a dataset: all that have been applied to it


class FaceReview(NamedTuple):
    keep: bool
    starts: bool  # a new shot
    character: str  # A shot's is that of its first face.


def read_choices(file: Path) -> dict[str, FaceReview]:
    wrong = InputError(f"{file}: not a file that the review sheet saved")
    try:
        facts = json.loads(file.read_bytes())
        version = facts["format"]
        faces = facts["faces"] if version == FORMAT else {}
        choices = {name: FaceReview(**choice) for name, choice in faces.items()}
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise wrong from None
    if version != FORMAT:
        raise InputError(f"{file}: choices of format {version}; this lipflap reads {FORMAT}")
    if any(tuple(map(type, choice)) != (bool, bool, str) for choice in choices.values()):
        raise wrong
    return choices


def write_choices(file: Path, choices: dict[str, FaceReview]) -> None:
    faces = {name: choice._asdict() for name, choice in choices.items()}
    with atomic_path(file) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "faces": faces}), encoding="utf-8")


# MERGED:
# The review sheet: a page in the dataset that shows every face found, and needs no server.


SHEET = "review.html"
THUMBNAIL = 96  # pixels


class SheetEntry(NamedTuple):
    name: str  # in the choices file
    label: str
    thumbnail: str
    sure: bool
    choice: FaceReview


def thumbnail_path(reel: str, index: int) -> str:
    return f"review/{reel}-{index}.jpg"


def write_sheet(folder: Path, reels: list[tuple[str, list[SheetEntry]]]) -> None:
    """`reels` are each source's title and faces."""
    listed = [
        {
            "title": title,
            "faces": [face._asdict() | {"choice": face.choice._asdict()} for face in faces],
        }
        for title, faces in reels
    ]
    # Names reach the page as data, in which nothing can close the script element.
    facts = json.dumps({"format": FORMAT, "reels": listed}).replace("<", "\\u003c")
    page = Path(__file__).with_name("review_sheet.html").read_text(encoding="utf-8")
    script = Path(__file__).with_name("review_sheet.js").read_text(encoding="utf-8")
    with atomic_path(folder / SHEET) as draft:
        draft.write_text(page.replace("SCRIPT", script).replace("FACTS", facts), encoding="utf-8")
