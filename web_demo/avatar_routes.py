"""The requests that list, upload and delete a user's avatars."""

import asyncio
import re

from aiohttp import web

from .desk import Desk
from .studio import content_id

MAX_UPLOAD_BYTES = 50_000_000
_UPLOAD_SECONDS = 120
_NOT_IN_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def avatar_routes(desk: Desk) -> list[web.RouteDef]:
    async def listing(request: web.Request) -> web.Response:
        library = desk.user(request).library
        gallery = [library.described(character.id) for character in desk.studio.gallery]
        saved = await asyncio.to_thread(library.saved)
        return web.json_response({"gallery": gallery, "saved": saved})

    async def upload(request: web.Request) -> web.Response:
        user = desk.user(request)
        name = _NOT_IN_A_LINE.sub("", request.query.get("name", "")[:200]) or "picture"
        async with user.uploads:
            data = await _body(request, name)
            new_id = await asyncio.to_thread(content_id, data)
            async with user.admitting:
                if not user.library.has(new_id):
                    user.library.require_room()
                    character = await desk.work(request, desk.studio.admit, data, name, new_id)
                    await user.library.save(character)
        return web.json_response(user.library.described(new_id))

    async def describe(request: web.Request) -> web.Response:
        return web.json_response(desk.user(request).library.described(request.match_info["id"]))

    async def preview(request: web.Request) -> web.Response:
        png = desk.user(request).library.preview(request.match_info["id"])
        return web.Response(body=png, content_type="image/png")

    async def delete(request: web.Request) -> web.Response:
        user, avatar_id = desk.user(request), request.match_info["id"]
        user.library.delete(avatar_id)
        if user.stage.avatar_id == avatar_id and desk.studio.gallery:
            await user.stage.change(desk.studio.first_id, {})
        return web.json_response({})

    return [
        web.get("/avatars", listing),
        web.post("/avatars", upload),
        web.get("/avatars/{id}", describe),
        web.delete("/avatars/{id}", delete),
        web.get("/avatars/{id}/preview", preview),
    ]


async def _body(request: web.Request, name: str) -> bytes:
    too_large = web.HTTPRequestEntityTooLarge(
        MAX_UPLOAD_BYTES, 0, text=f"{name}: over the limit of {MAX_UPLOAD_BYTES // 10**6} MB"
    )
    if (request.content_length or 0) > MAX_UPLOAD_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            return await request.clone(client_max_size=MAX_UPLOAD_BYTES + 1).read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout(text=f"{name}: the upload did not finish") from None
