"""With real processes, signals, certificates and proxies, all on loopback."""

import asyncio
import errno
import json
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
import pytest

from lipflap.engine import InputError
from lipflap.testing.clients import server_process, webrtc_call, websocket_call
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.server import serve_studio
from lipflap.web_demo.transport.ice import IceSettings

TOKEN = "correct-horse-battery"
HOSTING_DOC = Path(__file__).parents[2] / "docs" / "hosting.md"


def requires_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@contextmanager
def run_program(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


async def is_listening(port):
    with suppress(OSError):
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
        return True


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate and its key, in one file."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=test -addext"
    result = subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], capture_output=True)
    (path := tmp_path / "site.pem").write_bytes(result.stdout)
    return path


def https_session(url, certificate, **options):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=certificate))
    return aiohttp.ClientSession(url, connector=connector, **options)


async def test_the_server_speaks_https(service, certificate):
    async with (
        serve_studio(service, config=ServerConfig(certificate=certificate)) as url,
        https_session(url, certificate) as http,
        websocket_call(http) as agent,
    ):
        assert url.startswith("https:")
        assert (await agent.wait_for("frame"))["width"] == 64


async def test_a_media_address_that_is_not_this_machines_is_refused(start_server, monkeypatch):
    def bind(*_):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    monkeypatch.setattr(socket.socket, "bind", bind)
    with pytest.raises(InputError, match=r"WebRTC cannot listen on 127\.0\.0\.1"):
        async with start_server():
            pass


async def test_a_killed_server_leaves_no_process_behind(photo, wait_until):
    def is_running(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    def has_worker_and_rigger():
        left[:] = psutil.Process(server.process.pid).children(recursive=True)
        return len(left) >= 3  # with multiprocessing's resource tracker

    left = []
    async with (
        server_process("--processes", 2, "--max-calls", 50) as server,
        aiohttp.ClientSession(server.url) as http,
        websocket_call(http, settings={"size": 1100}),  # enough to start a worker
    ):
        upload = asyncio.create_task(http.post("/avatars", data=photo.read_bytes()))
        await wait_until(has_worker_and_rigger)
        server.process.kill()
        upload.cancel()
        try:
            await wait_until(lambda: not any(map(is_running, left)))
        finally:
            for child in filter(is_running, left):
                child.kill()


@requires_program("turnserver")
async def test_a_call_gets_an_address_from_the_turn_server(start_server, wait_until, tmp_path):
    port = free_port()
    relay = f"-n -a -u ann:secret -r test -L 127.0.0.1 -E 127.0.0.1 -p {port} --no-cli --no-tls "
    relay += "--no-dtls --allow-loopback-peers -m 1 -l stdout"
    ice = IceSettings((f"turn:127.0.0.1:{port}",), "ann", "secret", ("127.0.0.1",))
    with run_program(
        "turnserver", *relay.split(), "--pidfile", tmp_path / "pid", "-b", tmp_path / "db"
    ):
        await wait_until(lambda: is_listening(port))
        async with start_server(ice=ice) as http, webrtc_call(http) as page:
            await page.video.track.recv()
            (ice_server,) = (await (await http.get("/config")).json())["iceServers"]
    assert "typ relay" in page.started["sdp"]
    assert ice_server == {"urls": ice.servers[0], "username": "ann", "credential": "secret"}


@requires_program("haproxy")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGTERM")
async def test_the_guides_haproxy_spreads_calls_over_two_servers_and_one_drains(
    certificate, tmp_path, wait_until, count_calls
):
    (tokens := tmp_path / "t.json").write_text(json.dumps({"version": 1, "users": {"a": TOKEN}}))
    arguments = ["--tokens", tokens, "--max-calls", 2, "--size", 64, "--media-address", "127.0.0.1"]
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        servers = await asyncio.gather(
            *(enter(server_process(*arguments, "--drain", 200)) for _ in "ab")
        )
        direct = [await enter(aiohttp.ClientSession(server.url)) for server in servers]
        config = HOSTING_DOC.read_text().split("```haproxy")[1].split("```")[0]
        config = config.replace(":443", f"127.0.0.1:{(port := free_port())}")
        config = config.replace("/etc/haproxy/site.pem", str(certificate))
        for number, server in enumerate(servers, 1):
            config = config.replace(f"10.0.0.{number}:8080", server.url.split("/")[2])
        (path := tmp_path / "haproxy.cfg").write_text(config)
        stack.enter_context(run_program("haproxy", "-db", "-f", path))
        await wait_until(lambda: is_listening(port))
        headers = {"Authorization": f"Bearer {TOKEN}"}
        http = await enter(https_session(f"https://127.0.0.1:{port}", certificate, headers=headers))

        async with AsyncExitStack() as open_calls:
            kinds = (websocket_call, webrtc_call, webrtc_call, websocket_call)
            clients = [await open_calls.enter_async_context(kind(http)) for kind in kinds]
            assert [await count_calls(each) for each in direct] == [2, 2]
            with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
                await http.ws_connect("/calls")
            servers[0].process.send_signal(signal.SIGTERM)
            notices = [asyncio.create_task(client.wait_for("draining")) for client in clients]
            await wait_until(lambda: sum(task.done() for task in notices) == 2)
            for task in notices:
                task.cancel()
            await asyncio.wait(notices)
            assert (await (await direct[0].get("/health")).json())["status"] == "draining"
            for client in clients:
                await client.send_json("ping")
                await client.receive_until("pong")
        assert await servers[0].process.wait() == 0
        output = await servers[0].process.stdout.read()
        assert TOKEN.encode() not in output and b"Traceback" not in output

        async def is_up():
            return (await http.get("/health")).ok

        await wait_until(is_up)
        async with websocket_call(http) as agent:
            await agent.receive_until("frame")
