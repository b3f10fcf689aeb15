"""WebRTC media tracks: VP8 video with its congestion control, and Opus audio in and out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
from aiortc import MediaStreamTrack, RTCRtpSender
from aiortc.mediastreams import MediaStreamError
from av.video.frame import PictureType
from av.video.reformatter import Colorspace

from ...engine import Frame
from ...engine.arrays import Pixels
from ...engine.media import FPS
from ...engine.media.alpha import bleed_edges
from ...engine.outputs.yuv import YuvConverter
from ..protocol import audio_fields, pack_message

_BIT_RATE_AT_256 = 600_000  # bit/s
_BIT_RATE_EXPONENT = 0.7  # power of the pixel count; a larger frame compresses better
_KEY_FRAME_SECONDS = 60  # long, because the browser requests a key frame when needed
_MIN_KEY_FRAME_GAP = 5  # frames; limits the cost of a client's repeated requests

_CONGESTED_LOSS, _CLEAR_LOSS = 0.1, 0.02  # fractions of packets, as in Google Congestion Control
_MAX_QUEUE_DELAY = 0.3  # seconds above the minimum round-trip time
_SCALE_STEP, _MIN_SCALE = 0.6, 0.1  # multiplicative; the scale is a fraction of the full bit rate
# Consecutive receiver reports, about one a second. A stall of two seconds is not congestion.
_REPORTS_TO_DECREASE, _REPORTS_TO_INCREASE = 3, 10

_OPUS_RATE, _OPUS_PACKET_SAMPLES = 48_000, 960  # 20 ms
_MAX_QUEUED_PACKETS = 50


class Vp8Track(MediaStreamTrack):
    """A video track with no pacing: frames already arrive at the pace of the audio.

    The track has its own encoder, because aiortc's starts at 500 kbit/s at every size, restarts
    whenever the bit rate changes, and runs a denoiser that rendered video does not need.
    """

    kind = "video"

    def __init__(self) -> None:
        super().__init__()
        self.bitrate_scale = 1.0  # times the full bit rate; a change costs a key frame
        self._converter = YuvConverter(Colorspace.ITU601)  # the only matrix that VP8 has
        self._encoder: av.VideoCodecContext | None = None
        self._encoder_config = 0, 0, 0.0  # width, height, bit rate scale
        self._key_frame_requested, self._last_key_index = False, 0
        self._packets: asyncio.Queue[av.Packet] = asyncio.Queue(1)

    def request_key_frame(self) -> None:
        self._key_frame_requested = True

    def stop(self) -> None:
        super().stop()
        self._encoder = None  # aiortc's reference cycles would delay freeing the encoder.

    async def put(self, frame: Frame, stacked: bool = False) -> tuple[int, int]:
        """Encode a frame, with alpha below colour if `stacked`. Returns the video's size."""
        is_due = frame.index >= self._last_key_index + _MIN_KEY_FRAME_GAP
        if is_key_frame := self._key_frame_requested and is_due:
            self._key_frame_requested, self._last_key_index = False, frame.index
        for packet in await asyncio.to_thread(self._encode, frame, stacked, is_key_frame):
            await self._packets.put(packet)
        return self._encoder_config[:2]

    async def recv(self) -> av.Packet:
        return await self._packets.get()

    def _encode(self, frame: Frame, stacked: bool, is_key_frame: bool) -> list[av.Packet]:
        video_frame = self._converter.convert(_stack_alpha(frame.image) if stacked else frame.image)
        video_frame.pts, video_frame.time_base = frame.index, Fraction(1, FPS)
        video_frame.pict_type = PictureType.I if is_key_frame else PictureType.NONE
        encoder, config = self._encoder, (video_frame.width, video_frame.height, self.bitrate_scale)
        if encoder is None or config != self._encoder_config:
            self._encoder = encoder = _open_encoder(*config)
            self._encoder_config = config
        return encoder.encode(video_frame)


def _stack_alpha(image: Pixels) -> Pixels:
    matte = cv2.cvtColor(cv2.extractChannel(image, 3), cv2.COLOR_GRAY2RGB)
    return np.vstack([cv2.cvtColor(bleed_edges(image), cv2.COLOR_RGBA2RGB), matte], dtype=np.uint8)


