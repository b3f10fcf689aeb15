"""A real server on loopback, and support for tests that are coroutines."""

import asyncio
import inspect
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import numpy as np
import pytest

from lipflap.engine import Avatar
from lipflap.engine.face.landmarks import template
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.auth import Tokens
from lipflap.web_demo.avatar_service import AvatarEntry, AvatarService
from lipflap.web_demo.server import serve_studio
from lipflap.web_demo.transport.ice import IceSettings


@pytest.fixture(scope="session")
def blank_avatar():
    return Avatar.from_pixels(np.full((160, 160, 3), 200, np.uint8), landmarks=template(160, 160))


@pytest.fixture
def fake_rigging(service, blank_avatar, monkeypatch):
    """Rigs any upload at once, as `blank_avatar`, and records the upload's name.

    No face is found in a file that begins with `faceless`, and an unsure face after `doubtful`.
    """
    rigged, preview = [], service.gallery[0].preview

    def rig_upload(data, name, avatar_id):
        rigged.append(name)
        avatar = Avatar(replace(blank_avatar.portrait, unsure=data.startswith(b"doubtful")))
        return AvatarEntry(avatar_id, name, avatar, preview, not data.startswith(b"faceless"))

    monkeypatch.setattr(service, "rig_upload", rig_upload)
    return rigged


TIMEOUT = 240  # seconds; only a failing test waits this long


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test in this folder may be a coroutine."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), TIMEOUT))
    return True


@pytest.fixture(scope="session")
def built_in_entries(avatar, character):
    service = AvatarService()
    service.add_built_in(avatar, "astronaut", "default")
    service.add_built_in(character, "Mio", "mio")
    return tuple(service.gallery)


@pytest.fixture
def service(built_in_entries, tmp_path):
    """The default avatar is the photo, and "mio" is a drawing with transparency."""
    service = AvatarService(folder=tmp_path, size=64)
    service.gallery = list(built_in_entries)
    return service


@pytest.fixture
def start_server(service, monkeypatch):
    """Runs a server, and yields an HTTP client. Each of the `users` has the token `NAME * 8`."""
    # A client answers pings only while reading, and a test may leave a client unread for long.
    monkeypatch.setattr("lipflap.web_demo.transport.websocket.HEARTBEAT", TIMEOUT)

    @asynccontextmanager
    async def serve(users=(), port=0, **config):
        tokens = Tokens({user: user * 8 for user in users}) if users else None
        config = {"ice": IceSettings(addresses=("127.0.0.1",)), "max_calls": 50, **config}
        async with (
            serve_studio(service, port=port, config=ServerConfig(tokens, **config)) as url,
            aiohttp.ClientSession(url) as http,
        ):
            yield http

    return serve


@pytest.fixture
def wait_until():
    async def wait(condition):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await asyncio.sleep(0.05)

    return wait


@pytest.fixture
def count_calls():
    async def count(http):
        return (await (await http.get("/health")).json())["calls"]

    return count


@pytest.fixture
def wait_for_call_count(wait_until, count_calls):
    async def wait(http, expected):
        async def has_expected_count():
            return await count_calls(http) == expected

        await wait_until(has_expected_count)

    return wait


@pytest.fixture(autouse=True)
def fail_on_logged_errors(caplog):
    yield
    assert not [
        each.getMessage() for each in caplog.get_records("call") if each.levelname == "ERROR"
    ]
