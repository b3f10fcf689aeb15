"""An artist's expressions over HTTP and in calls."""

import io
import json
from urllib.parse import quote

import pytest
from PIL import Image

from lipflap.testing.clients import websocket_call

ODD_NAME = "怒り {a/b} 100%"


@pytest.fixture
def add_pictures(service, expressive, sprites):
    service.add_built_in(expressive, "Drawn", "drawn")

    async def add(http, *pairs):
        files = [sprites[file].read_bytes() for _, file in pairs]
        query = [("expression", name) for name, _ in pairs]
        query += [("name", file) for _, file in pairs] + [("bytes", len(data)) for data in files]
        return await http.post("/avatars/drawn/expressions", params=query, data=b"".join(files))

    return add


async def test_added_expressions_have_their_names_on_the_stage_and_survive_a_restart(
    start_server, add_pictures
):
    async def expression_after(request):
        return (await (await request).json())["settings"]["expression"]

    path = quote(ODD_NAME, safe="")
    async with start_server() as http:
        blink = "neutral", "blink"
        added = await (await add_pictures(http, (ODD_NAME, "angry"), blink, blink)).json()
        assert (added["expressions"], added["unused"]) == (
            ["angry", "大 笑い", ODD_NAME],
            ["blink"],
        )
        thumbnail = await http.get(f"/avatars/{added['id']}/expressions/{path}")
        assert Image.open(io.BytesIO(await thumbnail.read())).size == (96, 96)
        assert (await http.get(f"/avatars/{added['id']}/expressions/sad")).status == 404
        await http.patch("/stage", json={"avatar": added["id"]})
        assert await expression_after(http.post(f"/stage/expression/{path}/on")) == ODD_NAME
        refusal = await http.post("/stage/expression/smug/off")
        assert (refusal.status, ODD_NAME in await refusal.text()) == (400, True)
    async with start_server() as http, websocket_call(http, stage=True) as page:
        assert page.started["settings"]["expression"] == ODD_NAME
        assert await expression_after(http.patch("/stage", json={"avatar": "default"})) == "neutral"
        told = await page.wait_for("settings")
        assert (told["expressions"], told["settings"]["expression"]) == ([], "neutral")


async def test_a_call_is_told_the_names_and_refused_an_unknown_one(start_server, add_pictures):
    async with start_server() as http:
        async with websocket_call(http, avatar="drawn", settings={"expression": "smug"}) as call:
            assert "own: 'angry', '大 笑い'" in call.started["message"]
        async with websocket_call(http, avatar="drawn") as call:
            assert call.started["expressions"] == ["angry", "大 笑い"]
            await call.send_json("settings", settings={"expression": "smug"})
            assert not (await call.wait_for("error"))["fatal"]
            await call.send_json("settings", settings={"expression": "大 笑い"})
            assert (await call.wait_for("settings"))["settings"]["expression"] == "大 笑い"


async def test_a_stored_stage_whose_avatar_lacks_its_expression_opens_as_neutral(
    start_server, tmp_path
):
    async with start_server() as http:
        await http.post("/stage/expression/sad")
    (path,) = tmp_path.rglob("stage.json")
    record = json.loads(path.read_text())
    record["settings"] |= {"expression": "gone", "zoom": 2}
    path.write_text(json.dumps(record))
    async with start_server() as http:
        settings = (await (await http.get("/stage")).json())["settings"]
        assert (settings["expression"], settings["zoom"]) == ("neutral", 2)


async def test_a_bad_request_for_expressions_is_explained_and_saves_nothing(
    start_server, add_pictures
):
    async with start_server() as http:
        assert (
            "would change nothing" in await (await add_pictures(http, ("neutral", "angry"))).text()
        )
        for query, cause in [
            ("", "give expression=NAME"),
            ("expression=a&expression=b", "bytes=LENGTH"),
            ("expression=a&bytes=-4", "bytes=LENGTH"),
            ("expression=%0A", "one line"),
            ("expression=a&name=a.png", "a.png: "),
        ]:
            reply = await http.post(f"/avatars/drawn/expressions?{query}", data=b"junk")
            assert (reply.status, cause in await reply.text()) == (400, True), query
        assert (await (await http.get("/avatars")).json())["saved"] == []
