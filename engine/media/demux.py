"""Demuxing and decoding of audio and video files, with timestamps repaired as a player would."""

import errno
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
from .spooling import FilePath, spool

# A larger step in the timestamps is a discontinuity: recordings were joined, or a timestamp is
# damaged. In broadcast formats, such as MPEG-TS, the limit is FFmpeg's own 10 s.
_MAX_REWIND, _MAX_JUMP, _MAX_BROADCAST_JUMP = 0.5, 3600, 10  # seconds
# What may follow a WAV's samples: a pad byte, then a chunk's name and a size under 64 MB in either
# byte order, or an ID3 or APE tag.
_WAV_TRAILER = re.compile(rb".?([\w ]{4}(...[\x00-\x03]|\x00\x00)|ID3|TAG|APETAGEX)", re.DOTALL)
_TRAILER_BYTES = 9


@contextmanager
def open_media(path: FilePath, description: str) -> Iterator[InputContainer]:
    """Open a file or a pipe. An FFmpeg or OS error in the `with` block becomes an `InputError`.

    `description` is what the file should be, such as "a sound file".
    """
    try:
        with spool(path) as source, Path(source).open("rb") as file:
            with _open_container(file) as container:
                if container.format.name != "wav":
                    yield container
                    return
                understated = _understates_length(container, file)
            with _open_container(file, ignore_length=str(int(understated))) as container:
                yield container
    except (FFmpegError, OSError) as error:
        # An empty or damaged file can make FFmpeg seek to before its start.
        if isinstance(error, FFmpegError) or error.errno == errno.EINVAL:
            raise InputError(f"{path}: not {description} that can be read") from error
        raise InputError(f"{path}: {error.strerror or error}") from error


def _open_container(file: IO[bytes], **options: str) -> InputContainer:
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
    """The header's duration in seconds, or None if that is missing or known to be wrong."""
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
    animated = [stream for stream in streams if kind == "video" and stream.frames != 1] or streams
    return max(animated, key=lambda stream: Disposition.default in stream.disposition, default=None)


def decode_frames(
    container: InputContainer, stream: Stream
) -> Iterator[tuple[av.AudioFrame | av.VideoFrame, float, float]]:
    """Each frame, with its time from the file's start and its duration, in seconds."""
    max_jump = (
        _MAX_BROADCAST_JUMP if Flags.ts_discont in Flags(container.format.flags) else _MAX_JUMP
    )
    origin, expected = _start_time(container), 0.0
    for frame in _decode_packets(container, stream):
        time = expected
        if frame.best_effort_timestamp is not None:  # In an AVI, `pts` is out of order.
            timestamp = float(
                frame.best_effort_timestamp * (frame.time_base or stream.time_base or 0)
            )
            if origin is None or not -_MAX_REWIND < timestamp - origin - expected < max_jump:
                origin = timestamp - expected
            time = timestamp - origin
        duration = _frame_duration(frame, stream)
        expected = time + duration
        yield frame, time, duration


def _start_time(container: InputContainer) -> float | None:
    """The earlier of the audio's and the video's start, or None unless the file has both."""
    starts = [
        float(stream.start_time * stream.time_base)
        for stream in (main_stream(container, "audio"), main_stream(container, "video"))
        if stream and stream.start_time is not None and stream.time_base
    ]
    return max(min(starts), 0) if len(starts) == 2 else None  # Before 0 is encoder priming.


def _decode_packets(
    container: InputContainer, stream: Stream
) -> Iterator[av.AudioFrame | av.VideoFrame]:
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except InvalidDataError:
            continue  # Players also skip a bad packet, such as a tag inside an MP3.
        yield from (frame for frame in frames if isinstance(frame, av.AudioFrame | av.VideoFrame))


def _frame_duration(frame: av.AudioFrame | av.VideoFrame, stream: Stream) -> float:
    if isinstance(frame, av.AudioFrame):
        return frame.samples / frame.sample_rate
    assert isinstance(stream, av.VideoStream)
    return float(frame.duration * (stream.time_base or 0) or 1 / (stream.guessed_rate or 25))
