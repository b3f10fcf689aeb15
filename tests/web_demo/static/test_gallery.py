import asyncio

import numpy as np
from PIL import Image
from playwright.async_api import expect

from lipflap.testing.psd_files import write_psd
from lipflap.web_demo.avatar_service import content_id
from lipflap.web_demo.library import AvatarLibrary

DROP_OR_PASTE_IMAGE = """([gesture, name, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
  const Kind = gesture === "drop" ? DragEvent : ClipboardEvent;
  dispatchEvent(new Kind(gesture, { dataTransfer: data, clipboardData: data }));
}"""
IS_ON_TOP = """(element) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  const isOnTop = (at) => element.contains(document.elementFromPoint(x + width / 2, at));
  return [y + 2, y + height - 2].every(isOnTop);
}"""
MARKUP = "<img src=x><i>\"bold'.png"


def test_a_dropped_picture_is_kept_until_deleted_and_markup_in_a_name_stays_text(
    run_in_studio, two_faces
):
    async def upload(user):
        page = user.page
        await expect(page.locator("main")).to_have_js_property("inert", False)
        await page.evaluate(DROP_OR_PASTE_IMAGE, ["paste", MARKUP, list(b"not a picture")])
        await user.expect_status(f"{MARKUP}: ")
        await expect(page.locator("#message p *")).to_have_count(0)

        await page.evaluate(DROP_OR_PASTE_IMAGE, ["drop", MARKUP, list(two_faces.read_bytes())])
        await user.expect_status("Found 2 faces and took the largest")
        await user.wait_until(user.stage, lambda stage: stage["avatar"] != "default")
        await page.reload()
        await expect(page.get_by_role("radio", name=MARKUP)).to_be_checked()
        await expect(page.locator("#selected-name")).to_have_text(MARKUP)
        await expect(page.locator("i, img[src=x]")).to_have_count(0)

        page.once("dialog", lambda question: question.accept())
        await user.click("Delete")
        await user.expect_status(f"Deleted {MARKUP}")
        await expect(page.locator("#gallery input")).to_have_count(1)
        await expect(page.get_by_role("radio", name="Mio")).to_be_checked()

    run_in_studio(upload)


def test_on_air_no_paste_is_shown_or_kept_before_use(run_in_studio, fake_rigging):
    async def paste(user):
        page, editor = user.page, user.page.locator("#editor")
        overlay = await page.context.browser.new_page()
        await overlay.goto(f"{user.url}overlay?size=32")
        await expect(page.get_by_text("Overlay connected")).to_be_visible()
        for data, advice in (
            (b"faceless", "No face"),
            (b"doubtful", "in doubt"),
            (b"me", "on air"),
        ):
            await page.evaluate(DROP_OR_PASTE_IMAGE, ["paste", "image.png", list(data)])
            await expect(editor).to_contain_text(advice)
            assert ((await user.stage())["avatar"], await user.saved_avatars()) == ("default", [])
            await user.click("Cancel")
            await user.expect_status("image.png was not kept")
        assert ((await user.stage())["avatar"], await user.saved_avatars()) == ("default", [])
        await page.evaluate(DROP_OR_PASTE_IMAGE, ["paste", "image.png", list(b"me")])
        await user.click("Use")
        await expect(page.get_by_role("radio", name="image.png")).to_be_checked()

    run_in_studio(paste)


def test_a_faceless_picture_that_was_saved_earlier_can_be_deleted_without_going_on_air(
    run_in_studio, service, fake_rigging, tmp_path
):
    service.folder = tmp_path
    library = AvatarLibrary(service, tmp_path / "user-owner" / "avatars")
    asyncio.run(
        library.save(service.rig_upload(b"faceless", "private.png", content_id(b"faceless")))
    )

    async def delete(user):
        user.page.once("dialog", lambda question: question.accept())
        await user.page.get_by_role("radio", name="private.png").click()
        await expect(user.page.locator("#editor")).to_be_visible()
        assert (await user.stage())["avatar"] == "default"
        await user.click("Cancel")
        await user.expect_status("Deleted private.png")

    run_in_studio(delete)
    assert library.list_saved() == []


def test_the_gallery_follows_other_tabs_scrolls_to_the_choice_and_renames(
    run_in_studio, fake_rigging
):
    async def check(user):
        page, elsewhere, choices = user.page, user.page.request, user.page.locator("#gallery input")
        replies = [
            await elsewhere.post(f"{user.url}avatars?name={n}", data=f"{n}") for n in range(12)
        ]
        ids = [(await reply.json())["id"] for reply in replies]
        await elsewhere.patch(f"{user.url}stage", data={"avatar": ids[-1]})
        await page.reload()
        await expect(page.get_by_role("radio", name="11")).to_be_in_viewport(ratio=0.99)
        await elsewhere.delete(f"{user.url}avatars/{ids[0]}")
        await expect(choices).to_have_count(12)
        await expect(page.get_by_role("radio", name="11")).to_be_in_viewport(ratio=0.99)

        await user.click("Rename")
        await page.keyboard.type(f"{MARKUP}m1\n")
        await expect(page.get_by_role("radio", name=f"{MARKUP}m1")).to_be_checked()
        await expect(page.locator("i, img[src=x]")).to_have_count(0)
        assert not (await user.stage())["settings"]["mute"]

    run_in_studio(check)


def test_on_a_phone_an_uploads_error_is_in_view(run_in_studio):
    async def upload(user):
        await user.page.set_viewport_size({"width": 360, "height": 640})
        await user.expect_status("Ready")
        await user.page.get_by_text("Upload").evaluate(
            "(it) => it.scrollIntoView({ block: 'center' })"
        )
        await user.upload({"name": "notes.png", "mimeType": "image/png", "buffer": b"no picture"})
        await user.expect_status("notes.png: ")
        return await user.page.get_by_role("status").evaluate(IS_ON_TOP)

    assert run_in_studio(upload)


def test_an_uploaded_psd_goes_on_the_stage(run_in_studio, photo):
    pixels = np.asarray(Image.open(photo))
    data = write_psd(pixels.shape[1::-1], [], pixels)

    async def upload(user):
        await user.upload({"name": "me.psd", "mimeType": "application/x-photoshop", "buffer": data})
        await expect(user.page.get_by_role("radio", name="me.psd")).to_be_checked()
        await user.wait_until(user.stage, lambda stage: stage["avatar"] == content_id(data))

    run_in_studio(upload)
