import asyncio
import io

import numpy as np
from PIL import Image
from playwright.async_api import expect
from yarl import URL

from lipflap.engine import Animator, Frame
from lipflap.engine.outputs.video import write_video
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.auth import Tokens
from lipflap.web_demo.server import serve_studio

TOKEN = "a-token-of-this-test"
# These three do what OBS's browser plugin does.
HIDDEN_IN_OBS = """
window.obsstudio = {};
Object.defineProperty(document, "hidden", { value: true });"""
SET_VISIBLE = """(visible) => {
  dispatchEvent(new CustomEvent("obsSourceVisibleChanged", { detail: { visible } }));
}"""
ADD_CUSTOM_CSS = """(textContent) => {
  document.head.append(Object.assign(document.createElement("style"), { textContent }));
}"""
IS_CACHED = """async () => Boolean(
  (await navigator.serviceWorker.getRegistration())?.active && (await caches.match("overlay"))
)"""
FIRST_PIXELS = """async (bytes) => {
  const video = document.createElement("video");
  video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)]));
  await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  canvas.drawImage(video, 0, 0);
  return [...canvas.getImageData(0, 0, video.videoWidth, video.videoHeight).data];
}"""


async def has_width(page, width):
    await expect(page.locator("canvas")).to_have_js_property("width", width)


def test_the_overlay_is_the_whole_avatar_with_its_own_alpha(run_in_studio, service, character):
    service.settings = service.settings.changed(background="#00b140", zoom=2, head=0, blinks=0)

    async def check(user):
        await user.expect_status("Ready")
        await user.page.set_viewport_size({"width": 1024, "height": 1024})
        await user.page.goto(await user.page.get_by_label("OBS browser source").input_value())
        await has_width(user.page, 1024)
        return await user.page.screenshot(omit_background=True)

    shown = np.asarray(Image.open(io.BytesIO(run_in_studio(check))), int)
    off, alpha = abs(shown - character.picture), character.picture[..., 3]
    assert off[..., 3].mean() < 0.5
    assert off[alpha == 255, :3].mean() < 3
    assert off[(alpha > 64) & (alpha < 192), :3].mean() < 20


def test_the_overlay_connects_by_itself_after_a_restart_and_if_obs_starts_first(
    open_browser, service
):
    async def check():
        first = serve_studio(service)
        url = await first.__aenter__()
        async with open_browser(url) as user:
            await user.page.goto(f"{url}overlay?size=128")
            await has_width(user.page, 128)
            await user.wait_until(lambda: user.page.evaluate(IS_CACHED))
            await first.__aexit__(None, None, None)

            async with serve_studio(service, port=URL(url).port):
                await user.wait_until(user.stage, lambda stage: stage["overlays"] == 1)

            await user.page.goto("about:blank")
            await user.page.goto(f"{url}overlay?size=200")
            assert not (await user.pixels("canvas")).any()
            async with serve_studio(service, port=URL(url).port):
                await has_width(user.page, 200)

    asyncio.run(check())


def test_in_obs_any_address_shows_custom_css_applies_and_a_hidden_source_hangs_up(run_in_studio):
    async def check(user):
        await user.page.request.post(
            f"{user.url}login", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        await user.page.reload()
        await user.expect_status("Ready")
        address = await user.page.get_by_label("OBS browser source").input_value()
        source = await user.page.context.browser.new_page()
        obs, connected = type(user)(source, user.url), user.page.get_by_text("Overlay connected")
        sockets = []
        source.on("websocket", lambda it: sockets.append(it))
        await source.add_init_script(HIDDEN_IN_OBS)
        query = "?v=2&aspect=16:9&zoom=.8&background=#00b140&framing=<i>"
        await source.goto(f"{address.replace('#', f'{query}#')}&size=160")
        await source.evaluate(ADD_CUSTOM_CSS, "canvas { opacity: 0.5; }")
        await expect(source.locator("canvas")).to_have_css("opacity", "0.5")
        assert not sockets

        await source.evaluate(SET_VISIBLE, True)
        await expect(source.locator("canvas")).to_have_js_property("height", 90)
        assert abs((await obs.pixels("canvas"))[0, 0] - (0, 177, 64, 255)).max() < 6
        await expect(connected).to_be_visible()
        await expect(user.page.locator("#overlay-problems")).to_contain_text("not '<i>'")
        await user.expect_text("Overlay: see Send to")

        await source.evaluate(SET_VISIBLE, False)
        await expect(connected).to_be_hidden()
        await expect(user.page.locator("#overlay-problems")).to_be_hidden()
        assert not (await obs.pixels("canvas")).any()
        await source.evaluate(SET_VISIBLE, True)
        await user.wait_until(lambda: obs.pixels("canvas"), np.any)

    run_in_studio(check, config=ServerConfig(Tokens({"owner": TOKEN})))


def test_chromium_shows_a_webms_transparency(run_in_studio, character, tmp_path):
    image = Animator(character, size=96).still()
    write_video(tmp_path / "out.webm", [Frame(image, np.zeros(640, np.int16), 16000, 0)])
    data = list((tmp_path / "out.webm").read_bytes())
    shown = np.reshape(
        run_in_studio(lambda user: user.page.evaluate(FIRST_PIXELS, data)), image.shape
    )
    assert abs(shown[..., 3] - image[..., 3]).mean() < 2
    edge = (image[..., 3] > 64) & (image[..., 3] < 255)
    assert abs((shown - image)[edge, :3].mean()) < 5
