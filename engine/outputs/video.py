"""Frames to a video file with sound."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from ..errors import InputError
from ..frame import Frame
from ..motion import FPS
from .atomic import replacing
from .yuv import YuvConverter

SYNTHETIC_TAG = "Synthetic video: a still picture animated by lipflap"
_AHEAD = 4  # frames that may wait for the encoder
_BITS_PER_CHANNEL = 128_000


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
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "7", "row-mt": "1", "crf": "20", "b": "0"}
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


def write_video(
    path: str | os.PathLike[str], frames: Iterable[Frame], *, sound: bool = True
) -> None:
    """Write frames, whose sound is mono or stereo, in the format that the name's suffix gives.

    .webm and .mov keep transparency. Each frame is encoded while the next is being made, and the
    file appears only once it is complete.
    """
    check_video_name(path)
    kind = _FORMATS[Path(path).suffix.lower()]
    frames = iter(frames)
    options = {"movflags": "+faststart", "fflags": "+bitexact"}
    with replacing(path) as draft:
        first = next(frames, None)
        if first is None:
            raise InputError(f"{path}: there are no frames to write")
        with (
            av.open(str(draft.absolute()), "w", kind.muxer, container_options=options) as container,
            ThreadPoolExecutor(1, thread_name_prefix="lipflap-encode") as worker,
        ):
            encoder = _Encoder(container, kind, first, sound)
            pending: deque[Future[None]] = deque()
            for frame in chain([first], frames):
                pending.append(worker.submit(encoder.write, frame))
                if len(pending) > _AHEAD:
                    pending.popleft().result()
            for written in pending:
                written.result()
            encoder.finish()


class _Encoder:
    def __init__(
        self, container: OutputContainer, kind: _Format, first: Frame, sound: bool
    ) -> None:
        self._container = container
        codec = kind.transparent if first.image.shape[2] == 4 else kind.opaque
        self._converter = YuvConverter(Colorspace.ITU709, codec.pixels)
        self._samples = 0
        container.metadata["comment"] = SYNTHETIC_TAG

        video = container.add_stream(codec.name, FPS, options=codec.options)
        assert isinstance(video, av.VideoStream)
        picture = self._converter.convert(first.image)
        video.width, video.height, video.pix_fmt = picture.width, picture.height, codec.pixels
        video.codec_context.thread_type = "FRAME"
        video.codec_context.colorspace = Colorspace.ITU709
        video.codec_context.color_range = ColorRange.MPEG
        video.codec_context.color_primaries = ColorPrimaries.BT709
        video.codec_context.color_trc = ColorTrc.IEC61966_2_1  # sRGB, as pictures are
        self._video = video
        self._audio = self._add_sound(kind.audio, first) if sound else None

    def _add_sound(self, codec: str, first: Frame) -> av.AudioStream:
        rates = av.Codec(codec, "w").audio_rates
        rate = first.sample_rate if not rates or first.sample_rate in rates else 48_000
        audio = self._container.add_stream(codec, rate, layout=_layout(first))
        assert isinstance(audio, av.AudioStream)
        audio.bit_rate = min(_BITS_PER_CHANNEL, 4 * rate) * audio.layout.nb_channels
        return audio

    def write(self, frame: Frame) -> None:
        picture = self._converter.convert(frame.image)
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


def _layout(frame: Frame) -> str:
    return "stereo" if frame.audio.shape[1:] == (2,) else "mono"
