"""Our own characters, drawn by `trainers/characters/cast.py`, each with its exact landmarks."""

from pathlib import Path

from ..errors import InputError

NAMES = ("mio", "ren", "nika")  # The first is the default.


def paths(name: str) -> tuple[Path, Path]:
    """A character's picture and its landmark file."""
    if name not in NAMES:
        raise InputError(f"{name}: not one of lipflap's characters, which are {', '.join(NAMES)}")
    folder = Path(__file__).parent
    return folder / f"{name}.png", folder / f"{name}.json"
