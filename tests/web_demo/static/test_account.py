import asyncio

from playwright.async_api import expect

from lipflap.web_demo.app_state import ServerConfig
from lipflap.web_demo.auth import Tokens
from lipflap.web_demo.server import serve_studio

HOSTING = ServerConfig(Tokens({user: user * 8 for user in ("ann", "bob")}))


async def sign_in(user, name):
    await user.page.get_by_role("dialog").get_by_label("Token").fill(name * 8)
    await user.click("Sign in")


async def expect_signed_in(user, name):
    await expect(user.page.get_by_title("Signed in")).to_have_text(name)
    await expect(user.page.locator("main")).to_have_js_property("inert", False)


async def expect_login_prompt(user):
    await expect(user.page.get_by_role("heading", name="needs a token")).to_be_visible()
    await expect(user.page.locator("#gallery")).to_be_hidden()


def test_each_user_sees_only_their_own_studio_on_a_shared_browser(
    open_browser, service, fake_rigging
):
    async def share():
        async with (
            serve_studio(service, config=HOSTING) as url,
            serve_studio(service, config=HOSTING) as other_url,
            open_browser(url) as user,
        ):
            page, elsewhere = user.page, user.page.request
            await page.goto(f"{url}#token={'ann' * 8}")
            await expect_signed_in(user, "ann")
            await user.upload({"name": "anns.png", "mimeType": "image/png", "buffer": b"ann"})
            await expect(page.get_by_role("radio", name="anns.png")).to_be_checked()
            bob = {"Authorization": f"Bearer {'bob' * 8}"}
            await elsewhere.post(f"{other_url}login", headers=bob)
            for address, name in ((url, "ann"), (other_url, "bob")):
                assert (await (await elsewhere.get(f"{address}config")).json())["user"] == name

            await user.start()
            await elsewhere.post(f"{url}login", headers=bob)  # as in another tab
            await expect_login_prompt(user)
            await expect(page.locator("#start")).to_have_text("Start")
            await sign_in(user, "bob")
            await expect_signed_in(user, "bob")
            await expect(page.locator("#gallery input")).to_have_count(1)
            assert "anns.png" not in await page.content()

            await page.goto(f"{url}#token={'eve' * 8}")  # a revoked link, beside Bob's cookie
            await expect(page.locator("#login-problem")).to_contain_text("does not know")
            await expect_login_prompt(user)
            await sign_in(user, "ann")
            await expect_signed_in(user, "ann")

            await user.click("Sign out")
            await expect_login_prompt(user)
            assert "anns.png" not in await page.content()
            statuses = [(await elsewhere.get(f"{each}stage")).status for each in (url, other_url)]
            assert statuses == [401, 200]

    asyncio.run(share())
