import asyncio
import gc
import io
import weakref
from contextlib import asynccontextmanager

import aiohttp
import numpy as np
import pytest
from aiortc import RTCSessionDescription
from PIL import Image

from lipflap.engine import Session
from lipflap.web_demo import call, ice, server
from lipflap.web_demo.camera import CameraFeed
from lipflap.web_demo.studio import MAX_UPLOADS, REHEARSAL_SIZE, Character, Studio

PATIENCE = 60  # seconds; only a failing test waits this long


@pytest.fixture
def studio(avatar):
    studio = Studio()
    studio.default = studio.prepare(avatar, "astronaut")
    return studio


@asynccontextmanager
async def client(studio):
    async with (
        asyncio.timeout(PATIENCE),
        server.serving(studio) as url,
        aiohttp.ClientSession(url) as http,
    ):
        yield http


def request(studio, method, path, **options):
    async def send():
        async with client(studio) as http, http.request(method, path, **options) as response:
            return response.status, await response.text()

    return asyncio.run(send())


@asynccontextmanager
async def dialled(http, studio):
    """A client's end of a call, before it has taken the answer."""
    peer = ice.new_peer()
    try:
        peer.addTransceiver("video", "recvonly")
        channel = peer.createDataChannel("voice")
        with ice.listening_on(["127.0.0.1"]):
            await peer.setLocalDescription()
        offer = {"sdp": peer.localDescription.sdp, "sampleRate": 16000, "size": 256}
        yield peer, channel, await http.post(f"/avatars/{studio.default.id}/calls", json=offer)
    finally:
        await peer.close()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_its_own_host_names_and_origin_are_answered(headers, status):
    assert request(Studio(), "GET", "/settings", headers=headers)[0] == status


def test_an_upload_gives_an_avatar_with_a_preview(photo):
    async def upload():
        async with client(Studio()) as http:
            reply = await (await http.post("/avatars?name=me.png", data=photo.read_bytes())).json()
            return reply, await (await http.get(f"/avatars/{reply['id']}/preview")).read()

    reply, preview = asyncio.run(upload())
    assert (reply["name"], reply["faces"]) == ("me.png", 1)
    assert Image.open(io.BytesIO(preview)).size == (512, 512)


def test_an_unreadable_upload_is_refused_by_name():
    status, text = request(Studio(), "POST", "/avatars?name=notes.txt", data=b"not a picture")
    assert status == 400
    assert text.startswith("notes.txt: ")


def test_an_upload_of_unknown_length_is_cut_off_at_50_mb():
    async def megabytes():
        for _ in range(51):
            yield bytes(1_000_000)

    reply = request(Studio(), "POST", "/avatars?name=big.png", data=megabytes())
    assert reply == (413, "big.png: over the limit of 50 MB")


def test_an_edit_is_rehearsed_and_kept_beside_the_original(studio, avatar):
    async def edit():
        async with client(studio) as http:
            path = f"/avatars/{studio.default.id}"
            landmarks = (await (await http.get(f"{path}/sheet")).json())["landmarks"]
            landmarks["points"] = (avatar.landmarks + 1).tolist()
            frames = await (await http.post(f"{path}/rehearsal", json=landmarks)).read()
            return frames, await (await http.post(f"{path}/edits", json=landmarks)).json()

    jpeg, reply = asyncio.run(edit())
    frames = np.reshape(Image.open(io.BytesIO(jpeg)), (-1, REHEARSAL_SIZE, REHEARSAL_SIZE, 3))
    assert (abs(np.diff(frames.astype(int), axis=0)).max(axis=(1, 2, 3)) > 20).all()
    assert studio.find(reply["id"]).avatar.landmarks == pytest.approx(avatar.landmarks + 1)
    assert studio.default.avatar is avatar


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b'{"kind": "photo", "points": %a}' % ([[1, 1]] * 60), 400), (bytes(10**6), 413)],
    ids=["not JSON", "not a face", "too large"],
)
def test_a_bad_edit_is_refused(studio, body, status):
    assert request(studio, "POST", f"/avatars/{studio.default.id}/edits", data=body)[0] == status


