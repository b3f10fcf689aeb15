"""Encoding and muxing frames into a video file."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from ..errors import InputError
from ..frame import Frame
from ..media import FPS
from .atomic import atomic_write
from .yuv import YuvConverter

SYNTHETIC_TAG = "Synthetic video: a still picture animated by lipflap"
_AHEAD = 4  # frames that may wait for the encoder
_BITS_PER_CHANNEL = 128_000
_USUAL_RATE = 48_000  # also the highest at which Windows' Media Foundation decodes AAC


@dataclass(frozen=True, slots=True)
class _Codec:
    name: str
    options: dict[str, str]
    pixels: str = "yuv420p"


@dataclass(frozen=True, slots=True)
class _Format:
    muxer: str
    opaque: _Codec
    transparent: _Codec
    audio: str


_X264 = _Codec("libx264", {"preset": "veryfast", "crf": "18"})
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "20", "b": "0"}
_VP9 = _Codec("libvpx-vp9", _VP9_OPTIONS)
_VP9_ALPHA = _Codec("libvpx-vp9", _VP9_OPTIONS, "yuva420p")
_PRORES_ALPHA = _Codec("prores", {"profile": "4"}, "yuva444p10le")  # ProRes 4444
_FORMATS = {
    ".mp4": _Format("mp4", _X264, _X264, "aac"),
    ".mov": _Format("mov", _X264, _PRORES_ALPHA, "aac"),
    ".mkv": _Format("matroska", _X264, _X264, "flac"),
    ".webm": _Format("webm", _VP9, _VP9_ALPHA, "libopus"),
}


def check_video_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a video's name must end in one of {', '.join(_FORMATS)}")


def keeps_alpha(path: str | os.PathLike[str]) -> bool:
    kind = _FORMATS[Path(path).suffix.lower()]
    return kind.transparent is not kind.opaque


def write_video(
    path: str | os.PathLike[str], frames: Iterable[Frame], *, sound: bool = True
) -> None:
    """Write frames, whose sound is mono or stereo, in the format that the name's suffix gives.

    .webm and .mov keep transparency. Each frame is encoded while the next is being made, and the
    file appears only once it is complete.
    """
    check_video_name(path)
    frames = iter(frames)
    # Only the worker touches the file: PyAV would swallow a Ctrl-C that came while it wrote.
    with (
        atomic_write(path) as file,
        ThreadPoolExecutor(1, "lipflap-convert") as converter,
        ThreadPoolExecutor(1, "lipflap-encode") as worker,
    ):
        first = next(frames, None)
        if first is None:
            raise InputError(f"{path}: there are no frames to write")
        encoder = _Encoder(file, _FORMATS[Path(path).suffix.lower()], first, sound)
        pending: deque[Future[None]] = deque()
        try:
            for frame in chain([first], frames):
                picture = converter.submit(encoder.converter.convert, frame.image)
                pending.append(worker.submit(encoder.write, frame, picture))
                if len(pending) > _AHEAD:
                    pending.popleft().result()
            pending.append(worker.submit(encoder.finish))
        finally:
            pending.append(worker.submit(encoder.close))
        for done in pending:
            done.result()


class _Encoder:
    def __init__(self, file: IO[bytes], kind: _Format, first: Frame, sound: bool) -> None:
        self._faults: list[OSError] = []
        self._container = container = av.open(
            _FileCursor(file, self._faults),
            "w",
            kind.muxer,
            container_options={"movflags": "+faststart", "fflags": "+bitexact"},
            buffer_size=2**18,
            io_open=lambda *_: _FileCursor(file, self._faults),
        )
        codec = kind.transparent if first.image.shape[2:] == (4,) else kind.opaque
        self.converter = YuvConverter(Colorspace.ITU709, codec.pixels)
        self._samples = 0
        container.metadata["comment"] = SYNTHETIC_TAG

        video = container.add_stream(codec.name, FPS, options=codec.options)
        assert isinstance(video, av.VideoStream)
        picture = self.converter.convert(first.image)
        video.width, video.height, video.pix_fmt = picture.width, picture.height, codec.pixels
        video.codec_context.thread_type = "FRAME"
        video.codec_context.colorspace = Colorspace.ITU709
        video.codec_context.color_range = ColorRange.MPEG
        video.codec_context.color_primaries = ColorPrimaries.BT709
        video.codec_context.color_trc = ColorTrc.IEC61966_2_1  # sRGB, as pictures are
        self._video = video
        self._audio = self._add_sound(kind.audio, first) if sound else None

    def _add_sound(self, codec: str, first: Frame) -> av.AudioStream:
        offered = av.Codec(codec, "w").audio_rates or ()
        rates = [rate for rate in offered if codec != "aac" or rate <= _USUAL_RATE]
        rate = first.sample_rate if not rates or first.sample_rate in rates else _USUAL_RATE
        audio = self._container.add_stream(codec, rate, layout=_layout(first))
        assert isinstance(audio, av.AudioStream)
        audio.bit_rate = min(_BITS_PER_CHANNEL, 4 * rate) * audio.layout.nb_channels
        if codec == "aac":
            audio.options = {"aac_coder": "fast"}  # as good as the default at this bit rate
        return audio

    def write(self, frame: Frame, converted: Future[av.VideoFrame]) -> None:
        self._check()
        picture = converted.result()
        picture.color_primaries = ColorPrimaries.BT709  # ProRes takes them from each frame
        picture.pts, picture.time_base = frame.index, Fraction(1, FPS)
        self._container.mux(self._video.encode(picture))
        if self._audio is None:
            return

        sample_format = "s16" if frame.audio.dtype == np.int16 else "flt"
        # One wild sample in a file of floats would make the AAC encoder fail.
        samples = frame.audio.clip(-2, 2) if sample_format == "flt" else frame.audio
        sound = av.AudioFrame.from_ndarray(samples.reshape(1, -1), sample_format, _layout(frame))
        sound.sample_rate = frame.sample_rate
        sound.pts, sound.time_base = self._samples, Fraction(1, frame.sample_rate)
        self._samples += sound.samples
        self._container.mux(self._audio.encode(sound))

    def finish(self) -> None:
        for stream in filter(None, [self._video, self._audio]):
            self._container.mux(stream.encode(None))

    def close(self) -> None:
        try:
            self._container.close()
        finally:
            self._check()

    def _check(self) -> None:
        if self._faults:
            raise self._faults[0]


def _layout(frame: Frame) -> str:
    return "stereo" if frame.audio.shape[1:] == (2,) else "mono"


class _FileCursor:
    """A place of its own in a file. To move an MP4's index to the front, FFmpeg needs two.

    It adds a failure to `faults` and carries on, since FFmpeg would carry on too, and PyAV print a
    traceback for each further call.
    """

    def __init__(self, file: IO[bytes], faults: list[OSError]) -> None:
        self._file, self._faults, self._place = file, faults, 0

    def read(self, size: int) -> bytes:
        try:
            self._file.seek(self._place)
            data = self._file.read(size)
        except OSError as error:
            self._faults.append(error)
            return b""
        self._place += len(data)
        return data

    def write(self, data: bytes) -> int:
        try:
            self._file.seek(self._place)
            self._file.write(data)
        except OSError as error:
            self._faults.append(error)
        self._place += len(data)
        return len(data)

    def seek(self, offset: int, whence: int) -> int:
        assert whence == os.SEEK_SET  # FFmpeg's buffer turns all others into this
        self._place = offset
        return offset

    def tell(self) -> int:
        return self._place
