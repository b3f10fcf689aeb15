"""A real `lipflap serve` on loopback. LIPFLAP names the program, which has its own environment."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from espeak import speak
from yarl import URL

_FOREIGN_HOSTS = []


def _keep_to_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        _FOREIGN_HOSTS.append(host)
        raise OSError(f"the tests keep to loopback, and refuse {host}")


sys.addaudithook(_keep_to_loopback)


@pytest.fixture(autouse=True)
def no_foreign_hosts():
    yield
    assert not _FOREIGN_HOSTS


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    @contextmanager
    def serve(*options, token=""):
        data = tmp_path_factory.mktemp("data")
        command = [os.environ.get("LIPFLAP", "lipflap"), "serve", "--port", "0", "--data", data]
        with subprocess.Popen(
            [*command, *options],
            env={**os.environ, "LIPFLAP_TOKEN": token},
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                found = (re.search(r"Open (http://[\d.:]+)", line) for line in process.stdout)
                yield next(filter(None, found))[1], process
            finally:
                process.kill()

    return serve


@pytest.fixture(scope="session")
def url(serve):
    with serve("--max-calls", "100") as (url, _):
        yield url


class TcpProxy:
    """Forwards connections to a server, and can cut or stall them."""

    def __init__(self, url):
        self.target, self.writers = URL(url), []
        self.refusing, self.flowing = False, asyncio.Event()
        self.flowing.set()

    async def forward(self, reader, writer):
        with suppress(OSError):
            if not self.refusing:
                upstream_reader, upstream = await asyncio.open_connection(
                    self.target.host, self.target.port
                )
                self.writers += [writer, upstream]
                await asyncio.gather(
                    self.copy(reader, upstream), self.copy(upstream_reader, writer)
                )
        writer.close()

    async def copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self.flowing.wait()
                writer.write(data)
        writer.close()

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()


@pytest.fixture
async def proxy(url):
    proxy = TcpProxy(url)
    async with await asyncio.start_server(proxy.forward, "127.0.0.1", 0) as server:
        proxy.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy
        proxy.flowing.set()
        proxy.cut()


@pytest.fixture(scope="session")
def speech():
    """About a second and a half: (int16 mono, 22050)."""
    pcm, rate = asyncio.run(speak("How far is the harbour?"))
    return np.frombuffer(pcm, np.int16), rate


@pytest.fixture(scope="session")
def mouth_only():
    """Settings with which only the mouth and the pupils move."""
    return {"avatar": "mio", "size": 128, "head": 0, "blinks": 0}


@pytest.fixture(scope="session")
def mouth_opening():
    """How far the mouth is from that of a resting image, with the `mouth_only` settings."""

    def mouth_opening(image, rest):
        return abs(image.astype(int) - rest)[71:86, 55:73].max()

    return mouth_opening