@pytest.mark.parametrize("sent", ["text", "rubbish", "too wide"])
def test_a_camera_that_sends_no_small_jpeg_is_cut_off(sent):
    Image.new("RGB", (4000, 8)).save(wide := io.BytesIO(), "JPEG")
    feed = CameraFeed(session=None)
    feed.receive(None, {"text": "hi", "rubbish": b"hi", "too wide": wide.getvalue()}[sent])
    assert asyncio.run(asyncio.wait_for(feed.run(), PATIENCE)) is None


def test_the_least_recently_used_upload_is_forgotten(studio, avatar):
    for number in range(MAX_UPLOADS + 1):
        studio.keep(Character(str(number), "", avatar, b""))
        studio.find("0")
    assert [number for number in range(MAX_UPLOADS + 1) if not studio.find(str(number))] == [1]
    assert studio.find(studio.default.id)


@pytest.mark.parametrize(
    "offer",
    [
        [],
        {"sdp": "rubbish", "sampleRate": 48000, "size": 256},
        {"sdp": "v=0\r\nm=video x", "sampleRate": 48000, "size": 256},
        {"sdp": "", "sampleRate": "fast", "size": 256},
        {"sdp": "", "sampleRate": 48000, "size": 4096},
        {"sdp": "", "sampleRate": 48000, "size": 256, "driver": "thought"},
    ],
)
def test_a_bad_offer_is_refused(studio, offer):
    assert request(studio, "POST", f"/avatars/{studio.default.id}/calls", json=offer)[0] == 400


def test_a_call_listens_on_loopback_alone_and_one_too_many_is_refused(studio, monkeypatch):
    monkeypatch.setattr(server, "MAX_CALLS", 1)

    async def dial_twice():
        async with (
            client(studio) as http,
            dialled(http, studio) as (_, _, first),
            dialled(http, studio) as (_, _, second),
        ):
            return (await first.json())["sdp"], second.status

    sdp, status = asyncio.run(dial_twice())
    candidates = [line.split() for line in sdp.splitlines() if line.startswith("a=candidate")]
    assert {(words[4], words[7]) for words in candidates} == {("127.0.0.1", "host")}
    assert status == 503


@pytest.mark.parametrize("ending", ["hangs up", "sends rubbish", "never connects"])
def test_a_call_leaves_nothing_behind(studio, monkeypatch, ending):
    sessions = weakref.WeakSet()

    def noted(*arguments, **settings):
        sessions.add(session := Session(*arguments, **settings))
        return session

    studio.session_type = noted
    monkeypatch.setattr(call, "PATIENCE", 0.2 if ending == "never connects" else 2 * PATIENCE)

    def released():
        gc.collect()
        return not sessions

    async def talk(peer, channel, response):
        await peer.setRemoteDescription(
            RTCSessionDescription(**await response.json(), type="answer")
        )
        await until(lambda: channel.readyState == "open")
        picture = asyncio.create_task(peer.getReceivers()[0].track.recv())
        while not picture.done():
            channel.send(np.zeros(640, np.int16).tobytes())
            await asyncio.sleep(0.04)
        assert picture.result().width == 256

    async def place_call():
        async with client(studio) as http:
            await (await http.get("/settings")).read()
            tasks = len(asyncio.all_tasks())
            async with dialled(http, studio) as (peer, channel, response):
                assert response.status == 200
                if ending != "never connects":
                    await talk(peer, channel, response)
                    assert sessions
                if ending == "sends rubbish":
                    channel.send("rubbish")
                    await until(released)
            await until(released)
            await until(lambda: len(asyncio.all_tasks()) <= tasks)

    asyncio.run(place_call())
