"""Dropping several pictures of one character in the studio."""

from dataclasses import replace

from playwright.async_api import expect

from lipflap.engine import Avatar
from lipflap.web_demo.avatar_service import AvatarEntry

DROP_IMAGES = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) {
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
  }
  dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
GUESS_ROLES = """async (names) => {
  const { guessRoles } = await import("./static/studio/picture-set.js");
  const guesses = guessRoles(names.map((name) => ({ name })), { needsMain: true });
  const describe = ({ file, role, name }) => [file.name, `${role} ${name}`.trim()];
  return Object.fromEntries(guesses.map(describe));
}"""
MARKUP = "<i>大 笑い"


def test_dropped_pictures_become_one_avatar_whose_expressions_have_hotkeys(run_in_studio, sprites):
    async def drop(user):
        page = user.page
        await expect(page.locator("main")).to_have_js_property("inert", False)
        files = [[f"me_{name}.png", list(path.read_bytes())] for name, path in sprites.items()]
        await page.evaluate(DROP_IMAGES, [*files, ["me_notes.png", list(b"not a picture")]])
        await page.get_by_label("Expression of me_laugh.png").fill(MARKUP)
        await user.click("Add")
        await expect(page.locator("#picture-set-problem")).to_contain_text("me_notes.png: ")
        await page.get_by_label("Use of me_notes.png").select_option("Leave out")
        await user.click("Add")
        await expect(page.get_by_role("radio", name="me_normal.png")).to_be_checked()
        assert await user.saved_avatars() == ["me_normal.png"]
        await expect(page.locator("#expressions img")).to_have_count(2)
        await expect(page.locator("i")).to_have_count(0)

        for key, name in (("3", "angry"), ("6", MARKUP)):
            await page.keyboard.press(key)
            await user.wait_until(
                user.stage, lambda stage, n=name: stage["settings"]["expression"] == n
            )
        await page.get_by_role("radio", name="Mio").check()
        await expect(page.get_by_role("button", name=MARKUP)).to_have_count(0)
        await expect(page.get_by_role("button", name="neutral")).to_have_attribute(
            "aria-pressed", "true"
        )

    run_in_studio(drop)


def test_each_pictures_use_is_guessed_from_its_name(run_in_studio):
    sets = [
        {"closed.png": "main", "open.png": "variant"},
        {
            "Aki eyes_open mouth_closed.png": "main",
            "Aki eyes_open mouth_open.png": "variant",
            "Aki eyes_closed mouth_closed.png": "variant",
            "Aki Angry.png": "expression angry",
            "Aki angry-talking.png": "variant angry",
            "Aki happy_open.png": "expression happy open",
        },
        {"怒り.png": "expression 怒り", "通常.png": "main", "通常_口開き.png": "variant"},
    ]

    async def guess(user):
        return [await user.page.evaluate(GUESS_ROLES, list(each)) for each in sets]

    assert run_in_studio(guess) == sets


def test_a_doubtful_main_picture_is_checked_first_and_takes_more_expressions_later(
    run_in_studio, service, expressive, sprites, monkeypatch
):
    def rig_as_doubtful(data, name, avatar_id):
        portrait = replace(expressive.portrait, unsure=True, named_expressions={})
        return AvatarEntry(avatar_id, name, Avatar(portrait), service.gallery[0].preview)

    async def add(user):
        page = user.page
        await expect(page.locator("main")).to_have_js_property("inert", False)
        await user.upload([sprites["normal"], sprites["angry"]])
        await user.click("Add")
        await user.click("Use")
        await expect(page.get_by_role("radio", name="normal.png", exact=True)).to_be_checked()
        assert await user.saved_avatars() == ["normal.png"]
        async with page.expect_file_chooser() as chooser:
            await user.click("Add expressions")
        await (await chooser.value).set_files(sprites["laugh"])
        await user.click("Add")
        await expect(page.get_by_role("radio", name="normal (2).png")).to_be_checked()
        await expect(page.locator("#expressions img")).to_have_count(2)

    monkeypatch.setattr(service, "rig_upload", rig_as_doubtful)
    run_in_studio(add)
