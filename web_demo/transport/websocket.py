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
from ...engine.outputs.yuv import rgb_to_i420
from ..protocol import ImageFormat, Json, StartMessage, audio_fields, error_message, pack_message
from .base import TokenBucket

SUBPROTOCOL = "lipflap"
MAX_MESSAGE_BYTES = 4_000_000
HEARTBEAT = 20  # seconds between pings; aiohttp waits half as long for the pong
_CLOSE_TIMEOUT = 2  # seconds
# Lingering close: a socket that is closed while the rest of a refused message is still arriving
# sends a TCP reset, which can discard the `error` before the client reads it.
_LINGER = 1  # seconds
# Bytes a second from a client. Reading slowly applies TCP backpressure, so no message is lost.
_BYTE_RATE = 10_000_000
_MESSAGE_COST = 10_000  # bytes charged for each message, which also limits the message rate
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 90]
_Z_RLE = 3  # zlib's run-length strategy: the fastest, and a matte is mostly runs


class MessageStream(Protocol):
    """A WebSocket, or a worker's IPC link to one. Raises `ConnectionError` once closed."""

    async def receive(self) -> str | bytes: ...

    async def send(self, data: str | bytes) -> None: ...


class WebSocketTransport:
    """A `Transport`, with sliding-window flow control if `start` gives a `window`."""

    def __init__(self, stream: MessageStream, start: StartMessage) -> None:
        self.live, self.receive = start.live, stream.receive
        self._stream, self._start = stream, start
        self._unacknowledged: deque[int] = deque()
        self._acknowledged = asyncio.Event()

    async def accept(self, started: Json) -> None:
        await self.send_message(started)

    async def send_message(self, message: Json) -> None:
        await self._stream.send(json.dumps(message))

    async def send_frame(self, frame: Frame, settings: Settings) -> float:
        data = await asyncio.to_thread(encode_frame, frame, self._start)
        if window := self._start.window:
            self._unacknowledged.append(frame.index)
        sent_at = time.monotonic()
        await self._stream.send(data)
        while window and len(self._unacknowledged) >= window:
            self._acknowledged.clear()
            await self._acknowledged.wait()
        return sent_at

    def acknowledge(self, index: int) -> None:
        while self._unacknowledged and self._unacknowledged[0] <= index:
            self._unacknowledged.popleft()
            self._acknowledged.set()


def encode_frame(frame: Frame, start: StartMessage) -> bytes:
    """The protocol's `frame` message, in the format that `start` asked for."""
    image_format = start.picture
    height, width = frame.image.shape[:2]
    pixels, alpha = b"", b""
    if image_format == "jpeg":
        pixels, alpha = _encode_jpeg_and_alpha(
            opaque(frame.image) if start.alpha is False else frame.image
        )
    elif image_format != "none":
        pixels = np.ascontiguousarray(_raw_pixels(frame.image, image_format)).reshape(-1).data
    if image_format == "i420":
        height, width = height + height % 2, width + width % 2
    audio = frame.audio.tobytes() if start.sound else b""
    fields = {
        "type": "frame",
        "index": frame.index,
        "width": width,
        "height": height,
        "picture": image_format,
        **audio_fields(frame.audio, frame.sample_rate),
        "spoken": frame.spoken,
        "endsUtterance": frame.ends_utterance,
        "audioBytes": len(audio),
        "pictureBytes": len(pixels),
        "alphaBytes": len(alpha),
    }
    return pack_message(fields, audio, pixels, alpha)


def _raw_pixels(image: Pixels, image_format: ImageFormat) -> cv2.typing.MatLike:
    if image_format == "rgba":
        return image if image.shape[2] == 4 else cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    return opaque(image) if image_format == "rgb" else rgb_to_i420(image)


def _encode_jpeg_and_alpha(image: Pixels) -> tuple[bytes, bytes]:
    """A JPEG, and a PNG of the alpha channel, which is empty for an RGB image."""
    if image.shape[2] == 3:
        return _encode_jpeg(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)), b""
    # A palette PNG in which index n has alpha n decodes as an alpha mask, at one byte a pixel.
    matte, png = Image.fromarray(cv2.extractChannel(image, 3)), io.BytesIO()
    matte.putpalette(bytes(3 * 256))
    matte.save(png, "PNG", transparency=bytes(range(256)), compress_type=_Z_RLE)
    return _encode_jpeg(cv2.cvtColor(bleed_edges(image), cv2.COLOR_RGBA2BGR)), png.getvalue()


def _encode_jpeg(bgr: cv2.typing.MatLike) -> bytes:
    return cv2.imencode(".jpg", bgr, _JPEG_OPTIONS)[1].tobytes()


class _DeferredCloseResponse(web.WebSocketResponse):
    """Defers the close that aiohttp makes on an unreadable message, so an `error` can go first."""

    deferred_close_code: int | None = None

    async def close(
        self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True
    ) -> bool:
        if code != WSCloseCode.OK:
            self.deferred_close_code = code
            return False
        return await super().close(
            code=self.deferred_close_code or code, message=message, drain=drain
        )


class WebSocketStream:
    """A rate-limited `MessageStream`. Prepare `response` before use."""

    def __init__(self, request: web.Request) -> None:
        # aiohttp would log unknown subprotocols, and an overlay's key is sent as one.
        if (offered := offered_subprotocols(request)) and SUBPROTOCOL not in offered:
            raise InputError(f"the subprotocols must include {SUBPROTOCOL}")
        self.response = _DeferredCloseResponse(
            autoping=False,
            heartbeat=HEARTBEAT,
            protocols=[SUBPROTOCOL],
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES + 1,
        )
        if not self.response.can_prepare(request):
            raise InputError("this address takes a WebSocket")
        self._tcp_transport = request.transport
        self._bucket = TokenBucket(_BYTE_RATE, _BYTE_RATE / 2)

    async def receive(self) -> str | bytes:
        while True:
            kind, data, _ = await self.response.receive()
            if isinstance(data, WebSocketError):
                raise _to_input_error(data)
            if kind not in (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                raise ConnectionResetError
            await self._bucket.consume(_MESSAGE_COST + len(data))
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
        """Send any `failure` and close, or abort if the client has stopped reading."""
        linger = _LINGER if self.response.deferred_close_code else 0
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT + linger):
                if failure:
                    await self.send(json.dumps(error_message(failure, fatal=True)))
                await asyncio.sleep(linger)
                await self.response.close()
        transport = self._tcp_transport
        if transport and (transport.get_write_buffer_size() or not self.response.closed):
            transport.abort()


def _to_input_error(error: WebSocketError) -> InputError:
    if error.code == WSCloseCode.MESSAGE_TOO_BIG:
        limit = MAX_MESSAGE_BYTES // 10**6
        return InputError(f"a message may be {limit} MB at most: send sound in shorter pieces")
    return InputError(f"the WebSocket message cannot be read: {error}")


def offered_subprotocols(request: web.Request) -> list[str]:
    return request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
