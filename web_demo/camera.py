"""A call's camera: small JPEGs come up a data channel, and word of the face goes back down it."""

import asyncio
import io

import numpy as np
from aiortc import RTCDataChannel
from PIL import Image

from ..engine import Session
from ..engine.arrays import Pixels

_MAX_BYTES, _MAX_SIDE = 256_000, 1280


class CameraFeed:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._newest: asyncio.Queue[tuple[RTCDataChannel, bytes | str]] = asyncio.Queue(1)

    def receive(self, channel: RTCDataChannel, message: bytes | str) -> None:
        if self._newest.full():
            self._newest.get_nowait()
        self._newest.put_nowait((channel, message))

    async def run(self) -> None:
        """Show the session each newest picture. Returns if a message is not one."""
        told = None
        while True:
            channel, message = await self._newest.get()
            if (image := await asyncio.to_thread(_decoded, message)) is None:
                return
            self._session.watch(image)
            state = "seen" if self._session.sees_face else "lost"
            if state != told and channel.readyState == "open":
                channel.send(told := state)


def _decoded(message: bytes | str) -> Pixels | None:
    if not isinstance(message, bytes) or len(message) > _MAX_BYTES:
        return None
    try:
        image = Image.open(io.BytesIO(message), formats=["JPEG"])
        return np.asarray(image.convert("RGB")) if max(image.size) <= _MAX_SIDE else None
    except (OSError, Image.DecompressionBombError):
        return None
