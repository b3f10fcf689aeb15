"""A call over WebRTC: messages on data channels, the picture and any sound on tracks."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiortc import MediaStreamTrack, RTCDataChannel, RTCSessionDescription
from aiortc.sdp import SessionDescription

from ...engine import Frame, InputError, Settings
from ..protocol import ApiError, Json, StartMessage, error_message
from ..tasks import cancel_all
from .aiortc_patches import adapt_bitrate, bind_addresses, send_video
from .base import TokenBucket
from .ice import IceSettings
from .tracks import AudioTrack, Vp8Track, audio_messages

CONNECT_TIMEOUT = 10  # seconds for the client to connect
CHANNEL_LABEL = "lipflap"
_MAX_CHANNELS = 8
_NUDGE = 0.1  # seconds
# A data channel cannot be pushed back on, so a client that stays over this rate is cut off.
_BYTE_RATE, _MAX_BACKLOG = 2_000_000, 2_000_000
_OVERHEAD = 2_000  # bytes that cost as much as the handling of a message
_MAX_UNSENT = 256_000  # bytes
_NOT_AN_OFFER = "sdp must be a WebRTC offer for one VP8 video track, and at most two of audio"


class WebRtcTransport:
    def __init__(
        self, start: StartMessage, ice: IceSettings, answer: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._offer, self._addresses, self._answer = ice.vetted(start.sdp), ice.addresses, answer
        self._directions = _audio_directions(self._offer)
        self.live = start.live or bool({"sendrecv", "sendonly"} & {*self._directions})
        self._peer = ice.create_peer_connection()
        self._picture, self._alpha = Vp8Track(), start.alpha
        self._shape: Json = {}
        self._sound = AudioTrack() if {"sendrecv", "recvonly"} & {*self._directions} else None
        self._channel: RTCDataChannel | None = None
        self._channels, self._heard_at = 0, -math.inf
        self._untold: dict[str, Json] = {}  # the last of each type, until the channel opens
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._backlog, self._allowance = 0, TokenBucket(_BYTE_RATE, _MAX_BACKLOG)
        self._ending: Exception | None = None
        self._settled = asyncio.Event()  # it has connected, or never will
        self._tasks: list[asyncio.Task[None]] = []
        self._peer.on("datachannel", self._take_channel)
        self._peer.on("connectionstatechange", self._note_state)

    async def accept(self, started: Json) -> None:
        try:
            await self._negotiate()
        except Exception as error:  # aiortc fails in many ways
            raise InputError(_NOT_AN_OFFER) from error
        await self._answer({**started, "sdp": self._peer.localDescription.sdp})
        try:
            await asyncio.wait_for(self._settled.wait(), CONNECT_TIMEOUT)
        except TimeoutError:
            raise ConnectionResetError from None

    async def receive(self) -> str | bytes:
        data = await self._inbox.get()
        if self._ending:
            raise self._ending
        self._backlog -= (cost := _OVERHEAD + len(data))
        await self._allowance.consume(cost)
        return data

    async def send_message(self, message: Json) -> None:
        if self._channel is None:
            self._untold[message["type"]] = message
        else:
            self._send(self._channel, message)

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        transparent = settings.background == "transparent" and frame.image.shape[2:] == (4,)
        stacked = bool(self._alpha) and transparent
        width, height = await self._picture.put(frame, stacked)
        shape = {"type": "shape", "width": width, "height": height, "stacked": stacked}
        if shape != self._shape:
            self._shape = shape
            await self.send_message(shape)
        if self._sound:
            self._sound.put(frame)
        return time.monotonic()

    def acknowledge(self, index: int) -> None:
        """WebRTC has flow control of its own."""

    async def close(self, failure: InputError | None) -> None:
        self._peer.remove_all_listeners()
        try:
            await cancel_all(self._tasks)
            if failure and self._channel:
                await self.send_message(error_message(failure, fatal=True))
                await asyncio.sleep(0.2)  # Closing would drop it.
        finally:
            self._ending = None  # Its traceback holds the call.
            self._picture.stop()
            await asyncio.shield(self._peer.close())  # A hang-up can cancel a call that is ending.

    async def _negotiate(self) -> None:
        peer = self._peer
        sender = send_video(peer, self._picture, at_once=self._sound is None)
        self._tasks.append(asyncio.create_task(adapt_bitrate(sender, self._picture)))
        if self.live:
            self._tasks.append(asyncio.create_task(self._nudge()))
        with bind_addresses(self._addresses):
            await peer.setRemoteDescription(RTCSessionDescription(self._offer, "offer"))
            audio = [each for each in peer.getTransceivers() if each.kind == "audio"]
            hears = speaks = False
            for transceiver, offered in zip(audio, self._directions, strict=True):
                receives = not hears and offered in ("sendrecv", "sendonly")
                sends = not speaks and offered in ("sendrecv", "recvonly")
                hears, speaks = hears or receives, speaks or sends
                ways = ["inactive", "recvonly", "sendonly", "sendrecv"]
                transceiver.direction = ways[2 * sends + receives]
                if sends:
                    transceiver.sender.replaceTrack(self._sound)
                if receives:
                    self._tasks.append(asyncio.create_task(self._hear(transceiver.receiver.track)))
            await peer.setLocalDescription()

    async def _nudge(self) -> None:
        """Repeat the last acknowledgement while a microphone's messages are held up.

        After a stall the browser would else wait out a timer that has doubled up to 3 s.
        """
        while True:
            await asyncio.sleep(_NUDGE)
            sctp = self._peer.sctp
            if sctp and _NUDGE < time.monotonic() - self._heard_at < CONNECT_TIMEOUT:
                with suppress(ConnectionError):
                    await sctp._send_sack()

    async def _hear(self, track: MediaStreamTrack) -> None:
        async for message in audio_messages(track):
            self._take(message)

    def _take_channel(self, channel: RTCDataChannel) -> None:
        self._channels += 1
        if self._channels > _MAX_CHANNELS:
            self._end(ApiError("flood", f"a call may open {_MAX_CHANNELS} data channels"))
        channel.on("message", self._take)
        channel.on("message", self._note_arrival)
        if channel.label == CHANNEL_LABEL and self._channel is None:
            self._channel = channel
            channel.on("close", lambda: self._end(ConnectionResetError()))
            for message in self._untold.values():
                self._send(channel, message)

    def _take(self, data: str | bytes) -> None:
        self._backlog += _OVERHEAD + len(data)
        if self._backlog > _MAX_BACKLOG:
            self._end(ApiError("flood", "a data channel may carry 2 MB or 1000 messages a second"))
        else:
            self._inbox.put_nowait(data)

    def _note_arrival(self, data: str | bytes) -> None:
        if isinstance(data, bytes):
            self._heard_at = time.monotonic()

    def _send(self, channel: RTCDataChannel, message: Json) -> None:
        if channel.bufferedAmount > _MAX_UNSENT:
            self._end(ConnectionResetError())
        elif channel.readyState == "open":
            channel.send(json.dumps(message))

    def _note_state(self) -> None:
        if self._peer.connectionState == "connected":
            self._settled.set()
        elif self._peer.connectionState in ("failed", "closed"):
            self._end(ConnectionResetError())

    def _end(self, reason: Exception) -> None:
        if self._ending is None:
            self._ending = reason
            self._settled.set()
            self._inbox.put_nowait(b"")


def _audio_directions(offer: str) -> list[str]:
    """Any further track would be decoded into a queue with no bound, so there may be none."""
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
