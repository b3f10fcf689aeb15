"""What the studio says, and keeps, while the server is away, full, stopping or shared."""

import asyncio

import aiohttp
import pytest
from playwright.async_api import expect
from yarl import URL

from lipflap.testing.clients import packet_loss, websocket_call
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.server import run_server

SMALL = {"size": 32}


@pytest.fixture(autouse=True)
def no_heartbeat(monkeypatch):
    """These tests' own calls are never read, so they answer no ping."""
    monkeypatch.setattr("lipflap.web_demo.transport.websocket.HEARTBEAT", 1000)


def test_a_dead_server_is_not_called_live_and_changes_wait_for_its_return(
    open_browser, service, sessions, fake_rigging
):
    async def lose_server(user):
        page = user.page
        await page.goto(user.url)
        await user.upload({"name": "me.png", "mimeType": "image/png", "buffer": b"me"})
        await expect(page.get_by_role("radio", name="me.png")).to_be_checked()
        await user.set_webrtc_timeout(90)
        async with (
            aiohttp.ClientSession(user.url) as http,
            websocket_call(http, "/overlay/call", settings=SMALL, window=1),
        ):
            await user.start("WebRTC")
            await user.expect_text("Overlay connected")
            path.loss = 1  # A killed server closes no WebRTC call.
            await page.route("**/*", lambda route: route.fulfill(status=502, body="proxy"))
            await user.expect_text("Reconnecting")
        await user.expect_status("The server cannot be reached")
        for stale in ("#stats", "#overlay-connected"):
            await expect(page.locator(stale)).to_be_hidden()

    async def change_meanwhile(user):
        await user.page.unroute("**/*")
        await user.page.get_by_role("radio", name="Mio").check()
        await user.page.get_by_role("radio", name="me.png").check()  # The next server lacks it.
        await user.page.get_by_label("Green screen").check()
        async with user.page.expect_event("requestfailed", lambda it: it.method == "PATCH"):
            await user.click("Mute")
        await user.expect_status("Your changes will be sent when it is back")
        await user.expect_text("Muted")
        assert await user.confirms_unload()
        assert await user.page.locator("#still").evaluate("it => it.hidden || it.naturalWidth")

    async def run():
        first = run_server(service, "127.0.0.1", 0, ServerConfig())
        async with open_browser((await first.__aenter__()).url) as user:
            try:
                await lose_server(user)
            finally:
                await first.__aexit__(None, None, None)
            await change_meanwhile(user)
            path.loss = 0
            async with run_server(service, "127.0.0.1", URL(user.url).port, ServerConfig()):
                await user.expect_live("WebRTC")
                await user.expect_status("There is no avatar")
                await user.expect_status("Live, and muted.")
                settings = (await user.stage())["settings"]
                assert (settings["mute"], settings["background"]) == (True, "#00b140")
                assert sessions[-1].loud_blocks == 0 and not await user.confirms_unload()
                await user.click("Mute")
                await expect(user.page.get_by_role("status")).to_have_text("Live. Say something.")
                await user.wait_until(lambda: sessions[-1].loud_blocks)

    with packet_loss() as path:
        asyncio.run(run())


def test_start_and_the_webcam_wait_for_a_server_that_is_away(run_in_studio):
    async def wait(user):
        page = user.page
        await user.expect_status("Ready")
        await page.context.set_offline(True)
        await user.click("Start")
        await user.expect_status("Is lipflap serve still running? Reconnecting")
        await page.context.set_offline(False)
        await user.expect_live()

        await page.route("**/jpeg-worker.js", lambda route: route.abort(), times=1)
        await page.get_by_label("Both").check()
        await user.expect_text("The webcam sees no face")

    run_in_studio(wait)


def test_on_a_websocket_a_full_a_shared_and_a_stopping_server_are_each_named(open_browser, service):
    async def run():
        async with (
            run_server(service, "127.0.0.1", 0, ServerConfig(max_calls=3)) as server,
            aiohttp.ClientSession(server.url) as http,
            open_browser(server.url, "delete window.RTCPeerConnection") as user,
            websocket_call(http, "/overlay/call", settings=SMALL, window=1),
        ):
            await user.page.goto(user.url)
            async with websocket_call(http, window=1), websocket_call(http, window=1):
                await user.click("Start")
                await user.expect_status("The server is full.")
            await user.expect_live("WebSocket")

            async with websocket_call(http, stage=True, window=1):
                await user.expect_status("Another studio now moves the avatar on air")
            await expect(user.page.get_by_role("status")).to_have_text("Live. Say something.")

            await server.call_router.drain(0)
            await user.expect_status("The server is stopping, and will end this call.")
            await user.expect_text("Ends in 0 s")
            await server.call_router.close()
            await user.expect_status("The server is stopping, and takes no new calls.")

    asyncio.run(run())
