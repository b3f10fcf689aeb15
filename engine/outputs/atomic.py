"""Atomic file writes: an output appears whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from ..media.spooling import FilePath


def check_writable(path: FilePath) -> None:
    """Raise now the `OSError` that writing `path` would raise after the work was done."""
    target = _real_path(path)
    with _report_as(path, target.parent):
        if target.exists():
            target.open("r+b").close()  # fails for a folder, and for a file that is read-only
            target.rename(target)  # fails on Windows while a player has it open
        TemporaryFile(dir=target.parent).close()


@contextmanager
def atomic_replace(path: FilePath) -> Iterator[Path]:
    """Yield an empty file beside `path`, with its suffix, that replaces it if the block succeeds.

    Otherwise the file is removed, and whatever was at `path` stays as it was. As when a file is
    overwritten, a link is followed and permissions are kept.
    """
    target, token = _real_path(path), secrets.token_hex(4)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    partial = target.with_name(f".partial-{token}{Path(path).suffix}")
    with _report_as(path, partial):
        partial.touch(exist_ok=False)
        try:
            with suppress(OSError):  # No earlier file, or a file system without permissions.
                partial.chmod(target.stat().st_mode | 0o600)
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())  # Otherwise a power cut could leave neither file whole.
            try:
                partial.replace(target)
            except PermissionError as error:  # Windows: a program has opened it meanwhile.
                kept = partial.rename(target.with_stem(f"{target.stem}-{token}"))
                error.strerror = f"{error.strerror}; the new file is kept as {kept.name}"
                raise
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield an anonymous temporary file, which is copied to `path` by `atomic_replace` at the end.

    A process that is killed during a long write therefore leaves no partial file.
    """
    check_writable(path)
    with _report_as(path, None), TemporaryFile(dir=_real_path(path).parent) as file:
        yield file
        file.seek(0)
        with atomic_replace(path) as partial, partial.open("wb") as copy:
            shutil.copyfileobj(file, copy, 2**20)


def append_record(path: FilePath, record: bytes) -> None:
    """Append to a log. A failed write is rolled back, so that it cannot corrupt the next record."""
    with _report_as(path, None), Path(path).open("ab", buffering=0) as file:
        length = file.tell()
        try:
            while record:
                record = record[file.write(record) :]
        except OSError:
            file.truncate(length)
            raise


def _real_path(path: FilePath) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def _report_as(path: FilePath, temporary: Path | None) -> Iterator[None]:
    """Reraise under the name `path` an `OSError` that names no file, or one in `temporary`."""
    try:
        yield
    except OSError as error:
        is_ours = error.filename is None or (
            temporary and str(error.filename).startswith(str(temporary))
        )
        if error.errno is None or not is_ours:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
