"""Spooling a pipe to disk, for readers that seek or that make several passes."""

import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from ..errors import InputError

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class _SpooledPath(os.PathLike[str]):
    """A path that opens the temporary copy, and prints as the name that the user gave."""

    name: str
    copy: Path

    def __fspath__(self) -> str:
        return str(self.copy)

    def __str__(self) -> str:
        return self.name


@contextmanager
def spool(path: FilePath) -> Iterator[FilePath]:
    """`path` if it is a file or a device, or else a temporary copy that lasts for the block."""
    real = Path(os.path.realpath(path))
    # On macOS, each opening of a file in /dev/fd shares one read position.
    is_file = os.path.isfile(real) and real.parent != Path("/dev/fd")  # noqa: PTH113
    if is_file or _is_device(real):
        yield path
        return
    with ExitStack() as stack:
        try:
            pipe = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        try:
            folder = TemporaryDirectory(prefix="lipflap-", ignore_cleanup_errors=True)
            # FFmpeg recognises headerless formats by the file's suffix.
            copy = Path(stack.enter_context(folder), Path(path).name)
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise InputError(
                f"{path}: a pipe is copied to a temporary file, and that failed: {error.strerror}. "
                "Set TMPDIR to a folder with room"
            ) from error
        yield _SpooledPath(str(path), copy)


def _is_device(path: Path) -> bool:
    """Devices are not spooled: /dev/zero would never end, and its reader can refuse it."""
    with suppress(OSError):
        return path.is_char_device() or path.is_block_device()
    return False


@contextmanager
def spool_all(paths: Iterable[Path]) -> Iterator[dict[Path, FilePath]]:
    """`spool` for each distinct path, concurrently: one writer may feed several pipes in turn."""

    def spool_one(path: Path, future: Future[FilePath]) -> None:
        try:
            future.set_result(stack.enter_context(spool(path)))
        except Exception as error:
            future.set_exception(error)

    futures = {path: Future[FilePath]() for path in paths}
    with ExitStack() as stack:
        for job in futures.items():
            # An executor's threads are joined at exit, so a stalled pipe would outlast Ctrl-C.
            Thread(target=spool_one, args=job, name="lipflap-spool", daemon=True).start()
        yield {path: future.result() for path, future in futures.items()}
