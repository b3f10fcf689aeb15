"""A server and its network on the running loop's clock, with faults that a test can inject.

Each 40 ms of speech has one sample value, its label. An image's colour is the label of the speech
that it shows, or 0 while the avatar idles, so an output's audio and images can be matched.
"""

import asyncio
import io
import json
import random
import time
from collections import deque
from types import SimpleNamespace

import aiohttp
import numpy as np
from PIL import Image

RATE, BLOCK, PERIOD, SIZE = 24000, 960, 0.04, 16


def labelled_speech(first, seconds):
    return (first + np.arange(round(seconds * RATE)) // BLOCK).astype(np.int16)


def label_of(pixels):
    return pixels[0] + 256 * pixels[1]


class SimulatedServer:
    def __init__(self):
        self.latency, self.jitter = 0.005, 0.0  # seconds, each way
        self.period = PERIOD  # on the client's clock
        self.stalled_until = self.network_down_until = 0.0
        self.sockets = []
        self.random = random.Random(0)

    async def ws_connect(self, *_, **__):
        await asyncio.sleep(4 * self.latency)
        self.sockets.append(_SimulatedSocket(self))
        return self.sockets[-1]

    def arrival(self, sent):
        delay = self.latency + self.random.uniform(0, self.jitter)
        return max(sent, self.network_down_until) + delay


class _SimulatedSocket:
    """The client's end. The server's frames are computed from their own deadlines, so they pile up
    while the client's loop is blocked, as they do in a real socket's buffer.
    """

    def __init__(self, server):
        self._server = server
        self._up, self._down = deque(), deque()  # (time of arrival, message)
        self._deadline = time.monotonic() + server.random.uniform(0, PERIOD)
        self._blocks, self._partial = deque(), np.zeros(0, np.int16)  # a block is (label, samples)
        self._speaking = self._started = self._alpha = self._closed = False
        self._skipped = 0  # samples whose images were not rendered

    async def send_str(self, text):
        self._send(json.loads(text))

    async def send_bytes(self, data):
        pcm = np.frombuffer(data[4 + int.from_bytes(data[:4], "little") :], np.int16)
        self._send({"type": "audio", "pcm": pcm})

    async def receive(self):
        while not self._closed:
            now = time.monotonic()
            while self._deadline <= now:
                self._tick(self._deadline)
                self._deadline += self._server.period
            arrival = self._down[0][0] if self._down else self._deadline
            if arrival <= now:
                return self._down.popleft()[1]
            await asyncio.sleep(min(arrival, self._deadline) - now)
        return SimpleNamespace(type=aiohttp.WSMsgType.CLOSED, data=None)

    async def close(self):
        self._closed = True

    def _send(self, message):
        self._up.append((self._server.arrival(time.monotonic()), message))

    def _reply(self, now, message, payload=b""):
        header = json.dumps(message).encode()
        data = len(header).to_bytes(4, "little") + header + payload
        received = SimpleNamespace(type=aiohttp.WSMsgType.BINARY, data=data)
        self._down.append((self._server.arrival(now), received))

    def _tick(self, now):
        stalled = now < self._server.stalled_until
        while not stalled and self._up and self._up[0][0] <= now:
            self._handle(now, self._up.popleft()[1])
        if not self._started or (self._speaking and len(self._blocks) < 2):
            return
        label, samples = self._blocks.popleft() if self._blocks else (0, 0)
        self._skipped += samples
        if not stalled:
            self._render(now, label, self._skipped)
            self._skipped = 0

    def _handle(self, now, message):
        match message["type"]:
            case "start":
                self._started, self._alpha = True, message["alpha"]
                self._reply(now, {"type": "started"})
            case "audio":
                if not (self._speaking or self._blocks):
                    self._blocks.append((0, 0))  # the look-ahead of the frame before
                self._speaking = True
                self._partial = np.concatenate([self._partial, message["pcm"]])
                self._cut(BLOCK)
            case "end":
                self._speaking = False
                self._cut(1)
            case "interrupt":
                self._speaking, self._partial = False, self._partial[:0]
                self._blocks.clear()
                self._reply(now, {"type": "interrupted"})

    def _cut(self, shortest):
        while len(self._partial) >= shortest:
            block, self._partial = self._partial[:BLOCK], self._partial[BLOCK:]
            self._blocks.append((int(block[len(block) // 2]), len(block)))

    def _render(self, now, label, spoken):
        image = _png("RGB", (label % 256, label // 256, 0))
        alpha = _png("RGBA", (0, 0, 0, 128)) if self._alpha else b""
        header = {"type": "frame", "width": SIZE, "height": SIZE, "spoken": spoken}
        header |= {"audioBytes": 0, "pictureBytes": len(image)}
        self._reply(now, header, image + alpha)


def _png(mode, colour):
    """Lossless, unlike a real server's JPEG, so that the label survives."""
    Image.new(mode, (SIZE, SIZE), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
