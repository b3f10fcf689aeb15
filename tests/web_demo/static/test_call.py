import asyncio
import socket
import time

from playwright.async_api import expect

from lipflap.testing.clients import packet_loss
from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.auth import Tokens
from lipflap.web_demo.server import serve_studio

# As behind a firewall: the page learns of no address at which to reach the server's WebRTC.
NO_UDP = """
const { setRemoteDescription } = RTCPeerConnection.prototype;
RTCPeerConnection.prototype.setRemoteDescription = function ({ type, sdp }) {
  if (!window.hasUdp) sdp = sdp.replace(/a=candidate.*\\r\\n/g, "");
  return setRemoteDescription.call(this, { type, sdp }).then(() => (window.isAnswered = true));
};"""
# Worse than any background tab: the page's own timers never fire.
FREEZE_TIMERS = """() => {
  window.setTimeout = window.setInterval = window.requestAnimationFrame = () => 0;
  HTMLVideoElement.prototype.requestVideoFrameCallback = () => 0;
}"""
TOKEN = "a-token-of-this-test"


def test_where_webrtc_cannot_connect_the_websocket_gets_its_slot_and_is_remembered_for_a_time(
    run_in_studio, monkeypatch
):
    async def call(user):
        page, offers, refusals = user.page, [], []
        page.on("request", lambda it: it.url.endswith("/calls") and offers.append(it))
        page.on("websocket", lambda it: it.on("socketerror", lambda why: refusals.append(why)))
        await user.set_webrtc_timeout(1000)
        await user.click("Start")
        await user.wait_until(lambda: page.evaluate("window.isAnswered"))
        async with page.expect_response("**/calls/*"):  # Stop frees the slot, with no wait.
            await user.click("Stop")
        offers.clear()

        await user.set_webrtc_timeout(0)
        await user.start("WebSocket")
        assert (len(offers), refusals) == (1, [])
        first = await user.wait_until(user.pixels, lambda seen: seen[-1, -16:, 3].any())
        await user.wait_until(user.pixels, lambda seen: abs(seen - first).max() > 20)
        await page.get_by_label("512").check()
        await expect(page.locator("video")).to_have_js_property("videoWidth", 512)

        await page.reload()
        await user.start("WebSocket")
        assert len(offers) == 1

        await user.click("Stop")
        await page.evaluate("window.hasUdp = true")
        await user.set_webrtc_timeout(90)
        await page.clock.set_system_time(time.time() + 2 * 3600)
        await user.start("WebRTC")

    monkeypatch.setattr("lipflap.web_demo.transport.webrtc.CONNECT_TIMEOUT", 1000)
    run_in_studio(call, script=NO_UDP, config=ServerConfig(max_calls=1))


def test_a_call_that_loses_its_udp_says_so_and_goes_on_by_websocket(
    run_in_studio, sessions, monkeypatch
):
    async def call(user):
        await user.page.clock.install()
        await user.set_webrtc_timeout(90)
        await user.start("WebRTC")
        await user.page.clock.pause_at(time.time() + 300)
        path.loss = 1
        await user.expect_text("No signal")
        await user.expect_status("Nothing is coming from the server")
        await expect(user.page.locator("#stats")).to_be_hidden()
        await user.page.clock.fast_forward(6000)
        await user.page.clock.resume()
        await user.expect_live("WebSocket")
        await user.wait_until(lambda: sessions[-1].loud_blocks)
        await user.expect_status("Live. Say something.")

    monkeypatch.setattr("aioice.ice.CONSENT_FAILURES", 1000)  # Only the page frees the slot.
    with packet_loss() as path:
        run_in_studio(call, config=ServerConfig(max_calls=1))


def test_a_page_without_timers_reconnects_by_itself_when_the_server_is_back(open_browser, service):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    async def call():
        async with open_browser(f"http://127.0.0.1:{port}/") as user:
            async with serve_studio(service, port=port):
                await user.page.goto(user.url)
                await user.page.get_by_label("Transparent").check()
                await user.start()
                await user.page.evaluate(FREEZE_TIMERS)
            await user.expect_status("Is lipflap serve still running? Reconnecting")
            service.settings = service.settings.changed(size=320, background="transparent")
            async with serve_studio(service, port=port):
                await user.expect_live()
                await expect(user.page.locator("video")).to_have_js_property("videoHeight", 320)
                first = await user.wait_until(user.pixels, lambda seen: seen[..., 3].any())
                await user.wait_until(user.pixels, lambda seen: abs(seen - first).max() > 20)

    asyncio.run(call())


def test_a_token_is_asked_for_or_taken_out_of_the_address(run_in_studio):
    async def sign_in(user):
        page = user.page
        for token, then in (("wrong", "does not know that token"), (TOKEN, "")):
            await page.get_by_role("dialog").get_by_label("Token").fill(token)
            await user.click("Sign in")
            await expect(page.locator("#login-problem")).to_contain_text(then)
        await user.start()
        overlay = await page.get_by_label("OBS browser source").input_value()
        assert TOKEN not in overlay

        await page.context.clear_cookies()
        await page.goto(overlay.replace("#", "?size=128#"))
        await user.wait_until(lambda: user.pixels("canvas"), lambda seen: seen[..., 3].any())
        await page.goto(f"{user.url}#token={TOKEN}")
        await user.expect_status("Ready")
        assert page.url == user.url

    run_in_studio(sign_in, config=ServerConfig(Tokens({"owner": TOKEN})))
