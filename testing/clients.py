"""Minimal clients of docs/protocol.md, a server subprocess, and simulated packet loss."""

import asyncio
import json
import random
import re
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import aiohttp
import psutil
from aioice.ice import StunProtocol
from aiortc import MediaStreamTrack, RTCPeerConnection, RTCSessionDescription
from aiortc.jitterbuffer import JitterFrame
from aiortc.mediastreams import VIDEO_CLOCK_RATE

from ..engine.audio.pcm import Samples
from ..engine.media import FPS
from ..web_demo.protocol import VERSION, Json, Message, audio_fields, pack_message
from ..web_demo.transport.aiortc_patches import bind_addresses
from ..web_demo.transport.ice import IceSettings
from ..web_demo.transport.webrtc import CHANNEL_LABEL
from ..web_demo.transport.websocket import SUBPROTOCOL
from .samples import load_speech_int16, split_into_blocks


class CallClient(ABC):
    """One call's client, on either transport."""

    started: Json  # the server's first message

    @abstractmethod
    async def send(self, data: str | bytes) -> None: ...

    @abstractmethod
    async def receive(self) -> Message: ...

    async def send_json(self, message_type: str, **fields: object) -> None:
        await self.send(json.dumps({"type": message_type, **fields}))

    async def send_audio(self, samples: Samples, rate: int) -> None:
        await self.send(
            pack_message({"type": "audio", **audio_fields(samples, rate)}, samples.tobytes())
        )

    async def receive_until(self, message_type: str) -> list[Message]:
        """All messages up to and including the next of this type."""
        messages = [await self.receive()]
        while messages[-1].type != message_type:
            messages.append(await self.receive())
        return messages

    async def wait_for(self, message_type: str) -> Json:
        """The fields of the next message of this type. Earlier messages are discarded."""
        return (await self.receive_until(message_type))[-1].fields

    async def stream_speech(self, send_times: list[float], rate: int = 48_000) -> None:
        """Streams speech in real time until cancelled, and appends each block's send time."""
        blocks = split_into_blocks(load_speech_int16(rate), rate)
        start = time.monotonic()
        while True:
            await asyncio.sleep(start + len(send_times) / FPS - time.monotonic())
            send_times.append(time.monotonic())
            await self.send_audio(blocks[len(send_times) % len(blocks)], rate)


class WebSocketClient(CallClient):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.socket = socket

    async def send(self, data: str | bytes) -> None:
        await (
            self.socket.send_str(data) if isinstance(data, str) else self.socket.send_bytes(data)
        )

    async def receive(self) -> Message:
        kind, data, _ = await self.socket.receive()
        if kind not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            raise ConnectionResetError
        return Message.parse(data)


class WebRtcClient(CallClient):
    def __init__(self, peer: RTCPeerConnection) -> None:
        self.peer, self.video = peer, peer.addTransceiver("video", "recvonly").receiver
        self.channel, self.opened = peer.createDataChannel(CHANNEL_LABEL), asyncio.Event()
        self._inbox: asyncio.Queue[str] = asyncio.Queue()
        self.channel.on("message", self._inbox.put_nowait)
        self.channel.on("open", self.opened.set)

    async def send(self, data: str | bytes) -> None:
        self.channel.send(data)

    async def receive(self) -> Message:
        return Message.parse(await self._inbox.get())

    def record_arrivals(self, arrivals: dict[int, float]) -> None:
        """Records each frame's arrival time by its index, in place of decoding the frame."""
        first: list[int] = []

        async def record(
            _codec: object, _source: int, frames: list[JitterFrame], **_: bool
        ) -> None:
            for frame in frames:
                first[:] = first or [frame.timestamp]
                ticks = (frame.timestamp - first[0]) % 2**32
                arrivals[round(ticks * FPS / VIDEO_CLOCK_RATE)] = time.monotonic()

        setattr(self.video, "_handle_encoded_frames", record)  # noqa: B010


@asynccontextmanager
async def websocket_call(
    http: aiohttp.ClientSession, path: str = "/calls", key: str | None = None, **start: object
) -> AsyncIterator[WebSocketClient]:
    """Opens a WebSocket call. The client's `started` may be an error message."""
    protocols = [SUBPROTOCOL, key] if key else []
    async with http.ws_connect(path, max_msg_size=0, protocols=protocols) as socket:
        client = WebSocketClient(socket)
        await client.send_json("start", **{"version": VERSION, **start})
        client.started = (await client.receive()).fields
        yield client


@asynccontextmanager
async def webrtc_call(
    http: aiohttp.ClientSession,
    *,
    microphone: MediaStreamTrack | None = None,
    connects: bool = True,
    **start: object,
) -> AsyncIterator[WebRtcClient]:
    """Opens a WebRTC call. Raises `aiohttp.ClientResponseError` if the server refuses."""
    peer = IceSettings().create_peer_connection()
    try:
        client = WebRtcClient(peer)
        if microphone:
            peer.addTrack(microphone)
        with bind_addresses(["127.0.0.1"]):
            await peer.setLocalDescription()
        body = {"version": VERSION, "sdp": peer.localDescription.sdp, **start}
        async with http.post("/calls", json=body, raise_for_status=True) as response:
            client.started = await response.json()
        if connects:
            await peer.setRemoteDescription(RTCSessionDescription(client.started["sdp"], "answer"))
            await client.opened.wait()
        yield client
    finally:
        await peer.close()


@dataclass(frozen=True, slots=True)
class ServerProcess:
    url: str
    process: asyncio.subprocess.Process

    def usage(self) -> tuple[float, float]:
        """CPU seconds and megabytes, including child processes."""
        parent = psutil.Process(self.process.pid)
        children = parent.children(recursive=True)
        seconds = sum(sum(each.cpu_times()[:2]) for each in [parent, *children])
        private = sum(child.memory_full_info().uss for child in children)  # Libraries are shared.
        return seconds, (parent.memory_info().rss + private) / 1e6


@asynccontextmanager
async def server_process(*arguments: object) -> AsyncIterator[ServerProcess]:
    """`lipflap serve` on a free port, with a temporary data folder and piped output."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-P", "-m", "lipflap.cli.main", "serve", "--port", 0, "--data", folder]
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *map(str, [*command, *arguments]),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            assert process.stdout
            output = ""
            while not (found := re.search(r"Open (\S+) ", output)):
                if not (line := await process.stdout.readline()):
                    raise RuntimeError(f"the server did not start: {output}")
                output += line.decode()
            yield ServerProcess(found[1], process)
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


@dataclass(slots=True)
class PacketLoss:
    loss: float = 0.0  # the share of packets that are dropped, in each direction


@contextmanager
def packet_loss(seed: int = 0) -> Iterator[PacketLoss]:
    """Drops UDP packets of every WebRTC peer in this process, by patching aioice."""
    network, rng = PacketLoss(), random.Random(seed)
    original_receive, original_send = StunProtocol.datagram_received, StunProtocol.send_data

    def receive(self: StunProtocol, data: bytes, address: tuple[str, int]) -> None:
        if rng.random() >= network.loss:
            original_receive(self, data, address)

    async def send(self: StunProtocol, data: bytes, address: tuple[str, int]) -> None:
        if rng.random() >= network.loss:
            await original_send(self, data, address)

    with patch.multiple(StunProtocol, datagram_received=receive, send_data=send):
        yield network
