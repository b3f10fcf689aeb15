"""The WebSocket transport: each frame is one binary message."""

import asyncio
import io
import json
import time
from collections import deque
from contextlib import suppress
from typing import Protocol

import cv2
import numpy as np
from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web
from PIL import Image

from ...engine import Frame, InputError, Settings
from ...engine.arrays import Pixels
from ...engine.media.alpha import bleed_edges, opaque
from ..protocol import ImageFormat, Json, StartMessage, audio_fields, error_message, pack_message
from .base import TokenBucket

# MERGED:
# A call whose frames are messages, as on a WebSocket.


class MessageStream(Protocol):
    """Messages to and from a client. Either method raises `ConnectionError` once it has gone."""

    async def receive(self) -> str | bytes: ...

    async def send(self, data: str | bytes) -> None: ...


class WebSocketTransport:
    def __init__(self, wire: MessageStream, start: StartMessage) -> None:
        self.live, self.receive = start.live, wire.receive
        self._wire, self._start = wire, start
        self._unshown: deque[int] = deque()
        self._caught_up = asyncio.Event()

    async def accept(self, started: Json) -> None:
        await self.send_message(started)

    async def send_message(self, message: Json) -> None:
        await self._wire.send(json.dumps(message))

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        data = await asyncio.to_thread(encode_frame, frame, self._start)
        if window := self._start.window:
            self._unshown.append(frame.index)
        left = time.monotonic()
        await self._wire.send(data)
        while window and len(self._unshown) >= window:
            self._caught_up.clear()
            await self._caught_up.wait()
        return left

    def acknowledge(self, index: int) -> None:
        while self._unshown and self._unshown[0] <= index:
            self._unshown.popleft()
            self._caught_up.set()


# MERGED:
# A frame as one WebSocket message.


_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 90]
_RUN_LENGTHS = 3  # zlib's Z_RLE: a matte is mostly runs, and it is the quickest


def encode_frame(frame: Frame, start: StartMessage) -> bytes:
    form = start.picture
    height, width = frame.image.shape[:2]
    picture, alpha = b"", b""
    if form == "jpeg":
        picture, alpha = _compressed(opaque(frame.image) if start.alpha is False else frame.image)
    elif form != "none":
        picture = np.ascontiguousarray(_raw(frame.image, form)).reshape(-1).data
    if form == "i420":
        height, width = height + height % 2, width + width % 2
    audio = frame.audio.tobytes() if start.sound else b""
    fields = {
        "type": "frame",
        "index": frame.index,
        "width": width,
        "height": height,
        "picture": form,
        **audio_fields(frame.audio, frame.sample_rate),
        "spoken": frame.spoken,
        "endsUtterance": frame.ends_utterance,
        "audioBytes": len(audio),
        "pictureBytes": len(picture),
        "alphaBytes": len(alpha),
    }
    return pack_message(fields, audio, picture, alpha)


def _raw(image: Pixels, form: ImageFormat) -> cv2.typing.MatLike:
    if form == "rgba":
        return image if image.shape[2] == 4 else cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    if form == "rgb":
        return opaque(image)
    height, width = image.shape[:2]
    even = cv2.copyMakeBorder(opaque(image), 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420)


def _compressed(image: Pixels) -> tuple[bytes, bytes]:
    if image.shape[2] == 3:
        return _jpeg(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)), b""
    # One byte a pixel, which a palette turns into that much alpha.
    matte, png = Image.fromarray(cv2.extractChannel(image, 3)), io.BytesIO()
    matte.putpalette(bytes(3 * 256))
    matte.save(png, "PNG", transparency=bytes(range(256)), compress_type=_RUN_LENGTHS)
    return _jpeg(cv2.cvtColor(bleed_edges(image), cv2.COLOR_RGBA2BGR)), png.getvalue()


def _jpeg(bgr: cv2.typing.MatLike) -> bytes:
    return cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes()


# MERGED:
# A client's WebSocket, read no faster than one client's share.


MAX_MESSAGE_BYTES = 4_000_000
HEARTBEAT = 20  # seconds; half as long again is allowed for the answer
_CLOSING = 2  # seconds
# Lingering close: a socket that is closed while the rest of a refused message is still arriving
# sends a TCP reset, which can discard the `error` before the client reads it.
_LINGER = 1  # seconds
# Reading more slowly pushes back on a client through TCP, and loses nothing.
_BYTE_RATE = 10_000_000
_OVERHEAD = 10_000  # bytes that cost as much as the handling of a message


class _DeferredCloseResponse(web.WebSocketResponse):
    """Defers the close that aiohttp makes on an unreadable message, so an `error` can go first."""

    failure_code: int | None = None

    async def close(
        self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True
    ) -> bool:
        if code != WSCloseCode.OK:
            self.failure_code = code
            return False
        return await super().close(code=self.failure_code or code, message=message, drain=drain)


class WebSocketStream:
    """A `Wire`, once its `response` has been prepared."""

    def __init__(self, request: web.Request) -> None:
        if (offered := offered_subprotocols(request)) and SUBPROTOCOL not in offered:
            raise InputError(f"the subprotocols must include {SUBPROTOCOL}")  # aiohttp logs them
        self.response = _DeferredCloseResponse(
            autoping=False,
            heartbeat=HEARTBEAT,
            protocols=[SUBPROTOCOL],
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES + 1,
        )
        if not self.response.can_prepare(request):
            raise InputError("this address takes a WebSocket")
        self._transport = request.transport
        self._allowance = TokenBucket(_BYTE_RATE, _BYTE_RATE / 2)

    async def receive(self) -> str | bytes:
        while True:
            kind, data, _ = await self.response.receive()
            if isinstance(data, WebSocketError):
                raise _explained(data)
            if kind not in (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                raise ConnectionResetError
            await self._allowance.consume(_OVERHEAD + len(data))
            if kind is WSMsgType.PING:
                await self.response.pong(data)
            elif kind is not WSMsgType.PONG:
                return data

    async def send(self, data: str | bytes) -> None:
        if isinstance(data, str):
            await self.response.send_str(data)
        else:
            await self.response.send_bytes(data)

    async def close(self, failure: InputError | None) -> None:
        """It does not wait long for a client that has stopped reading."""
        linger = _LINGER if self.response.failure_code else 0
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_CLOSING + linger):
                if failure:
                    await self.send(json.dumps(error_message(failure, fatal=True)))
                await asyncio.sleep(linger)
                await self.response.close()
        transport = self._transport
        if transport and (transport.get_write_buffer_size() or not self.response.closed):
            transport.abort()


def _explained(error: WebSocketError) -> InputError:
    if error.code == WSCloseCode.MESSAGE_TOO_BIG:
        limit = MAX_MESSAGE_BYTES // 10**6
        return InputError(f"a message may be {limit} MB at most: send sound in shorter pieces")
    return InputError(f"the WebSocket message cannot be read: {error}")


SUBPROTOCOL = "lipflap"


def offered_subprotocols(request: web.Request) -> list[str]:
    return request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
