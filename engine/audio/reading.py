"""Sound from a file of any format, a chunk at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError

from ..arrays import Floats
from ..errors import InputError

_CHUNK = 8192  # samples; decoders' own frames are so short that handling them costs more


def read_sound(path: str | os.PathLike[str]) -> Iterator[tuple[Floats, int]]:
    """Yield float32 mono chunks, each with the sample rate, which is the same for all."""
    for chunk, rate in read_channels(path):
        yield chunk.mean(axis=1), rate


def read_channels(path: str | os.PathLike[str]) -> Iterator[tuple[Floats, int]]:
    """Like `read_sound`, but chunks are (samples, 1 or 2). More channels are mixed to stereo."""
    heard = False
    with _opened(path) as container:
        for frame in _uniform(_decoded(container)):
            heard = True
            samples = np.asarray(frame.to_ndarray(), np.float32)
            yield samples.reshape(frame.samples, -1), frame.sample_rate
    if not heard:
        raise InputError(f"{path}: the file has no sound")


def sound_seconds(path: str | os.PathLike[str]) -> float | None:
    """The length that the file's header claims, if it claims one."""
    with _opened(path) as container:
        return container.duration / av.time_base if container.duration else None


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[InputContainer]:
    # FFmpeg reads a name with a colon as a URL, and follows the URLs in a playlist.
    options = {"protocol_whitelist": "file"}
    try:
        with (
            Path(path).open("rb") as file,
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            if not container.streams.audio:
                raise InputError(f"{path}: the file has no sound")
            yield container
    except FFmpegError as error:
        raise InputError(f"{path}: not a sound file that can be read") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _decoded(container: InputContainer) -> Iterator[av.AudioFrame]:
    for packet in container.demux(audio=0):
        try:
            frames = packet.decode()
        except InvalidDataError:
            continue  # players pass over a bad packet too, such as a tag inside an MP3
        yield from (frame for frame in frames if isinstance(frame, av.AudioFrame))


def _uniform(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Packed floats at the first frame's rate and channels: joined files can change midway."""
    first = next(frames, None)
    if first is None:
        return
    layout = "mono" if first.layout.nb_channels == 1 else "stereo"
    source, resampler = None, None
    for frame in chain([first], frames):
        kind = frame.format.name, frame.layout.name, frame.sample_rate
        if resampler is None or kind != source:
            yield from resampler.resample(None) if resampler else ()
            source, resampler = kind, av.AudioResampler("flt", layout, first.sample_rate, _CHUNK)
        frame.pts = None
        yield from resampler.resample(frame)
    yield from resampler.resample(None) if resampler else ()
