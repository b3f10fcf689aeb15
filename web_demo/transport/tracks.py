"""WebRTC media tracks: VP8 video out, and Opus audio in and out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
from aiortc import MediaStreamTrack
from aiortc.mediastreams import MediaStreamError
from av.video.frame import PictureType
from av.video.reformatter import Colorspace

from ...engine import Frame
from ...engine.arrays import Pixels
from ...engine.media import FPS
from ...engine.media.alpha import bleed_edges
from ...engine.outputs.yuv import YuvConverter
from ..protocol import audio_fields, pack_message

# MERGED:
# Frames as a VP8 video track.


_BIT_RATE_AT_256 = 600_000
_BIT_RATE_GROWTH = 0.7  # with the pixels: those of a larger frame are more alike
_KEY_FRAME_SECONDS = 60  # the browser asks for one when it needs one
_KEY_FRAME_GAP = 5  # frames; a client that keeps asking cannot make each one dear


class Vp8Track(MediaStreamTrack):
    """Hands each frame over as soon as it exists: the voice has set the pace already.

    It encodes for itself, because aiortc's encoder starts at 500 kbit/s at every size, restarts
    whenever the rate changes, and runs a denoiser that the picture does not need.
    """

    kind = "video"

    def __init__(self) -> None:
        super().__init__()
        self.rate_share = 1.0  # of the full bit rate; a change costs a key frame
        self._converter = YuvConverter(Colorspace.ITU601)  # the only matrix that VP8 has
        self._encoder: av.VideoCodecContext | None = None
        self._opened_for = 0, 0, 0.0
        self._key_frame_wanted, self._last_key = False, 0
        self._packets: asyncio.Queue[av.Packet] = asyncio.Queue(1)

    def request_key_frame(self) -> None:
        self._key_frame_wanted = True

    def stop(self) -> None:
        super().stop()
        self._encoder = None  # now, and not whenever the collector finds aiortc's cycles

    async def put(self, frame: Frame, stacked: bool = False) -> tuple[int, int]:
        """A `stacked` picture has its alpha below it. Returns the video's width and height."""
        if key := self._key_frame_wanted and frame.index >= self._last_key + _KEY_FRAME_GAP:
            self._key_frame_wanted, self._last_key = False, frame.index
        for packet in await asyncio.to_thread(self._encode, frame, stacked, key):
            await self._packets.put(packet)
        return self._opened_for[:2]

    async def recv(self) -> av.Packet:
        return await self._packets.get()

    def _encode(self, frame: Frame, stacked: bool, key: bool) -> list[av.Packet]:
        picture = self._converter.convert(_stacked(frame.image) if stacked else frame.image)
        picture.pts, picture.time_base = frame.index, Fraction(1, FPS)
        picture.pict_type = PictureType.I if key else PictureType.NONE
        encoder, wanted = self._encoder, (picture.width, picture.height, self.rate_share)
        if encoder is None or wanted != self._opened_for:
            self._encoder = encoder = _open_encoder(*wanted)
            self._opened_for = wanted
        return encoder.encode(picture)


def _stacked(image: Pixels) -> Pixels:
    matte = cv2.cvtColor(cv2.extractChannel(image, 3), cv2.COLOR_GRAY2RGB)
    return np.vstack([cv2.cvtColor(bleed_edges(image), cv2.COLOR_RGBA2RGB), matte], dtype=np.uint8)


def _open_encoder(width: int, height: int, rate_share: float) -> av.VideoCodecContext:
    encoder = av.CodecContext.create("libvpx", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, FPS), Fraction(FPS)
    growth = max(width * height / 256**2, 0.25) ** _BIT_RATE_GROWTH
    encoder.bit_rate = bit_rate = round(_BIT_RATE_AT_256 * growth * rate_share)
    encoder.gop_size = _KEY_FRAME_SECONDS * FPS
    encoder.thread_count = 1
    encoder.options = {
        "deadline": "realtime",
        "cpu-used": "-10",
        "lag-in-frames": "0",
        "static-thresh": "1",
        "qmin": "4",
        "qmax": "56",
        # Equal rates ask for a constant one.
        "minrate": str(bit_rate),
        "maxrate": str(bit_rate),
        "bufsize": str(bit_rate),
    }
    return encoder


# MERGED:
# Sound on WebRTC's audio tracks, in either direction.


_RATE, _PACKET = 48_000, 960  # Opus's; 20 ms
_MAX_WAITING = 50  # packets


async def audio_messages(track: MediaStreamTrack) -> AsyncIterator[bytes]:
    """A client's track, as the `audio` messages that it could have sent instead."""
    with suppress(MediaStreamError):
        while isinstance(sound := await track.recv(), av.AudioFrame):  # aiortc gives packed s16
            samples = sound.to_ndarray().reshape(sound.samples, -1)
            fields = {"type": "audio", **audio_fields(samples, sound.sample_rate)}
            yield pack_message(fields, samples.tobytes())


class AudioTrack(MediaStreamTrack):
    """The frames' sound, stamped by their indices as the video is."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._packets: asyncio.Queue[av.AudioFrame] = asyncio.Queue(_MAX_WAITING)
        self._resampler, self._form = av.AudioResampler(), None
        self._time = self._next_index = 0

    def put(self, frame: Frame) -> None:
        samples = frame.audio.reshape(len(frame.audio), -1)
        form = (
            "s16" if samples.dtype == np.int16 else "flt",
            ("mono", "stereo")[samples.shape[1] - 1],
        )
        first = frame.index + 1 - round(len(samples) * FPS / frame.sample_rate)
        if (form, frame.sample_rate) != self._form or first != self._next_index:
            self._resampler = av.AudioResampler("s16", "stereo", _RATE, _PACKET)
            self._form, self._time = (form, frame.sample_rate), first * _RATE // FPS
        self._next_index = frame.index + 1
        sound = av.AudioFrame.from_ndarray(samples.reshape(1, -1), *form)
        sound.sample_rate = frame.sample_rate
        for packet in self._resampler.resample(sound):
            packet.pts, packet.time_base = self._time, Fraction(1, _RATE)
            self._time += _PACKET
            if self._packets.full():
                self._packets.get_nowait()
            self._packets.put_nowait(packet)

    async def recv(self) -> av.AudioFrame:
        return await self._packets.get()
