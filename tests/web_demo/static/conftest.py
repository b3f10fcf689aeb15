"""The pages in a real Chromium, against a real server. Every wait is for a state, not a time."""

import asyncio
import inspect
import os
from contextlib import asynccontextmanager

import numpy as np
import pytest
from playwright.async_api import expect

from lipflap.engine.session import MultiViewSession
from lipflap.testing.browser import NO_CHROMIUM, chromium_page, find_chromium
from lipflap.web_demo.avatar_service import AvatarService
from lipflap.web_demo.server import serve_studio

TIMEOUT = 90  # seconds
expect.set_options(timeout=TIMEOUT * 1000)

READ_PIXELS = """(element) => {
  const context = new OffscreenCanvas(32, 32).getContext("2d");
  context.drawImage(element, 0, 0, 32, 32);
  return [...context.getImageData(0, 0, 32, 32).data];
}"""

# The page's timers run in a worker, out of the reach of Playwright's clock. This sets WebRTC's
# connection timeout, which must not run out because the machine is slow.
SET_WEBRTC_TIMEOUT = """(milliseconds) => {
  window.postToWorker ??= Worker.prototype.postMessage;
  Worker.prototype.postMessage = function (data, ...rest) {
    return postToWorker.call(this, data?.[1] === 3000 ? [data[0], milliseconds] : data, ...rest);
  };
}"""


class StudioPage:
    """A page object: the user's actions on the studio, and waits for what the studio shows."""

    def __init__(self, page, url):
        self.page, self.url = page, url

    async def click(self, name):
        await self.page.get_by_role("button", name=name, exact=True).click()

    async def expect_status(self, text):
        await expect(self.page.get_by_role("status")).to_contain_text(text)

    async def expect_text(self, text):
        await expect(self.page.get_by_text(text, exact=True)).to_be_visible()

    async def set_webrtc_timeout(self, seconds):
        await self.page.evaluate(SET_WEBRTC_TIMEOUT, 1000 * seconds)

    async def start(self, transport=""):
        await self.click("Start")
        await self.expect_live(transport)

    async def expect_live(self, transport=""):
        await expect(self.page.locator("#stats")).to_be_visible()
        await expect(self.page.locator("#stats")).to_contain_text(f"ms · {transport}")

    async def upload(self, file):
        await self.page.get_by_label("Picture", exact=True).set_input_files(file)

    async def saved_avatars(self):
        """The names of the user's own avatars, as the server has them."""
        listing = await (await self.page.request.get(f"{self.url}avatars")).json()
        return [each["name"] for each in listing["saved"]]

    async def stage(self):
        return await (await self.page.request.get(f"{self.url}stage")).json()

    async def confirms_unload(self):
        return await self.page.evaluate(
            "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
        )

    async def pixels(self, selector="#video"):
        """What a video or a canvas shows, as RGBA (32, 32, 4)."""
        return np.reshape(await self.page.locator(selector).evaluate(READ_PIXELS), (32, 32, 4))

    @staticmethod
    async def wait_until(read, predicate=bool):
        async with asyncio.timeout(TIMEOUT):
            while not predicate(value := await got if inspect.isawaitable(got := read()) else got):
                await asyncio.sleep(0.1)
        return value


@pytest.fixture(autouse=True)
def chromium():
    if not find_chromium() and os.environ.get("CI") != "true":
        pytest.skip(NO_CHROMIUM)


@pytest.fixture
def open_browser():
    """Opens a browser, and checks that the page threw no error and contacted no other server."""

    @asynccontextmanager
    async def open_browser(url, script="", **browser):
        async with chromium_page(**browser) as page:
            errors, urls = [], []
            page.set_default_timeout(TIMEOUT * 1000)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: urls.append(request.url))
            await page.add_init_script(script)
            yield StudioPage(page, url)
            assert not errors
            assert all(each.removeprefix("blob:").startswith(url) for each in urls)

    return open_browser


@pytest.fixture(scope="session")
def default_entry(character):
    (service := AvatarService()).add_built_in(character, "Mio", "default")
    return service.gallery[0]


@pytest.fixture
def service(default_entry):
    service = AvatarService()
    service.gallery = [default_entry]
    return service


@pytest.fixture
def sessions(service):
    """The sessions that the server has opened. Each counts its loud audio blocks."""
    opened = []

    class SpySession(MultiViewSession):
        loud_blocks = 0

        async def __aenter__(self):
            opened.append(self)
            return await super().__aenter__()

        async def push(self, pcm, sample_rate):
            self.loud_blocks += bool(abs(pcm).max() > 500)
            await super().push(pcm, sample_rate)

    service.session_type = SpySession
    return opened


@pytest.fixture
def run_in_studio(open_browser, service):
    """Serves `service`, and runs a coroutine function on a `StudioPage` that is open."""

    def run_in_studio(scenario, *, config=None, **browser):
        async def run():
            async with (
                serve_studio(service, config=config) as url,
                open_browser(url, **browser) as user,
            ):
                await user.page.goto(url)
                return await scenario(user)

        return asyncio.run(run())

    return run_in_studio
