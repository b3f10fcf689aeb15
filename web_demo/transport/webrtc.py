"""The WebRTC transport: messages on data channels, and video and optional audio on tracks."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiortc import MediaStreamTrack, RTCDataChannel, RTCRtpSender, RTCSessionDescription
from aiortc.sdp import SessionDescription

from ...engine import Frame, InputError, Settings
from ..protocol import ApiError, Json, StartMessage, error_message
from ..tasks import cancel_all
from .aiortc_patches import (
    bind_addresses,
    forward_key_frame_requests,
    request_zero_playout_delay,
    resend_sack,
)
from .base import TokenBucket
from .ice import IceSettings
from .tracks import AudioTrack, Vp8Track, adapt_bitrate, audio_messages

CONNECT_TIMEOUT = 10  # seconds
CHANNEL_LABEL = "lipflap"
_MAX_CHANNELS = 8
_SACK_INTERVAL = 0.1  # seconds
_SACK_DURATION = 10  # seconds after the last binary message
# A data channel has no backpressure, so a client that stays over this rate is disconnected.
_BYTE_RATE, _MAX_INBOX_BYTES = 2_000_000, 2_000_000
_MESSAGE_COST = 2_000  # bytes charged for each message, which also limits the message rate
_MAX_SEND_BUFFER_BYTES = 256_000
_NOT_AN_OFFER = "sdp must be a WebRTC offer for one VP8 video track, and at most two of audio"


class WebRtcTransport:
    """A `Transport`. The `answer` callback sends `started`, with the SDP answer, over HTTP."""

    def __init__(
        self, start: StartMessage, ice: IceSettings, answer: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._offer = ice.filter_candidates(start.sdp)
        self._addresses, self._send_answer = ice.addresses, answer
        self._offered_directions = _audio_directions(self._offer)
        self.live = start.live or bool({"sendrecv", "sendonly"} & {*self._offered_directions})
        self._peer = ice.create_peer_connection()
        self._video, self._alpha = Vp8Track(), start.alpha
        self._last_shape_message: Json = {}
        self._audio = (
            AudioTrack() if {"sendrecv", "recvonly"} & {*self._offered_directions} else None
        )
        self._channel: RTCDataChannel | None = None
        self._channel_count, self._last_binary_at = 0, -math.inf
        self._pending_messages: dict[
            str, Json
        ] = {}  # the latest of each type, until the channel opens
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._inbox_bytes, self._bucket = 0, TokenBucket(_BYTE_RATE, _MAX_INBOX_BYTES)
        self._end_reason: Exception | None = None
        self._connect_done = asyncio.Event()  # set once the peer has connected or failed
        self._tasks: list[asyncio.Task[None]] = []
        self._peer.on("datachannel", self._on_channel)
        self._peer.on("connectionstatechange", self._on_state_change)

    async def accept(self, started: Json) -> None:
        try:
            await self._negotiate()
        except Exception as error:  # aiortc has no one exception type for a bad offer.
            raise InputError(_NOT_AN_OFFER) from error
        await self._send_answer({**started, "sdp": self._peer.localDescription.sdp})
        try:
            await asyncio.wait_for(self._connect_done.wait(), CONNECT_TIMEOUT)
        except TimeoutError:
            raise ConnectionResetError from None

    async def receive(self) -> str | bytes:
        data = await self._inbox.get()
        if self._end_reason:
            raise self._end_reason
        self._inbox_bytes -= (cost := _MESSAGE_COST + len(data))
        await self._bucket.consume(cost)
        return data

    async def send_message(self, message: Json) -> None:
        if self._channel is None:
            self._pending_messages[message["type"]] = message
        else:
            self._send(self._channel, message)

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        transparent = settings.background == "transparent" and frame.image.shape[2:] == (4,)
        stacked = bool(self._alpha) and transparent
        width, height = await self._video.put(frame, stacked)
        shape = {"type": "shape", "width": width, "height": height, "stacked": stacked}
        if shape != self._last_shape_message:
            self._last_shape_message = shape
            await self.send_message(shape)
        if self._audio:
            self._audio.put(frame)
        return time.monotonic()

    def acknowledge(self, index: int) -> None:
        """WebRTC has flow control of its own."""

    async def close(self, failure: InputError | None) -> None:
        self._peer.remove_all_listeners()
        try:
            await cancel_all(self._tasks)
            if failure and self._channel:
                await self.send_message(error_message(failure, fatal=True))
                await asyncio.sleep(0.2)  # Closing at once would drop the message.
        finally:
            self._end_reason = None  # The traceback would keep the call alive.
            self._video.stop()
            await asyncio.shield(self._peer.close())  # A hang-up can cancel a call that is ending.

    async def _negotiate(self) -> None:
        peer = self._peer
        sender = self._add_video_sender()
        self._tasks.append(asyncio.create_task(adapt_bitrate(sender, self._video)))
        if self.live:
            self._tasks.append(asyncio.create_task(self._repeat_sacks()))
        with bind_addresses(self._addresses):
            await peer.setRemoteDescription(RTCSessionDescription(self._offer, "offer"))
            audio = [each for each in peer.getTransceivers() if each.kind == "audio"]
            has_input = has_output = False  # At most one track is used in each direction.
            for transceiver, offered in zip(audio, self._offered_directions, strict=True):
                receives = not has_input and offered in ("sendrecv", "sendonly")
                sends = not has_output and offered in ("sendrecv", "recvonly")
                has_input, has_output = has_input or receives, has_output or sends
                directions = ["inactive", "recvonly", "sendonly", "sendrecv"]
                transceiver.direction = directions[2 * sends + receives]
                if sends:
                    transceiver.sender.replaceTrack(self._audio)
                if receives:
                    track = transceiver.receiver.track
                    self._tasks.append(asyncio.create_task(self._receive_audio(track)))
            await peer.setLocalDescription()

    def _add_video_sender(self) -> RTCRtpSender:
        transceiver = self._peer.addTransceiver(self._video, "sendonly")
        codecs = RTCRtpSender.getCapabilities("video").codecs
        transceiver.setCodecPreferences([codec for codec in codecs if codec.name in ("VP8", "rtx")])
        forward_key_frame_requests(transceiver.sender, self._video.request_key_frame)
        if self._audio is None:  # With an audio track, lip sync needs the jitter buffer.
            request_zero_playout_delay(transceiver.sender)
        return transceiver.sender

    async def _repeat_sacks(self) -> None:
        """Repeat the last SCTP acknowledgement while the microphone's messages are stalled.

        The browser would otherwise wait out its retransmission timer, which backs off to 3 s.
        """
        while True:
            await asyncio.sleep(_SACK_INTERVAL)
            sctp = self._peer.sctp
            if sctp and _SACK_INTERVAL < time.monotonic() - self._last_binary_at < _SACK_DURATION:
                with suppress(ConnectionError):
                    await resend_sack(sctp)

    async def _receive_audio(self, track: MediaStreamTrack) -> None:
        async for message in audio_messages(track):
            self._enqueue(message)

    def _on_channel(self, channel: RTCDataChannel) -> None:
        self._channel_count += 1
        if self._channel_count > _MAX_CHANNELS:
            self._end(ApiError("flood", f"a call may open {_MAX_CHANNELS} data channels"))
        channel.on("message", self._enqueue)
        channel.on("message", self._record_arrival)
        if channel.label == CHANNEL_LABEL and self._channel is None:
            self._channel = channel
            channel.on("close", lambda: self._end(ConnectionResetError()))
            for message in self._pending_messages.values():
                self._send(channel, message)

    def _enqueue(self, data: str | bytes) -> None:
        self._inbox_bytes += _MESSAGE_COST + len(data)
        if self._inbox_bytes > _MAX_INBOX_BYTES:
            self._end(ApiError("flood", "a data channel may carry 2 MB or 1000 messages a second"))
        else:
            self._inbox.put_nowait(data)

    def _record_arrival(self, data: str | bytes) -> None:
        if isinstance(data, bytes):
            self._last_binary_at = time.monotonic()

    def _send(self, channel: RTCDataChannel, message: Json) -> None:
        if channel.bufferedAmount > _MAX_SEND_BUFFER_BYTES:
            self._end(ConnectionResetError())
        elif channel.readyState == "open":
            channel.send(json.dumps(message))

    def _on_state_change(self) -> None:
        if self._peer.connectionState == "connected":
            self._connect_done.set()
        elif self._peer.connectionState in ("failed", "closed"):
            self._end(ConnectionResetError())

    def _end(self, reason: Exception) -> None:
        if self._end_reason is None:
            self._end_reason = reason
            self._connect_done.set()
            self._inbox.put_nowait(b"")  # Wakes `receive`.


def _audio_directions(offer: str) -> list[str]:
    """Validate the offer, and return the direction of each audio track.

    Extra tracks are refused, because aiortc would decode them into an unbounded queue.
    """
    try:
        media = SessionDescription.parse(offer).media
    except Exception as error:
        raise InputError(_NOT_AN_OFFER) from error
    video, audio = (
        [each.direction or "sendrecv" for each in media if each.kind == kind]
        for kind in ("video", "audio")
    )
    if video not in (["recvonly"], ["sendrecv"]) or len(audio) > 2 or len(media) > 4:
        raise InputError(_NOT_AN_OFFER)
    return audio
