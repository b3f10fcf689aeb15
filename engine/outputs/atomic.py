"""Outputs that appear whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, with its suffix, that replaces it if the block succeeds.

    Otherwise the file is removed, and whatever was at `path` stays as it was.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    draft = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        draft.touch(exist_ok=False)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None or not str(error.filename or draft).endswith(draft.name):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # the name that users know
