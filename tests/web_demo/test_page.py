"""The page in a real Chromium, against a real server."""

import asyncio
import io
import os
from contextlib import asynccontextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.async_api import expect

from lipflap.benchmarks.browser import NO_CHROMIUM, chromium_page, find_chromium
from lipflap.benchmarks.latency import measure_latency
from lipflap.benchmarks.speech import SPEECH_FILE
from lipflap.engine import Animator, Avatar, Frame, Session, characters
from lipflap.engine.face import layout
from lipflap.engine.face.landmarks import template
from lipflap.engine.outputs.video import write_video
from lipflap.web_demo.server import serving
from lipflap.web_demo.studio import Studio

pytestmark = pytest.mark.skipif(
    not find_chromium() and os.environ.get("CI") != "true", reason=NO_CHROMIUM
)
expect.set_options(timeout=60_000)

# Notes the loudness of each block that goes up, and the mouth in each frame that is shown, with
# the number of blocks sent by then. It resolves when `blocks` have gone.
WATCH_MOUTH = """([left, top, width, height, blocks]) => new Promise((resolve) => {
  const loudness = [], mouths = [];
  const send = RTCDataChannel.prototype.send;
  RTCDataChannel.prototype.send = function (block) {
    send.call(this, block);
    loudness.push(Math.max(...block) / 32768);
    if (loudness.length === blocks) resolve({ loudness, mouths });
  };
  const video = document.querySelector("video");
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  const onFrame = () => {
    video.requestVideoFrameCallback(onFrame);
    canvas.drawImage(video, -left, -top);
    const greens = canvas.getImageData(0, 0, width, height).data.filter((_, i) => i % 4 === 1);
    mouths.push([loudness.length, [...greens]]);
  };
  video.requestVideoFrameCallback(onFrame);
})"""
GIVE_PICTURE = """([gesture, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "pair.png", { type: "image/png" }));
  const Kind = gesture === "drop" ? DragEvent : ClipboardEvent;
  dispatchEvent(new Kind(gesture, { dataTransfer: data, clipboardData: data }));
}"""
FIRST_PIXELS = """async (bytes) => {
  const video = document.createElement("video");
  video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)]));
  await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  canvas.drawImage(video, 0, 0);
  return [...canvas.getImageData(0, 0, video.videoWidth, video.videoHeight).data];
}"""


def mouth_box(avatar):
    """Left, top, width and height of the lips in a call's video, with room for them to part."""
    shown = Avatar.from_pixels(Animator(avatar).still())
    lips = shown.landmarks[np.isin(layout.LANDMARKS, layout.INNER_LIPS)]
    (left, top), width = lips.min(axis=0), np.ptp(lips[:, 0])
    return [int(left), int(top), int(width), int(width / 2)]


@pytest.fixture
def studio(avatar):
    studio = Studio(head=0)
    studio.default = studio.prepare(avatar, "astronaut")
    return studio


@asynccontextmanager
async def opened(studio, **browser):
    async with serving(studio) as url, chromium_page(**browser) as page:
        faults, addresses = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        await page.goto(url)
        yield page
        assert not faults
        assert all(address.startswith(url) for address in addresses)


async def start(page):
    await page.get_by_role("button", name="Start").click()


async def told(page, text):
    await expect(page.get_by_role("status")).to_contain_text(text)


def test_the_mouth_moves_with_the_microphones_speech_and_rests_after_it(photo, avatar):
    box = mouth_box(avatar)

    async def call():
        async with opened(Studio(head=0)) as page:
            await page.get_by_label("Picture", exact=True).set_input_files(photo)
            await told(page, "Ready")
            await start(page)
            await told(page, "Live")
            return await asyncio.wait_for(page.evaluate(WATCH_MOUTH, [*box, 250]), 120)

    seen = asyncio.run(call())
    loud = np.array(seen["loudness"]) > 0.02
    speaking = [mouth for sent, mouth in seen["mouths"] if loud[:sent][-8:].sum() > 5]
    resting = [mouth for sent, mouth in seen["mouths"] if sent > 50 and not loud[:sent][-14:].any()]
    assert len(speaking) > 20
    assert len(resting) > 3
    rest = np.median(resting, axis=0)
    moved, still = (abs(mouths - rest).mean(axis=1) for mouths in (speaking, resting))
    assert np.median(moved) > max(3, 3 * np.median(still))


def test_a_refused_microphone_is_explained_and_a_sound_file_still_plays(studio):
    async def call():
        async with opened(studio, allow_microphone=False) as page:
            await start(page)
            await told(page, "The microphone was refused")
            await page.get_by_label("Sound file").check()
            await page.get_by_label("Sound to play").set_input_files(SPEECH_FILE)
            await start(page)
            await told(page, "Playing speech.opus")
            await expect(page.locator("video")).to_have_js_property("videoWidth", 256)
            await page.get_by_label("512").check()
            await expect(page.locator("video")).to_have_js_property("videoWidth", 512)

    asyncio.run(call())


def test_a_dropped_call_is_explained(studio):
    async def call():
        async with chromium_page() as page:
            async with serving(studio) as url:
                await page.goto(url)
                await start(page)
                await told(page, "Live")
            await told(page, "The call dropped")
            await start(page)
            await told(page, "The server cannot be reached")

    asyncio.run(call())


