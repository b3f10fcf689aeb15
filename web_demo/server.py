"""The HTTP side: the page, pictures going up, and the offer and answer that begin a call."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import get_args

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from ..engine import InputError
from ..engine.audio.blocks import checked_rate
from .call import Call
from .desk import Desk, described
from .editing import editor_routes
from .guard import is_loopback, same_site_only
from .ice import with_network_addresses
from .studio import Driver, Studio

MAX_UPLOAD_BYTES = 50_000_000
MAX_CALLS = 16
_MAX_OFFER_BYTES = 100_000
_MAX_UPLOADS_AT_ONCE = 3
_UPLOAD_SECONDS = 120
_STATIC = Path(__file__).with_name("static")

_log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(studio: Studio, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Run the server while the block lasts, and yield the page's address."""
    runner = web.AppRunner(_Routes(studio).application(host), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            # A failed look-up of the name has a negative number, which only it can explain.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise InputError(
                f"cannot listen on {host}, port {port}: {cause}; try another --host or --port"
            ) from error
        if not is_loopback(host):
            _log.warning(
                "anyone who can reach %s can use this server, and browsers give the microphone "
                "only to localhost or HTTPS",
                host,
            )
        shown = "localhost" if host in ("", "0.0.0.0", "::") else host
        yield str(URL.build(scheme="http", host=shown, port=runner.addresses[0][1], path="/"))
    finally:
        await runner.cleanup()


class _Routes:
    def __init__(self, studio: Studio) -> None:
        self._studio, self._desk = studio, Desk(studio)
        self._calls: set[asyncio.Task[None]] = set()
        self._uploading = asyncio.Semaphore(_MAX_UPLOADS_AT_ONCE)

    def application(self, host: str) -> web.Application:
        app = web.Application(
            middlewares=[same_site_only(host), _refuse_bad_input], client_max_size=_MAX_OFFER_BYTES
        )
        app.router.add_get("/", self._page)
        app.router.add_static("/static", _STATIC)
        app.router.add_get("/settings", self._settings)
        app.router.add_post("/avatars", self._upload)
        app.router.add_get("/avatars/{id}/preview", self._preview)
        app.router.add_post("/avatars/{id}/calls", self._call)
        app.router.add_routes(editor_routes(self._desk))
        app.on_cleanup.append(self._hang_up)
        return app

    async def _page(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _settings(self, _: web.Request) -> web.Response:
        studio = self._studio
        return web.json_response(
            {
                "size": studio.size,
                "sizes": studio.sizes,
                "avatar": described(studio.default) if studio.default else None,
                "gallery": [described(character) for character in studio.gallery],
                "maxUploadBytes": MAX_UPLOAD_BYTES,
            }
        )

    async def _upload(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")[:200] or "the picture"
        too_large = web.HTTPRequestEntityTooLarge(
            MAX_UPLOAD_BYTES, 0, text=f"{name}: over the limit of {MAX_UPLOAD_BYTES // 10**6} MB"
        )
        if (request.content_length or 0) > MAX_UPLOAD_BYTES:
            raise too_large
        if self._uploading.locked():
            raise web.HTTPServiceUnavailable(text="The server is busy with other pictures.")
        async with self._uploading:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    data = await request.clone(client_max_size=MAX_UPLOAD_BYTES + 1).read()
            except web.HTTPRequestEntityTooLarge:
                raise too_large from None
            except (TimeoutError, ConnectionError):
                raise web.HTTPRequestTimeout(text=f"{name}: the upload did not finish") from None
            character = await self._desk.work(self._studio.admit, data, name)
        self._studio.keep(character)
        return web.json_response(described(character))

    async def _preview(self, request: web.Request) -> web.Response:
        return web.Response(body=self._desk.character(request).preview, content_type="image/jpeg")

    async def _call(self, request: web.Request) -> web.Response:
        avatar = self._desk.character(request).avatar
        try:
            offer = await request.json()
            sdp, rate, size = str(offer["sdp"]), offer["sampleRate"], offer["size"]
        except (ValueError, KeyError, TypeError):
            raise InputError("an offer must be JSON with sdp, sampleRate and size") from None
        if size not in self._studio.sizes:
            raise InputError(f"the size must be one of {self._studio.sizes}")
        if (driver := offer.get("driver", "voice")) not in get_args(Driver):
            raise InputError(f"the driver must be one of {', '.join(get_args(Driver))}")
        if len(self._calls) >= MAX_CALLS:
            raise web.HTTPServiceUnavailable(text=f"The server is full: it has {MAX_CALLS} calls.")
        address = request.get_extra_info("sockname", ["127.0.0.1"])[0]
        addresses = with_network_addresses(address) if offer.get("anyAddress") else [address]
        call = Call(self._studio.session(avatar, int(size), driver), checked_rate(rate), driver)
        task = asyncio.create_task(call.run(sdp, addresses))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return web.json_response({"sdp": await call.answer})

    async def _hang_up(self, _: web.Application) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)


@web.middleware
async def _refuse_bad_input(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        raise web.HTTPBadRequest(text=str(error)) from error
