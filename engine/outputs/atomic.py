"""Outputs that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the `OSError` that writing `path` would raise after the work was done."""
    target = _target(path)
    with _named(path, target.parent):
        if target.exists():
            target.open("r+b").close()  # fails for a folder, and for a file that is read-only
            target.rename(target)  # fails on Windows while a player has it open
        TemporaryFile(dir=target.parent).close()


@contextmanager
def atomic_replace(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, with its suffix, that replaces it if the block succeeds.

    Otherwise the file is removed, and whatever was at `path` stays as it was. As when a file is
    overwritten, a link is followed and permissions are kept.
    """
    target, mark = _target(path), secrets.token_hex(4)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    draft = target.with_name(f".partial-{mark}{Path(path).suffix}")
    with _named(path, draft):
        draft.touch(exist_ok=False)
        try:
            with suppress(OSError):  # There is no earlier file, or the disk has no permissions.
                draft.chmod(target.stat().st_mode | 0o600)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # Else a power cut could leave neither file whole.
            try:
                draft.replace(target)
            except PermissionError as error:  # Windows: a program has opened it meanwhile.
                kept = draft.rename(target.with_stem(f"{target.stem}-{mark}"))
                error.strerror = f"{error.strerror}; the new file is kept as {kept.name}"
                raise
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Like `atomic_replace`, for slow work: the file has no name, so even a kill leaves nothing."""
    check_writable(path)
    with _named(path, None), TemporaryFile(dir=_target(path).parent) as file:
        yield file
        file.seek(0)
        with atomic_replace(path) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(file, copy, 2**20)


def append_record(path: str | os.PathLike[str], record: bytes) -> None:
    """Add a record to a log. A part of one would spoil the next, so a failure takes it back."""
    with _named(path, None), Path(path).open("ab", buffering=0) as file:
        length = file.tell()
        try:
            while record:
                record = record[file.write(record) :]
        except OSError:
            file.truncate(length)
            raise


def _target(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def _named(path: str | os.PathLike[str], own: Path | None) -> Iterator[None]:
    """An error about no file, or about `own` or a file in it, gets the name that users know."""
    try:
        yield
    except OSError as error:
        ours = error.filename is None or (own and str(error.filename).startswith(str(own)))
        if error.errno is None or not ours:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
