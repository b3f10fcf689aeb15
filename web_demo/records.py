"""Records: the small, versioned JSON files in the data folder, written atomically."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ..engine import InputError
from ..engine.outputs.atomic import atomic_replace
from .protocol import Json, Message

_VERSION = 1
_LOCK_TIMEOUT = 10  # seconds


def read_record(path: Path) -> Message:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: is damaged ({error}); mend it or delete it") from None
    if not isinstance(fields, dict) or "version" not in fields:
        raise InputError(f'{path}: must be a JSON object with "version": {_VERSION}')
    if fields["version"] != _VERSION:
        raise InputError(f"{path}: is not of version {_VERSION}; a newer lipflap may have saved it")
    return Message(fields)


def write_record(path: Path, fields: Json) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with atomic_replace(path) as temporary:
        temporary.chmod(0o600)
        temporary.write_text(json.dumps({"version": _VERSION, **fields}, indent=2) + "\n")


@contextmanager
def lock_record(path: Path) -> Iterator[None]:
    """Guard a read-modify-write of a record against other servers on the same data folder."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock"), _LOCK_TIMEOUT):
        yield
