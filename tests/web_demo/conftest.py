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
def sky():
    return Avatar.from_pixels(np.full((160, 160, 3), 200, np.uint8), landmarks=template(160, 160))


@pytest.fixture
def quick_rigging(service, sky, monkeypatch):
    """Rigs any upload at once, as `sky`, and notes its name.

    No face is found in a file that begins with `faceless`, and a doubtful one after `doubtful`.
    """
    rigged, preview = [], service.gallery[0].preview

    def admit(data, name, character_id):
        rigged.append(name)
        avatar = Avatar(replace(sky.portrait, unsure=data.startswith(b"doubtful")))
        return AvatarEntry(character_id, name, avatar, preview, not data.startswith(b"faceless"))

    monkeypatch.setattr(service, "rig_upload", admit)
    return rigged


PATIENCE = 240  # seconds; only a failing test waits this long


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test in this folder may be a coroutine."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), PATIENCE))
    return True


@pytest.fixture(scope="session")
def cast(avatar, character):
    service = AvatarService()
    service.add_built_in(avatar, "astronaut", "default")
    service.add_built_in(character, "Mio", "mio")
    return tuple(service.gallery)


@pytest.fixture
def service(cast, tmp_path):
    """The photo is its default, and "mio" is a drawing with transparency."""
    service = AvatarService(folder=tmp_path, size=64)
    service.gallery = list(cast)
    return service


@pytest.fixture
def served(service, monkeypatch):
    """Runs a server, and gives a client of it. Each of the `users` has the token `NAME * 8`."""
    # A client answers pings only while it is reading, and a test may leave one unread for long.
    monkeypatch.setattr("lipflap.web_demo.transport.websocket.HEARTBEAT", PATIENCE)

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
def until():
    async def wait(condition):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await asyncio.sleep(0.05)

    return wait


@pytest.fixture
def calls():
    async def count(http):
        return (await (await http.get("/health")).json())["calls"]

    return count


@pytest.fixture
def emptied(until, calls):
    async def wait(http, left=0):
        async def is_empty():
            return await calls(http) == left

        await until(is_empty)

    return wait


@pytest.fixture(autouse=True)
def nothing_goes_wrong_unseen(caplog):
    yield
    assert not [
        each.getMessage() for each in caplog.get_records("call") if each.levelname == "ERROR"
    ]
