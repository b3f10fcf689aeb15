"""An upload with no face, or an uncertain face, waits in memory for the editor's Use."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lipflap.engine import Avatar, InputError
from lipflap.engine.face.landmarks import fit_template, template
from lipflap.testing.clients import websocket_call
from lipflap.web_demo import library
from lipflap.web_demo.avatar_service import content_id
from lipflap.web_demo.rigging import rig_upload


async def get(http, path, **options):
    return await (await http.get(path, **options)).json()


async def upload(http, data, query=""):
    return await (await http.post(f"/avatars?{query}", data=data)).json()


async def press_use(http, about):
    sheet = await get(http, f"/avatars/{about['id']}/sheet")
    return await (await http.post(f"/avatars/{about['id']}/edits", json=sheet["landmarks"])).json()


@pytest.mark.parametrize(
    ("data", "query"),
    [("faceless", ""), ("faceless", "keep=true"), ("doubtful", ""), ("me", "keep=false")],
)
async def test_a_draft_reaches_no_stage_gallery_or_disk_before_use(
    start_server, fake_rigging, tmp_path, data, query
):
    async with start_server() as http:
        draft = await upload(http, data, query)
        assert (draft["draft"], draft["saved"]) == (True, False)
        refused = await http.patch("/stage", json={"avatar": draft["id"]})
        assert refused.status == 400 and "landmark editor" in await refused.text()
        async with websocket_call(http, stage=True, avatar=draft["id"]) as page:
            assert page.started["code"] == "invalid"
        async with websocket_call(
            http, avatar=draft["id"]
        ) as agent:  # This call is not on the stage.
            assert agent.started["avatar"] == draft["id"]
        points = template(160, 160).points + 3
        file = await http.post(
            f"/avatars/{draft['id']}/file", json={"kind": "drawing", "points": points.tolist()}
        )
        assert Avatar.from_bytes(await file.read()).landmarks == pytest.approx(points)
        assert (await get(http, "/stage"))["avatar"] == "default"
        assert (await get(http, "/avatars"))["saved"] == []
        assert not list(tmp_path.glob("*/avatars/*"))

        used = await press_use(http, draft)
        assert (used["saved"], used["unsure"], used["name"]) == (True, False, "picture")
        assert (await http.patch("/stage", json={"avatar": used["id"]})).status == 200
        assert await upload(http, data, query) == used
        await http.delete(f"/avatars/{draft['id']}?draft")  # Cancel, in another tab
        assert (await get(http, "/avatars"))["saved"] == [used]


async def test_a_program_can_keep_an_uncertain_face_and_drafts_do_not_pile_up(
    start_server, fake_rigging
):
    async with start_server() as http:
        drafts = [await upload(http, f"doubtful {n}") for n in range(library.MAX_DRAFTS + 1)]
        await http.delete(f"/avatars/{drafts[1]['id']}")
        statuses = [(await http.get(f"/avatars/{each['id']}")).status for each in drafts]
        assert statuses == [404, 404] + [200] * (library.MAX_DRAFTS - 1)
        kept = await upload(http, "doubtful 2", "keep=true")
        assert (kept["id"], kept["saved"], kept["unsure"]) == (drafts[2]["id"], True, True)
        assert (await http.patch("/stage", json={"avatar": kept["id"]})).status == 200


def set_startup_avatar(service, data):
    service.startup_avatar = service.rig_upload(data, "given.png", content_id(data))
    return service.startup_avatar.id


async def test_the_startup_avatar_is_the_owners_alone_and_is_remembered(
    start_server, service, fake_rigging
):
    avatar_id, users = set_startup_avatar(service, b"me"), ("owner", "ann")
    owner, ann = ({"Authorization": f"Bearer {user * 8}"} for user in users)
    for _ in ("with the picture", "without"):
        async with start_server(users) as http:
            assert (await get(http, "/stage", headers=owner))["avatar"] == avatar_id
            assert (await get(http, "/stage", headers=ann))["avatar"] == "default"
            assert "given" not in await (await http.get("/avatars", headers=ann)).text()
            for part in ("", "/preview", "/picture", "/file"):
                assert (await http.get(f"/avatars/{avatar_id}{part}", headers=ann)).status == 404
        service.startup_avatar = None
    set_startup_avatar(service, b"me")
    with pytest.raises(InputError, match=r"given\.png: is for the user named owner"):
        async with start_server(("ann", "bob")):
            pass
    async with start_server(["ann"]) as http:
        assert (await get(http, "/stage", headers=ann))["avatar"] == avatar_id


async def test_a_faceless_startup_avatar_waits_for_the_editor_and_the_saved_choice_stays(
    start_server, service, fake_rigging
):
    async with start_server() as http:
        await http.patch("/stage", json={"avatar": "mio"})
    avatar_id = set_startup_avatar(service, b"faceless")
    async with start_server() as http:
        assert (await get(http, "/stage"))["avatar"] == "mio"
        assert (await get(http, "/avatars"))["saved"] == []
        await press_use(http, (await get(http, "/config"))["pictureToEdit"])
        assert (await get(http, "/config"))["pictureToEdit"] is None
    async with start_server() as http:
        assert (await get(http, "/stage"))["avatar"] == avatar_id


@pytest.mark.parametrize(
    ("size", "box", "opacity"),
    [
        ((1000, 1000), (150, 600, 850, 1400), 255),
        ((1600, 300), (20, 20, 200, 280), 255),
        ((300, 300), (200, 0, 299, 99), 90),
    ],
    ids=["at the bottom", "at the side of a banner", "a small ghost in a corner"],
)
def test_the_template_lies_on_a_transparent_mascot(service, size, box, opacity):
    image = Image.new("RGBA", size)
    ImageDraw.Draw(image).ellipse(box, (80, 200, 255, opacity))
    image.save(file := io.BytesIO(), "PNG")
    avatar, found = rig_upload(file.getvalue(), "mascot.png", service.weights.folder)
    columns, rows = np.rint(avatar.landmarks).astype(int).T
    assert not found and np.asarray(image)[rows, columns, 3].all()
    assert np.ptp(columns) > 0.4 * (box[2] - box[0])
    halved = fit_template(np.asarray(image.reduce(2)), 0.5).points
    assert np.asarray(image)[*np.rint(halved).astype(int).T[::-1], 3].all()


def test_a_tiny_sprite_gets_a_template_and_a_blank_image_is_refused(service):
    Image.new("RGB", (64, 64), "skyblue").save(sprite := io.BytesIO(), "PNG")
    assert not rig_upload(sprite.getvalue(), "sprite.png", service.weights.folder)[1]
    Image.new("RGBA", (300, 300)).save(blank := io.BytesIO(), "PNG")
    with pytest.raises(InputError, match=r"^blank\.png: "):
        rig_upload(blank.getvalue(), "blank.png", service.weights.folder)
