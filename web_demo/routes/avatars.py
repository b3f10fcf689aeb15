"""`/avatars`: list, upload, rename and delete a user's avatars."""

import asyncio

from aiohttp import web

from ...engine import InputError
from ...engine.errors import require_choice
from ..app_state import AppState
from ..avatar_service import content_id
from ..library import clean_name
from ..protocol import Message, parse_json_object

MAX_UPLOAD_BYTES = 50_000_000
_UPLOAD_TIMEOUT = 120  # seconds
_KEEP_CHOICES = {"auto": None, "true": True, "false": False}  # for `AvatarLibrary.add`


def avatar_routes(app_state: AppState) -> list[web.RouteDef]:
    async def list_avatars(request: web.Request) -> web.Response:
        library = app_state.user(request).library
        gallery = [library.describe(entry.id) for entry in app_state.service.gallery]
        saved = await asyncio.to_thread(library.list_saved)
        return web.json_response({"gallery": gallery, "saved": saved})

    async def upload(request: web.Request) -> web.Response:
        user = app_state.user(request)
        library, name = user.library, clean_name(request.query.get("name", "")) or "picture"
        require_choice("keep", keep := request.query.get("keep", "auto"), tuple(_KEEP_CHOICES))
        async with user.uploads:
            data = await _read_upload(request, name)
            new_id = await asyncio.to_thread(content_id, data)
            async with user.rig_lock:
                if not library.has(new_id):
                    library.check_quota()
                    entry = library.draft(new_id) or await app_state.run_job(
                        request, app_state.service.rig_upload, data, name, new_id
                    )
                    await library.add(entry, _KEEP_CHOICES[keep])
        return web.json_response(library.describe(new_id))

    async def describe(request: web.Request) -> web.Response:
        return web.json_response(app_state.user(request).library.describe(request.match_info["id"]))

    async def preview(request: web.Request) -> web.Response:
        png = app_state.user(request).library.preview(request.match_info["id"])
        return web.Response(body=png, content_type="image/png")

    async def rename(request: web.Request) -> web.Response:
        library, avatar_id = app_state.user(request).library, request.match_info["id"]
        (message := Message(parse_json_object(await request.read()))).allow_only("name")
        if not (name := clean_name(message.get("name", str, ""))):
            raise InputError("an avatar's name cannot be empty")
        await asyncio.to_thread(library.rename, avatar_id, name)
        return web.json_response(library.describe(avatar_id))

    async def delete(request: web.Request) -> web.Response:
        user, avatar_id = app_state.user(request), request.match_info["id"]
        if "draft" in request.query:
            user.library.discard_draft(avatar_id)
        else:
            user.library.delete(avatar_id)
        user.stage.drop_deleted_avatar()
        return web.json_response({})

    return [
        web.get("/avatars", list_avatars),
        web.post("/avatars", upload),
        web.get("/avatars/{id}", describe),
        web.patch("/avatars/{id}", rename),
        web.delete("/avatars/{id}", delete),
        web.get("/avatars/{id}/preview", preview),
    ]


async def _read_upload(request: web.Request, name: str) -> bytes:
    too_large = web.HTTPRequestEntityTooLarge(
        MAX_UPLOAD_BYTES, 0, text=f"{name}: over the limit of {MAX_UPLOAD_BYTES // 10**6} MB"
    )
    if (request.content_length or 0) > MAX_UPLOAD_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT):
            return await request.clone(client_max_size=MAX_UPLOAD_BYTES + 1).read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout(text=f"{name}: the upload did not finish") from None
