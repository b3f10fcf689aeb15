"""Microphones, webcams and sound files, as they come and go during a call."""

import wave

import numpy as np
from playwright.async_api import expect

# Chromium's fake devices cannot be unplugged. `plug(kinds, false)` does what the standard says of
# that: their tracks end, they are no longer listed or opened, and `devicechange` fires.
HOTPLUG = """
const { mediaDevices } = navigator;
const [unplugged, tracks] = [(window.unplugged = new Set()), (window.tracks = [])];
const [open, list] = ["getUserMedia", "enumerateDevices"].map((name) =>
  mediaDevices[name].bind(mediaDevices),
);
mediaDevices.getUserMedia = async (constraints) => {
  if (unplugged.has(Object.keys(constraints)[0])) throw new DOMException("", "NotFoundError");
  await window.answer; // to a permission prompt
  const stream = await open(constraints);
  tracks.push(...stream.getTracks());
  return stream;
};
mediaDevices.enumerateDevices = async () =>
  (await list()).filter(({ kind }) => !unplugged.has(kind.slice(0, 5)));
window.plug = (kinds, isIn) => {
  for (const kind of kinds) unplugged[isIn ? "delete" : "add"](kind);
  for (const track of tracks) {
    if (!unplugged.has(track.kind) || track.readyState === "ended") continue;
    track.stop();
    track.dispatchEvent(new Event("ended"));
  }
  mediaDevices.dispatchEvent(new Event("devicechange"));
};"""
# PulseAudio ends no track when its last source goes, and Chromium fires no event.
UNPLUG_IN_SILENCE = "unplugged.add('audio')"
OPEN_TRACKS = (
    """() => tracks.filter((each) => each.readyState === "live").map((each) => each.label)"""
)


def test_refused_devices_are_named_a_file_plays_and_stops_and_they_work_once_allowed(
    run_in_studio, sessions, tmp_path
):
    with wave.open(str(file := tmp_path / "tone.wav"), "wb") as sound:  # It outlasts any wait.
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((8000 * np.sin(np.arange(8000 * 120) / 5)).astype("<i2"))

    async def call(user):
        page, meter = user.page, user.page.get_by_role("meter")
        microphone = page.get_by_label("Microphone", exact=True)
        await page.get_by_label("Both").check()
        await user.start()
        await user.expect_status("The microphone was refused")
        await user.expect_status("The webcam was refused")
        for text in ("No microphone", "No webcam", "Try again"):
            await user.expect_text(text)
        await expect(page.get_by_role("status")).not_to_contain_text("Say something")

        await page.evaluate("void (window.answer = new Promise((go) => (window.dismiss = go)))")
        await user.click("Try again")
        await expect(page.get_by_role("status")).to_have_text("Waiting for your devices…")
        await page.evaluate("dismiss()")
        await user.expect_text("Try again")

        await page.context.grant_permissions(["camera"])
        await user.expect_text("The webcam sees no face")
        await page.get_by_label("Voice", exact=True).check()
        await microphone.select_option(label="Sound file")
        await user.expect_status("Choose a sound file to play")
        await page.get_by_label("Webcam").check()
        await page.get_by_label("Sound to play").set_input_files(file)  # as a drop does
        await user.expect_status("Playing tone.wav")
        await user.wait_until(lambda: sessions[-1].loud_blocks)
        await user.click("Stop file")
        await user.expect_status("The sound file is stopped")
        await expect(meter).to_have_attribute("aria-valuenow", "-60")
        await user.click("Stop")
        await user.click("Play file")  # It starts a call too.
        await user.expect_status("Playing tone.wav")

        await microphone.select_option(label="Default microphone")
        await user.expect_status("The microphone was refused")
        await page.context.grant_permissions(["microphone"])
        await expect(page.get_by_role("status")).to_have_text("Live. Say something.")
        before = sessions[-1].loud_blocks
        await user.wait_until(lambda: sessions[-1].loud_blocks > before + 5)

    run_in_studio(call, script=HOTPLUG, allow_microphone=False)


def test_a_webcam_call_outlasts_a_snapshot_and_the_unplugging_of_both_devices(
    run_in_studio, sessions, footage
):
    async def call(user):
        page = user.page
        await page.get_by_label("Both").check()
        await user.start()
        await page.get_by_label("Microphone", exact=True).select_option(label="Fake Audio Input 2")
        await user.wait_until(lambda: sessions[-1].sees_face)
        await user.click("Snapshot")
        await user.click("Take it")
        await expect(page.get_by_role("radio", name="Snapshot.jpg")).to_be_checked()
        await user.wait_until(
            lambda: sessions[-1].avatar.kind == "photo" and sessions[-1].sees_face
        )
        before = await user.wait_until(
            lambda: page.evaluate(OPEN_TRACKS), lambda now: len(now) == 2
        )
        assert "Fake Audio Input 2" in before

        await page.evaluate("plug(['audio', 'video'], false)")
        await user.expect_status("No microphone was found")
        await user.expect_status("No webcam was found")
        await user.wait_until(lambda: not sessions[-1].sees_face)
        await expect(page.get_by_role("button", name="Recentre")).to_be_disabled()
        await user.expect_live()

        loud = sessions[-1].loud_blocks
        await page.evaluate("plug(['audio', 'video'], true)")
        await expect(page.get_by_role("status")).to_have_text("Live. Say something.")
        await user.wait_until(
            lambda: sessions[-1].sees_face and sessions[-1].loud_blocks > loud + 5
        )
        await user.wait_until(lambda: page.evaluate(OPEN_TRACKS), lambda now: {*now} == {*before})

        await page.get_by_label("Webcam").check()
        await user.expect_status("The webcam moves the avatar")
        await user.wait_until(lambda: sessions[-1].settings.lips == "camera")
        await page.keyboard.press("c")
        await user.expect_status("Recentred.")
        await page.get_by_label("Voice", exact=True).check()  # One click, though it ends a notice.
        await page.get_by_label("Microphone", exact=True).select_option(label="Default microphone")
        await expect(page.get_by_role("status")).to_have_text("Live. Say something.")
        await page.evaluate(UNPLUG_IN_SILENCE)
        await user.expect_text("No microphone")
        await user.click("Stop")
        assert await page.evaluate(OPEN_TRACKS) == []

    run_in_studio(call, script=HOTPLUG, camera=footage)
