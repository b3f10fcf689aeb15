"""Decoding the audio of any media file, a chunk at a time."""

import logging
import math
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, groupby

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from ..arrays import Floats
from ..errors import InputError
from ..media.demux import decode_frames, header_duration, main_stream, open_media
from ..media.spooling import FilePath, spool
from .pcm import MAX_RATE, MIN_RATE, channel_weights

_CHUNK_SAMPLES = 8192  # A decoder's own frames are so short that per-frame overhead dominates.
_FALLBACK_RATE = 48_000  # Hz, for a file whose own rate is out of range
_TIMESTAMP_TOLERANCE = 0.05  # seconds by which the timestamps of gapless audio may be off
# A track is audible once a quarter of a second exceeds -50 dBFS RMS. Hiss or a click is not.
_AUDIBLE_RMS, _AUDIBLE_SECONDS = 0.003, 0.25
_RMS_WINDOW = 0.02  # seconds over which a level is measured

_log = logging.getLogger(__name__)


def read_sound(path: FilePath, *, track: int | None = None) -> Iterator[tuple[Floats, int]]:
    """Yield float32 mono chunks, each with the sample rate, which is the same for all.

    `track` counts the audio tracks from 1. Without it, the file's default track is read, or the
    first audible track if the default is silent.
    """
    for chunk, rate in read_channels(path, track=track):
        yield _downmix(chunk), rate


def read_channels(
    path: FilePath, *, track: int | None = None
) -> Generator[tuple[Floats, int], None, None]:
    """Like `read_sound`, but chunks are (samples, 1 or 2). More channels are mixed to stereo.

    Where a video's audio begins late or drops out, inserted silence keeps it in sync.
    """
    with spool(path) as source, open_media(source, "a sound file") as container:
        streams = container.streams.audio
        if not streams:
            raise InputError(f"{path}: the file has no sound")
        number = _audible_track(source, container) if track is None else track
        if not 1 <= number <= len(streams):
            raise InputError(f"{path}: there is no audio track {track}; it has {len(streams)}")
        chunks = _decode_chunks(container, streams[number - 1])
        if (first := next(chunks, None)) is None:
            raise InputError(f"{path}: {f'track {track}' if track else 'the file'} has no sound")
        yield from chain([first], chunks)


def audio_duration(path: FilePath) -> float | None:
    """The duration in seconds that the file's header states, if any."""
    with open_media(path, "a sound file") as container:
        return header_duration(container)


def _audible_track(path: FilePath, container: InputContainer) -> int:
    """The default track's number, or the first audible one's, or else the loudest one's."""
    streams, main = container.streams.audio, main_stream(container, "audio")
    default, *others = sorted(range(1, len(streams) + 1), key=lambda n: streams[n - 1] is not main)
    if not others:
        return default
    levels: dict[int, float] = {}
    for number in (default, *others):
        levels[number] = _track_level(path, number)
        if levels[number] == math.inf:
            break
    chosen = max(levels, key=levels.__getitem__)
    if chosen != default:
        _log.warning("%s: audio track %d is silent; using track %d", path, default, chosen)
    return chosen


def _track_level(path: FilePath, track: int) -> float:
    """A track's highest RMS level, or infinity as soon as the track proves audible."""
    highest = audible_seconds = 0.0
    with open_media(path, "a sound file") as container:
        for chunk, rate in _decode_chunks(container, container.streams.audio[track - 1]):
            for window in np.array_split(chunk, math.ceil(len(chunk) / rate / _RMS_WINDOW)):
                level = float(window.std(axis=0).max())
                highest = max(highest, level)
                audible_seconds += (level > _AUDIBLE_RMS) * len(window) / rate
            if audible_seconds >= _AUDIBLE_SECONDS:
                return math.inf
    return highest


def _decode_chunks(container: InputContainer, stream: Stream) -> Iterator[tuple[Floats, int]]:
    frames = _gapless_frames(container, stream)
    if not stream.codec_context or (first := next(frames, None)) is None:
        return
    rate = first.sample_rate if MIN_RATE <= first.sample_rate <= MAX_RATE else _FALLBACK_RATE
    channels = min(first.layout.nb_channels, 2)
    # Concatenated files can change format midway.
    for _, same_format in groupby(chain([first], frames), _frame_format):
        for chunk in _resample_frames(same_format, rate, channels):
            yield chunk, rate


def _gapless_frames(container: InputContainer, stream: Stream) -> Iterator[av.AudioFrame]:
    """Frames that keep their timing when concatenated: gaps are filled and overlaps dropped."""
    position = 0.0
    # Audio alone has nothing to stay in sync with, and the demuxer may have guessed its timestamps.
    audio_only = main_stream(container, "video") is None
    for frame, time, duration in decode_frames(container, stream):
        assert isinstance(frame, av.AudioFrame)
        tolerance = math.inf if audio_only else _TIMESTAMP_TOLERANCE if position else 1e-3
        if time - position > tolerance:
            yield from _silence(frame, round((time - position) * frame.sample_rate))
            position = time
        if position - time < tolerance + duration / 2:
            yield frame
            position += duration


def _silence(like: av.AudioFrame, samples: int) -> Iterator[av.AudioFrame]:
    zero = b"\x80" if like.format.name.startswith("u8") else b"\0"
    for start in range(0, samples, _CHUNK_SAMPLES):
        frame = av.AudioFrame(like.format, like.layout, min(samples - start, _CHUNK_SAMPLES))
        frame.sample_rate = like.sample_rate
        for plane in frame.planes:
            plane.update(zero * plane.buffer_size)
        yield frame


def _frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample_frames(frames: Iterable[av.AudioFrame], rate: int, channels: int) -> Iterator[Floats]:
    """Frames of one format, as float32 chunks (samples, channels)."""
    resampler = None
    for frame in chain(frames, [None]):
        if frame is not None:
            frame.pts = None
            resampler = resampler or _resampler(frame.layout, rate, channels)
        for packed in resampler.resample(frame) if resampler else ():
            chunk = np.asarray(packed.to_ndarray(), np.float32).reshape(packed.samples, -1)
            chunk = np.nan_to_num(chunk, posinf=0, neginf=0)
            yield (
                chunk if chunk.shape[1] == channels else np.tile(_downmix(chunk)[:, None], channels)
            )


def _downmix(chunk: Floats) -> Floats:
    return chunk @ channel_weights(np.atleast_2d(np.cov(chunk.T, bias=True)))


def _resampler(source: av.AudioLayout, rate: int, channels: int) -> av.AudioResampler:
    # A recorder's channels have no speaker positions. FFmpeg would guess, and drop one as the LFE.
    has_positions = source.nb_channels <= 2 or source.channels[0].name == "FL"
    return av.AudioResampler(
        "flt", ("mono", "stereo")[channels - 1] if has_positions else source, rate, _CHUNK_SAMPLES
    )
