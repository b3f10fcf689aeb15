"""The landmark editor's requests. An edit makes a new avatar, and the old one stays as it is."""

import tempfile
from pathlib import Path

import numpy as np
from aiohttp import web

from ..engine import Avatar, Landmarks
from ..engine.face import layout
from ..engine.face.landmark_file import as_json, parse_landmarks, single
from ..engine.face.landmarks import template
from ..engine.outputs.picture import encoded
from .desk import Desk
from .studio import REHEARSAL_SIZE, Character, content_id

_SIDES = ("Left", "Right")


def editor_routes(desk: Desk) -> list[web.RouteDef]:
    async def sheet(request: web.Request) -> web.Response:
        """All that the editor needs to begin."""
        avatar = (await desk.character(request)).avatar
        height, width = np.rint(np.divide(avatar.picture.shape[:2], avatar.portrait.scale)).tolist()
        return web.json_response(
            {
                "landmarks": as_json(Landmarks(avatar.kind, avatar.landmarks)),
                "template": as_json(template(width, height)),
                "width": width,
                "height": height,
                "parts": _parts(),
                "rehearsalSize": REHEARSAL_SIZE,
            }
        )

    async def picture(request: web.Request) -> web.Response:
        avatar = (await desk.character(request)).avatar
        png = await desk.work(request, encoded, avatar.picture, "PNG")
        return web.Response(body=png, content_type="image/png")

    async def edited(request: web.Request) -> tuple[Character, Avatar]:
        character, name = await desk.character(request), "the edit"
        landmarks = single(parse_landmarks(await request.read(), name), name)
        avatar = await desk.work(
            request, character.avatar.with_landmarks, landmarks, character.name
        )
        return character, avatar

    async def rehearse(request: web.Request) -> web.Response:
        _, avatar = await edited(request)
        frames = await desk.work(request, desk.studio.rehearse, avatar)
        return web.Response(body=frames, content_type="image/jpeg")

    async def keep(request: web.Request) -> web.Response:
        library = desk.user(request).library
        library.require_room()
        before, avatar = await edited(request)
        # Avatars can share a preview, and any picture on the command line has the id "default".
        new_id = content_id(before.id.encode() + before.preview + await request.read())
        await library.save(
            await desk.work(request, desk.studio.prepare, avatar, before.name, new_id)
        )
        return web.json_response(library.described(new_id))

    async def file(request: web.Request) -> web.Response:
        data = await desk.work(request, _saved, (await desk.character(request)).avatar)
        return web.Response(body=data, content_type="application/octet-stream")

    return [
        web.get("/avatars/{id}/sheet", sheet),
        web.get("/avatars/{id}/picture", picture),
        web.post("/avatars/{id}/rehearsal", rehearse),
        web.post("/avatars/{id}/edits", keep),
        web.get("/avatars/{id}/file", file),
    ]


def _parts() -> list[dict[str, object]]:
    """Each has the points of its `line`, and any `others` that move with it."""
    brows = zip(_SIDES, layout.LANDMARK_BROWS, strict=True)
    eyes = zip(_SIDES, layout.LANDMARK_EYES, layout.LANDMARK_PUPILS.tolist(), strict=True)
    parts = [
        ("Jaw", layout.LANDMARK_CONTOUR, False, []),
        *((f"{side} brow", brow, False, []) for side, brow in brows),
        *((f"{side} eye", eye, True, [pupil]) for side, eye, pupil in eyes),
        ("Nose", np.array([layout.LANDMARK_NOSE]), False, []),
        ("Mouth", layout.LANDMARK_MOUTH, True, []),
    ]
    return [
        {"name": name, "line": line.tolist(), "closed": closed, "others": others}
        for name, line, closed, others in parts
    ]


def _saved(avatar: Avatar) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        avatar.save(path := Path(folder, "edited.avatar"))
        return path.read_bytes()
