"""Opening and decoding sound and video files, on the clock that a player would keep."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

import av
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError
from av.format import Flags
from av.stream import Disposition, Stream

from ..errors import InputError
from .spooling import spool

# A clock that steps back, or leaps further than this, was reset: recordings were joined, or the
# stamp is damaged. Formats made for broadcast may reset it at will, and FFmpeg allows them 10 s.
_STEP_BACK, _LEAP, _BROADCAST_LEAP = 0.5, 3600, 10  # seconds
# What may follow a WAV's samples: a pad byte, then a chunk's name and a size under 64 MB in either
# byte order, or an ID3 or APE tag.
_WAV_TRAILER = re.compile(rb".?([\w ]{4}(...[\x00-\x03]|\x00\x00)|ID3|TAG|APETAGEX)", re.DOTALL)
_TRAILER_BYTES = 9


@contextmanager
def open_media(path: str | os.PathLike[str], what: str) -> Iterator[InputContainer]:
    """Any fault inside the block becomes an `InputError` which says that it is not `what`."""
    try:
        with spool(path) as source, Path(source).open("rb") as file:
            with _container(file) as container:
                if container.format.name != "wav":
                    yield container
                    return
                understated = _understates_length(container, file)
            with _container(file, ignore_length=str(int(understated))) as container:
                yield container
    except (FFmpegError, OSError) as error:
        # An empty or damaged file can make FFmpeg seek to before its start.
        if isinstance(error, FFmpegError) or error.errno == errno.EINVAL:
            raise InputError(f"{path}: not {what} that can be read") from error
        raise InputError(f"{path}: {error.strerror or error}") from error


def _container(file: IO[bytes], **options: str) -> InputContainer:
    file.seek(0)
    # FFmpeg reads a name with a colon as a URL, and follows the URLs in a playlist.
    options["protocol_whitelist"] = "file"
    return av.open(file, "r", options=options, metadata_errors="replace")


def _understates_length(wav: InputContainer, file: IO[bytes]) -> bool:
    """Whether samples go on past the header's length, as when a recorder was killed.

    FFmpeg's `ignore_length` is only for such a file: it would play any other's tags as noise.
    """
    with suppress(FFmpegError):  # Without the seek, the last packet only takes longer to reach.
        wav.seek(max((wav.duration or 0) - av.time_base, 0))
    ends = (packet.pos + packet.size for packet in wav.demux() if packet.pos is not None)
    if (end := max(ends, default=None)) is None:
        return False
    file.seek(end)
    rest = file.read(_TRAILER_BYTES)
    return len(rest) == _TRAILER_BYTES and not _WAV_TRAILER.match(rest)


def header_duration(container: InputContainer) -> float | None:
    """The length in the header, unless there is none or it is known to be wrong."""
    if container.duration and container.options.get("ignore_length") != "1":
        return container.duration / av.time_base
    return None


def main_stream(container: InputContainer, kind: Literal["audio", "video"]) -> Stream | None:
    """The stream that a player would choose. Cover art is not video."""
    streams = [
        stream
        for stream in container.streams
        if stream.type == kind
        and stream.codec_context
        and Disposition.attached_pic not in stream.disposition
    ]
    # An animated AVIF begins with a still of one frame, for viewers that play no animation.
    moving = [stream for stream in streams if kind == "video" and stream.frames != 1] or streams
    return max(moving, key=lambda stream: Disposition.default in stream.disposition, default=None)


def decode_frames(
    container: InputContainer, stream: Stream
) -> Iterator[tuple[av.AudioFrame | av.VideoFrame, float, float]]:
    """Each frame, when it begins and how long it lasts, in seconds from the file's start."""
    leap = _BROADCAST_LEAP if Flags.ts_discont in Flags(container.format.flags) else _LEAP
    origin, expected = _origin(container), 0.0
    for frame in _frames(container, stream):
        time = expected
        if frame.best_effort_timestamp is not None:  # In an AVI, `pts` is out of order.
            stamp = float(frame.best_effort_timestamp * (frame.time_base or stream.time_base or 0))
            if origin is None or not -_STEP_BACK < stamp - origin - expected < leap:
                origin = stamp - expected
            time = stamp - origin
        length = _length(frame, stream)
        expected = time + length
        yield frame, time, length


def _origin(container: InputContainer) -> float | None:
    """When the first of picture and sound begins. One alone begins with its first frame."""
    starts = [
        float(stream.start_time * stream.time_base)
        for stream in (main_stream(container, "audio"), main_stream(container, "video"))
        if stream and stream.start_time is not None and stream.time_base
    ]
    return max(min(starts), 0) if len(starts) == 2 else None  # Before 0 lies only priming.


def _frames(container: InputContainer, stream: Stream) -> Iterator[av.AudioFrame | av.VideoFrame]:
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except InvalidDataError:
            continue  # players pass over a bad packet too, such as a tag inside an MP3
        yield from (frame for frame in frames if isinstance(frame, av.AudioFrame | av.VideoFrame))


def _length(frame: av.AudioFrame | av.VideoFrame, stream: Stream) -> float:
    if isinstance(frame, av.AudioFrame):
        return frame.samples / frame.sample_rate
    assert isinstance(stream, av.VideoStream)
    return float(frame.duration * (stream.time_base or 0) or 1 / (stream.guessed_rate or 25))
