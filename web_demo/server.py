"""Builds the aiohttp application, and starts and stops the server."""

import logging
import os
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from yarl import URL

from ..engine import InputError
from ..engine.media.psd_file import MAX_PSD_BYTES
from ..engine.settings import EXPRESSIONS
from .app_state import AppState, ServerConfig
from .auth import add_security_headers, is_loopback, login_handler, logout, same_origin_middleware
from .avatar_service import AvatarService
from .protocol import MAX_JSON_BYTES, VERSION, error_code
from .routes.avatars import MAX_UPLOAD_BYTES, avatar_routes
from .routes.calls import CallRouter
from .routes.editor import editor_routes
from .routes.recordings import recording_routes
from .routes.stage import stage_routes

_STATIC = Path(__file__).with_name("static")
_HTTP_STATUS = {"not_found": 404, "full": 503, "internal": 500}
_UPLOAD_PATHS = ("/avatars", "/landmarks")

_log = logging.getLogger(__name__)
# Parse errors are not logged: aiohttp quotes the request's lines, and a line may hold a token.
_log.addFilter(
    lambda record: not isinstance((record.exc_info or [None] * 2)[1], HttpProcessingError)
)


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    app_state: AppState
    call_router: CallRouter


@asynccontextmanager
async def serve_studio(
    service: AvatarService,
    host: str = "127.0.0.1",
    port: int = 0,
    config: ServerConfig | None = None,
) -> AsyncIterator[str]:
    """As `run_server`, with defaults, but yield only the studio's URL."""
    async with run_server(service, host, port, config or ServerConfig()) as server:
        yield server.url


@asynccontextmanager
async def run_server(
    service: AvatarService, host: str, port: int, config: ServerConfig
) -> AsyncIterator[Server]:
    """Run the server while the block lasts. Port 0 takes any free port."""
    if config.is_personal and not is_loopback(host):
        raise InputError(f"a server on {host} can be reached by others, so it needs tokens")
    config.ice.check_addresses()
    tls = _tls_context(config)
    async with AsyncExitStack() as stack:
        folder = service.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        app_state = AppState(service, config, folder, port)
        call_router = CallRouter(app_state)
        runner = web.AppRunner(
            _create_app(app_state, call_router, host),
            access_log=None,
            logger=_log,
            shutdown_timeout=1,
        )
        await runner.setup()
        stack.push_async_callback(app_state.close)
        stack.push_async_callback(runner.cleanup)
        stack.push_async_callback(call_router.close)
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            # A failed name look-up has a negative errno, which `strerror` does not know.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise InputError(
                f"cannot listen on {host}, port {port}: {cause}; try another --host or --port"
            ) from error
        await app_state.open()
        url_host = "localhost" if host in ("", "0.0.0.0", "::") else host
        scheme, port = "https" if tls else "http", runner.addresses[0][1]
        url = URL.build(scheme=scheme, host=url_host, port=port, path="/")
        yield Server(str(url), app_state, call_router)


def _create_app(app_state: AppState, call_router: CallRouter, host: str) -> web.Application:
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / ("index.html" if request.path == "/" else "overlay.html"))

    async def health(_: web.Request) -> web.Response:
        report = app_state.capacity.health()
        return web.json_response(report, status=200 if report["status"] == "ok" else 503)

    async def config(request: web.Request) -> web.Response:
        user = app_state.user(request)
        return web.json_response(
            {
                "user": user.name if app_state.config.tokens else None,
                "pictureToEdit": app_state.avatar_to_edit(user),
                "devices": user.has_devices,
                "version": VERSION,
                "sizes": app_state.service.sizes,
                "expressions": EXPRESSIONS,
                "maxUploadBytes": MAX_UPLOAD_BYTES,
                "maxPsdBytes": MAX_PSD_BYTES,
                "iceServers": app_state.config.ice.for_browsers(),
            }
        )

    middlewares = [
        same_origin_middleware(host, app_state.config.tokens, app_state.config.open_to_all),
        _reject_multipart,
        _errors_to_responses,
    ]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_JSON_BYTES)
    app.on_response_prepare.append(add_security_headers)
    app.add_routes(
        [
            web.get("/", page),
            web.get("/overlay", page),
            web.static("/static", _STATIC),
            web.get("/health", health),
            web.get("/config", config),
            web.post("/login", login_handler(app_state.config.tokens)),
            web.post("/logout", logout),
            *avatar_routes(app_state),
            *editor_routes(app_state),
            *stage_routes(app_state),
            *recording_routes(app_state),
            *call_router.routes(),
        ]
    )
    return app


def _tls_context(config: ServerConfig) -> ssl.SSLContext | None:
    if config.certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.certificate, config.key)
    except OSError as error:
        raise InputError(
            f"{config.certificate}: cannot be used, with its key, for HTTPS ({error.strerror})"
        ) from None
    return context


@web.middleware
async def _reject_multipart(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A multipart body would otherwise be reported as a damaged image or damaged JSON."""
    if request.content_type.startswith("multipart/") and request.path.startswith(_UPLOAD_PATHS):
        raise web.HTTPUnsupportedMediaType(
            text="A multipart form is not read. Send the file itself as the body, "
            "as curl's --data-binary @FILE does."
        )
    return await handler(request)


@web.middleware
async def _errors_to_responses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return web.Response(status=_HTTP_STATUS.get(error_code(error), 400), text=str(error))
    except OSError as error:
        if error.filename is None:
            raise
        _log.warning("%s", error)
        return web.Response(status=500, text=f"The server cannot use a file: {error.strerror}.")
