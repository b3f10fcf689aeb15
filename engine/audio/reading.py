"""Sound from a file of any format, a chunk at a time."""

import os
from collections.abc import Iterator
from itertools import chain

import av
import numpy as np

from ..arrays import Floats
from ..errors import InputError
from ..media import decoded, opened

_CHUNK = 8192  # samples; decoders' own frames are so short that handling them costs more


def read_sound(path: str | os.PathLike[str]) -> Iterator[tuple[Floats, int]]:
    """Yield float32 mono chunks, each with the sample rate, which is the same for all."""
    for chunk, rate in read_channels(path):
        yield chunk.mean(axis=1), rate


def read_channels(path: str | os.PathLike[str]) -> Iterator[tuple[Floats, int]]:
    """Like `read_sound`, but chunks are (samples, 1 or 2). More channels are mixed to stereo."""
    heard = False
    with opened(path, "a sound file") as container:
        for frame in _uniform(decoded(container, av.AudioFrame)):
            heard = True
            samples = np.asarray(frame.to_ndarray(), np.float32)
            yield samples.reshape(frame.samples, -1), frame.sample_rate
    if not heard:
        raise InputError(f"{path}: the file has no sound")


def sound_seconds(path: str | os.PathLike[str]) -> float | None:
    """The length that the file's header claims, if it claims one."""
    with opened(path, "a sound file") as container:
        return container.duration / av.time_base if container.duration else None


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
