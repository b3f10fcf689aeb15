"""One call: the voice (int16 PCM) and the camera come up data channels; the video goes down."""

import asyncio
from contextlib import suppress
from functools import partial

import numpy as np
from aiortc import RTCDataChannel, RTCPeerConnection

from ..engine import InputError, Session
from .camera import CameraFeed
from .ice import answer_offer, new_peer
from .sender import send_video
from .studio import Driver
from .track import SessionTrack

PATIENCE = 15  # seconds without a message; a page sends silence too, so it has gone
_MAX_MESSAGES = 64


class Call:
    def __init__(self, session: Session, sample_rate: int, driver: Driver) -> None:
        self.answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._session = session
        self._sample_rate, self._driver = sample_rate, driver
        self._camera = CameraFeed(session)
        self._messages: asyncio.Queue[bytes | str | None] = asyncio.Queue(_MAX_MESSAGES)

    async def run(self, offer: str, addresses: list[str]) -> None:
        """Set `answer`, carry the call until either end leaves, and release all that it held."""
        peer = new_peer()
        watching = asyncio.create_task(self._camera.run())
        watching.add_done_callback(lambda _: self._hang_up())
        try:
            async with self._session:
                self.answer.set_result(await self._negotiate(peer, offer, addresses))
                await self._listen()
        except Exception as error:
            if self.answer.done():
                raise
            self.answer.set_exception(error)
        finally:
            self.answer.cancel()
            watching.cancel()
            await peer.close()

    async def _negotiate(self, peer: RTCPeerConnection, offer: str, addresses: list[str]) -> str:
        track = SessionTrack(self._session)
        track.on("ended", self._hang_up)
        send_video(peer, track)

        @peer.on("datachannel")
        def on_channel(channel: RTCDataChannel) -> None:
            is_camera = channel.label == "camera" and self._driver != "voice"
            channel.on("message", partial(self._see, channel) if is_camera else self._receive)
            channel.on("close", self._hang_up)

        @peer.on("connectionstatechange")
        def on_state() -> None:
            if peer.connectionState in ("failed", "closed"):
                self._hang_up()

        try:
            answer = await answer_offer(peer, offer, addresses)
        except Exception as error:  # aiortc's parser fails in many ways
            raise InputError("the offer is not a WebRTC offer to receive VP8 video") from error
        if "m=video" not in answer or peer.sctp is None:
            raise InputError("the offer must ask for video and open a data channel")
        return answer

    def _see(self, channel: RTCDataChannel, message: bytes | str) -> None:
        self._camera.receive(channel, message)
        if self._messages.empty():
            self._receive(b"")  # no sound, but a sign of life

    def _receive(self, message: bytes | str | None) -> None:
        if self._messages.full():
            self._messages.get_nowait()
        self._messages.put_nowait(message)

    def _hang_up(self) -> None:
        self._receive(None)

    async def _listen(self) -> None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(PATIENCE):
                    message = await self._messages.get()
                if not isinstance(message, bytes) or len(message) % 2:
                    return
                if message and self._driver != "camera":
                    await self._session.push(np.frombuffer(message, "<i2"), self._sample_rate)