def _open_encoder(width: int, height: int, bitrate_scale: float) -> av.VideoCodecContext:
    encoder = av.CodecContext.create("libvpx", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, FPS), Fraction(FPS)
    size_factor = max(width * height / 256**2, 0.25) ** _BIT_RATE_EXPONENT
    encoder.bit_rate = bit_rate = round(_BIT_RATE_AT_256 * size_factor * bitrate_scale)
    encoder.gop_size = _KEY_FRAME_SECONDS * FPS
    encoder.thread_count = 1
    encoder.options = {
        "deadline": "realtime",
        "cpu-used": "-10",
        "lag-in-frames": "0",
        "static-thresh": "1",
        "qmin": "4",
        "qmax": "56",
        # Equal rates select constant bit rate (CBR).
        "minrate": str(bit_rate),
        "maxrate": str(bit_rate),
        "bufsize": str(bit_rate),
    }
    return encoder


class BitrateController:
    """Lowers the bit rate while packets are lost or queued, and raises it on a clear path."""

    def __init__(self) -> None:
        self._scale, self._min_rtt = 1.0, float("inf")
        self._congested_reports = self._clear_reports = 0  # consecutive reports

    def update(self, loss: float, rtt: float | None) -> float:
        """Take a receiver report's loss and round-trip seconds, and return the bit rate scale."""
        is_queueing = False
        if rtt is not None:
            self._min_rtt = min(self._min_rtt, rtt)
            is_queueing = rtt > self._min_rtt + _MAX_QUEUE_DELAY
        self._congested_reports = (
            self._congested_reports + 1 if loss > _CONGESTED_LOSS or is_queueing else 0
        )
        self._clear_reports = (
            self._clear_reports + 1 if loss < _CLEAR_LOSS and not is_queueing else 0
        )
        if self._congested_reports == _REPORTS_TO_DECREASE:
            self._scale, self._congested_reports = max(self._scale * _SCALE_STEP, _MIN_SCALE), 0
        elif self._clear_reports == _REPORTS_TO_INCREASE:
            self._scale, self._clear_reports = min(self._scale / _SCALE_STEP, 1), 0
        return self._scale


async def adapt_bitrate(sender: RTCRtpSender, track: Vp8Track) -> None:
    """Set the track's bit rate from the client's RTCP receiver reports, until cancelled."""
    controller, last_timestamp = BitrateController(), None
    while True:
        await asyncio.sleep(1)
        for report in (await sender.getStats()).values():
            if report.type == "remote-inbound-rtp" and report.timestamp != last_timestamp:
                last_timestamp = report.timestamp
                track.bitrate_scale = controller.update(report.fractionLost, report.roundTripTime)


async def audio_messages(track: MediaStreamTrack) -> AsyncIterator[bytes]:
    """Convert a client's audio track to the protocol's `audio` messages."""
    with suppress(MediaStreamError):
        while isinstance(audio := await track.recv(), av.AudioFrame):
            samples = audio.to_ndarray().reshape(audio.samples, -1)  # aiortc gives packed s16
            fields = {"type": "audio", **audio_fields(samples, audio.sample_rate)}
            yield pack_message(fields, samples.tobytes())


class AudioTrack(MediaStreamTrack):
    """The frames' audio. Timestamps come from the frame index, as the video's do."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._packets: asyncio.Queue[av.AudioFrame] = asyncio.Queue(_MAX_QUEUED_PACKETS)
        self._resampler, self._input_format = av.AudioResampler(), None
        self._pts = self._next_index = 0

    def put(self, frame: Frame) -> None:
        samples = frame.audio.reshape(len(frame.audio), -1)
        sample_format = "s16" if samples.dtype == np.int16 else "flt"
        layout = "mono" if samples.shape[1] == 1 else "stereo"
        input_format = sample_format, layout, frame.sample_rate
        # After skipped frames, `frame.audio` holds their audio too.
        first_index = frame.index + 1 - round(len(samples) * FPS / frame.sample_rate)
        if input_format != self._input_format or first_index != self._next_index:
            self._resampler = av.AudioResampler("s16", "stereo", _OPUS_RATE, _OPUS_PACKET_SAMPLES)
            self._input_format, self._pts = input_format, first_index * _OPUS_RATE // FPS
        self._next_index = frame.index + 1
        audio = av.AudioFrame.from_ndarray(samples.reshape(1, -1), sample_format, layout)
        audio.sample_rate = frame.sample_rate
        for packet in self._resampler.resample(audio):
            packet.pts, packet.time_base = self._pts, Fraction(1, _OPUS_RATE)
            self._pts += _OPUS_PACKET_SAMPLES
            if self._packets.full():
                self._packets.get_nowait()
            self._packets.put_nowait(packet)

    async def recv(self) -> av.AudioFrame:
        return await self._packets.get()
