"""The landmark editor's requests. Only `edits` saves anything, and the original stays as it is."""

import asyncio
import tempfile
from pathlib import Path

import numpy as np
from aiohttp import web

from ...engine import Avatar, Landmarks
from ...engine.face import layout
from ...engine.face.landmark_file import as_json, parse_landmarks, single
from ...engine.face.landmarks import fit_template
from ...engine.media.affine import inverse, transform
from ...engine.outputs.image import encode_image
from ...engine.rig.portrait import Portrait
from ..app_state import AppState
from ..avatar_service import REHEARSAL_SIZE, content_id
from ..library import clean_name

_SIDES = ("Left", "Right")


def editor_routes(app_state: AppState) -> list[web.RouteDef]:
    async def sheet(request: web.Request) -> web.Response:
        """All that the editor needs to begin."""
        avatar = (await app_state.character(request)).avatar
        portrait = avatar.portrait
        template = await asyncio.to_thread(_template, portrait)
        height, width = np.rint(
            np.divide(portrait.unrotated_image.shape[:2], portrait.scale)
        ).tolist()
        return web.json_response(
            {
                "landmarks": as_json(Landmarks(avatar.kind, avatar.landmarks)),
                "template": as_json(template),
                "width": width,
                "height": height,
                "turns": portrait.turns,
                "parts": _parts(),
                "rehearsalSize": REHEARSAL_SIZE,
            }
        )

    async def picture(request: web.Request) -> web.Response:
        """In the orientation that it was given in, as its landmarks are."""
        avatar = (await app_state.character(request)).avatar
        png = await app_state.work(request, encode_image, avatar.portrait.unrotated_image, "PNG")
        return web.Response(body=png, content_type="image/png")

    async def landmark_file(request: web.Request) -> web.Response:
        """A user's file in any encoding, checked, as plain JSON."""
        app_state.user(request)
        name = clean_name(request.query.get("name", "")) or "the file"
        return web.json_response(as_json(await _landmarks(request, name)))

    async def edited(request: web.Request) -> Avatar:
        avatar = (await app_state.character(request)).avatar
        name = app_state.user(request).library.describe(request.match_info["id"])["name"]
        landmarks = await _landmarks(request, "the edit")
        return await app_state.work(request, avatar.with_landmarks, landmarks, name)

    async def completed(request: web.Request) -> Avatar:
        """The edit, with the cut-out that its file will hold."""
        return await app_state.work(request, app_state.service.complete, await edited(request))

    async def rehearse(request: web.Request) -> web.Response:
        frames = await app_state.work(request, app_state.service.rehearse, await edited(request))
        return web.Response(body=frames, content_type="image/jpeg")

    async def keep(request: web.Request) -> web.Response:
        library, before = app_state.user(request).library, await app_state.character(request)
        new_id = before.id
        # A draft keeps its id, so that the same file again gives the corrected avatar.
        if library.is_approved(before.id):
            new_id = content_id(before.id.encode() + before.preview + await request.read())
        if not library.is_approved(new_id):
            avatar, name = await completed(request), library.describe(before.id)["name"]
            await library.save(
                await app_state.work(request, app_state.service.prepare, avatar, name, new_id)
            )
        return web.json_response(library.describe(new_id))

    async def file(request: web.Request) -> web.Response:
        is_edit = request.method == "POST"
        avatar = (
            await completed(request) if is_edit else (await app_state.character(request)).avatar
        )
        data = await app_state.work(request, _saved, avatar)
        return web.Response(body=data, content_type="application/octet-stream")

    return [
        web.get("/avatars/{id}/sheet", sheet),
        web.get("/avatars/{id}/picture", picture),
        web.post("/avatars/{id}/rehearsal", rehearse),
        web.post("/avatars/{id}/edits", keep),
        web.get("/avatars/{id}/file", file),
        web.post("/avatars/{id}/file", file),
        web.post("/landmarks", landmark_file),
    ]


async def _landmarks(request: web.Request, name: str) -> Landmarks:
    try:
        return single(parse_landmarks(await request.read(), name), name)
    except web.HTTPRequestEntityTooLarge:
        text = f"{name}: too large to be the landmarks of one face"
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, 0, text=text) from None


def _template(portrait: Portrait) -> Landmarks:
    """Upright on the face, in the coordinates of the picture as it was given."""
    upright = fit_template(portrait.image, portrait.scale)
    points = transform(inverse(portrait.from_original), upright.points * portrait.scale)
    return Landmarks(upright.kind, points)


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
