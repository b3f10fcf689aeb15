"""The requests that read and change a user's stage. Those that change it are never a GET."""

import asyncio

from aiohttp import web

from ...engine.errors import require_choice
from ...engine.settings import EXPRESSIONS
from ..app_state import AppState, User
from ..protocol import Json, Message, parse_json_object
from ..stage.devices import microphone_names

_SWITCH = "{way:on|off}"


def stage_routes(app_state: AppState) -> list[web.RouteDef]:
    async def state(request: web.Request) -> web.Response:
        return web.json_response(app_state.user(request).stage.state())

    async def still(request: web.Request) -> web.Response:
        user = app_state.user(request)
        avatar = (await user.library.load(user.stage.avatar_id)).avatar
        settings = user.stage.settings.changed(size=max(user.stage.settings.size or 0, 512))
        png = await app_state.work(request, app_state.service.still, avatar, settings)
        return web.Response(body=png, content_type="image/png")

    async def patch(request: web.Request) -> web.Response:
        user = app_state.user(request)
        return await _patched(user, parse_json_object(await request.read()))

    async def mute(request: web.Request) -> web.Response:
        user = app_state.user(request)
        return await _patched(
            user, {"settings": {"mute": _wanted(request, user.stage.settings.mute)}}
        )

    async def expression(request: web.Request) -> web.Response:
        user, name = app_state.user(request), request.match_info["name"]
        require_choice("the expression", name, EXPRESSIONS)
        current = user.stage.settings.expression
        if not _wanted(request, current == name):
            name = "neutral" if current == name else current
        return await _patched(user, {"settings": {"expression": name}})

    async def recentre(request: web.Request) -> web.Response:
        app_state.user(request).stage.recentre()
        return await state(request)

    async def devices(request: web.Request) -> web.Response:
        _require_devices(app_state.user(request))
        return web.json_response({"microphones": await asyncio.to_thread(microphone_names)})

    return [
        web.get("/stage", state),
        web.get("/stage/still", still),
        web.patch("/stage", patch),
        web.post("/stage/mute", mute),
        web.post(f"/stage/mute/{_SWITCH}", mute),
        web.post("/stage/expression/{name}", expression),
        web.post(f"/stage/expression/{{name}}/{_SWITCH}", expression),
        web.post("/stage/recentre", recentre),
        web.get("/devices", devices),
    ]


async def _patched(user: User, fields: Json) -> web.Response:
    if fields.keys() & {"microphone", "camera"}:
        _require_devices(user)
    await user.stage.patch(Message(fields))
    return web.json_response(user.stage.state())


def _wanted(request: web.Request, is_on: bool) -> bool:
    way = request.match_info.get("way")
    return way == "on" if way else not is_on


def _require_devices(user: User) -> None:
    if not user.has_devices:
        raise web.HTTPForbidden(text="Only the server's owner may use its microphone and camera.")
