"""Opening and decoding sound and video files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import av
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError

from .errors import InputError

Decoded = TypeVar("Decoded", av.AudioFrame, av.VideoFrame)


@contextmanager
def opened(path: str | os.PathLike[str], what: str) -> Iterator[InputContainer]:
    """Any fault inside the block becomes an `InputError` which says that it is not `what`."""
    # FFmpeg reads a name with a colon as a URL, and follows the URLs in a playlist.
    options = {"protocol_whitelist": "file"}
    try:
        with (
            Path(path).open("rb") as file,
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            yield container
    except FFmpegError as error:
        raise InputError(f"{path}: not {what} that can be read") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decoded(container: InputContainer, kind: type[Decoded]) -> Iterator[Decoded]:
    """The frames of the first stream of this kind, if there is one."""
    streams = container.streams.audio if kind is av.AudioFrame else container.streams.video
    for packet in container.demux(streams[0]) if streams else ():
        try:
            frames = packet.decode()
        except InvalidDataError:
            continue  # players pass over a bad packet too, such as a tag inside an MP3
        yield from (frame for frame in frames if isinstance(frame, kind))