@pytest.mark.parametrize("gesture", ["drop", "paste"])
def test_a_picture_can_be_dropped_or_pasted_and_a_choice_among_faces_is_told(two_faces, gesture):
    async def give():
        async with opened(Studio()) as page:
            await page.evaluate(GIVE_PICTURE, [gesture, list(two_faces.read_bytes())])
            await told(page, "Found 2 faces and took the largest")
            await expect(page.get_by_alt_text("The chosen face")).to_be_visible()

    asyncio.run(give())


def test_a_bad_picture_is_explained_and_markup_in_its_name_stays_text(studio):
    name = "<img src=x><b>bold.png"

    async def upload():
        async with opened(studio) as page:
            file = {"name": name, "mimeType": "image/png", "buffer": b"not a picture"}
            await page.get_by_label("Picture", exact=True).set_input_files(file)
            await told(page, f"{name}: ")
            await expect(page.locator("#message *")).to_have_count(0)

    asyncio.run(upload())


def test_the_webcam_moves_one_of_our_characters_alone_or_with_the_voice(footage):
    studio, sessions = Studio(), []
    studio.fill_gallery()

    def noted(avatar, **settings):
        sessions.append((avatar, settings["lips"], session := Session(avatar, **settings)))
        return session

    studio.session_type = noted

    async def until_seen(calls):
        while len(sessions) < calls or not sessions[-1][-1].sees_face:
            await asyncio.sleep(0.1)

    async def call():
        async with asyncio.timeout(180), opened(studio, camera=footage) as page:
            await page.get_by_role("radio", name=characters.NAMES[1]).check()
            await page.get_by_label("Webcam").check()
            await start(page)
            await told(page, "Live")
            await until_seen(1)
            await expect(page.get_by_text("The webcam sees no face")).to_be_hidden()
            await page.get_by_label("Both").check()
            await until_seen(2)
            await told(page, "Live")

    asyncio.run(call())
    chosen = studio.gallery[1].avatar
    assert [each[:2] for each in sessions] == [(chosen, "camera"), (chosen, "voice")]


def test_a_webcam_that_shows_no_face_is_told(studio):
    async def call():
        async with opened(studio) as page:
            await page.get_by_label("Webcam").check()
            await start(page)
            await expect(page.get_by_text("The webcam sees no face")).to_be_visible()

    asyncio.run(call())


def test_a_picture_with_no_face_opens_the_editor_whose_edits_are_saved():
    Image.new("RGB", (400, 300), "skyblue").save(file := io.BytesIO(), "PNG")
    upload = {"name": "sky.png", "mimeType": "image/png", "buffer": file.getvalue()}
    expected = template(400, 300).points

    async def drag(page, point, by):
        box = await page.locator("#original").bounding_box()
        zoom = box["width"] / 400
        start = np.array([box["x"], box["y"]]) + (point + 0.5) * zoom
        await page.mouse.move(*start)
        await page.mouse.down()
        await page.mouse.move(*(start + np.multiply(by, zoom)), steps=2)
        await page.mouse.up()

    async def edit():
        async with opened(Studio()) as page:
            await page.get_by_label("Picture", exact=True).set_input_files(upload)
            await expect(page.get_by_role("dialog")).to_contain_text("No face was found")
            await drag(page, expected[layout.LANDMARK_NOSE] + (30, 5), (20, 10))  # the whole face
            expected[:] += (20, 10)
            await page.get_by_role("button", name="Zoom in").click()
            await drag(page, expected[layout.LANDMARK_NOSE], (0, -6))
            expected[layout.LANDMARK_NOSE] += (0, -6)

            await drag(page, expected[layout.LANDMARK_MOUTH[0]] + (11, 0), (0, -90))
            await page.keyboard.press("Control+z")
            await page.get_by_label("Photo", exact=True).check()
            await expect(page.locator("#note.problem")).to_be_visible()
            await page.get_by_role("button", name="Undo").click()
            await expect(page.locator("#note.problem")).to_be_hidden()

            await page.get_by_label("Left brow").check()
            await page.locator("#points").press("Shift+ArrowUp")
            async with page.expect_download() as download:
                await page.get_by_role("button", name="Save .avatar").click()
            assert (await download.value).suggested_filename == "sky.avatar"
            saved = Avatar.load(await (await download.value).path())
            await page.get_by_role("button", name="Use").click()
            await told(page, "Ready")
            return saved

    moved = asyncio.run(edit()).landmarks - expected
    brow = layout.LANDMARK_BROWS[0]
    assert (moved[brow, 1] < -2).all()
    assert abs(np.delete(moved, brow, axis=0)).max() < 0.7


def test_chromium_shows_a_webms_transparency(character, tmp_path):
    image = Animator(character, size=96).still()
    write_video(tmp_path / "out.webm", [Frame(image, np.zeros(640, np.int16), 16000, 0)])

    async def play():
        async with asyncio.timeout(60), chromium_page() as page:
            return await page.evaluate(FIRST_PIXELS, list((tmp_path / "out.webm").read_bytes()))

    shown = np.reshape(asyncio.run(play()), image.shape)
    assert abs(shown[..., 3] - image[..., 3]).mean() < 2
    edge = (image[..., 3] > 64) & (image[..., 3] < 255)
    assert abs((shown - image)[edge, :3].mean()) < 5


def test_the_latency_benchmark_finds_no_frame_shown_before_its_look_ahead_was_spoken(avatar):
    latency = measure_latency(avatar, seconds=3)
    assert 70 < latency.median <= latency.p95
    assert 0 < latency.shown <= 1
