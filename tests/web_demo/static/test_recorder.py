"""The recordings that the studio downloads, as FFmpeg decodes them."""

from dataclasses import dataclass

import av
import numpy as np
import pytest
from playwright.async_api import expect

GREEN, GREY = (0, 177, 64, 255), (240, 240, 240, 255)
NO_H264 = """() => {
  const { isTypeSupported } = MediaRecorder;
  MediaRecorder.isTypeSupported = (type) => !type.includes("mp4") && isTypeSupported(type);
}"""
# Counts the images that the recorder's canvas is given from now on.
WAIT_FOR_DRAWS = """(count) => new Promise((resolve) => {
  const { prototype } = CanvasRenderingContext2D, { drawImage } = prototype;
  prototype.drawImage = function (source, ...place) {
    drawImage.call(this, source, ...place);
    if (place.length === 4 && --count === 0) resolve((prototype.drawImage = drawImage) && null);
  };
})"""
RECORD_CHANNELS = """
const { createDataChannel } = RTCPeerConnection.prototype, channels = (window.channels = []);
RTCPeerConnection.prototype.createDataChannel = function (...given) {
  channels.push(createDataChannel.apply(this, given));
  return channels.at(-1);
};"""
PRESS_TWICE = """async () => {
  const button = document.getElementById("record");
  button.click();
  while (document.getElementById("recording-badge").hidden) await null;
  button.click();
}"""


@dataclass
class Recording:
    codecs: list[str]
    duration: float | None  # seconds, as the file states them
    last_time: float  # of a picture
    images: np.ndarray  # (n, height, width, 4)
    audio: np.ndarray

    def shows(self, colour):
        """Whether the top left corner has this colour in any picture."""
        return (abs(self.images[:, 2, 2].astype(int) - colour).max(axis=1) < 6).any()


def decode_recording(path):
    with av.open(path) as file:
        codecs = [stream.name for stream in file.streams]
        duration = file.duration and file.duration / av.time_base
        last_time = max(frame.time for frame in file.decode(video=0))
    with av.open(path) as file:
        decoder = file.streams.video[0].codec_context
        if decoder.name == "vp9":  # FFmpeg's own decoder drops the alpha.
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in file.demux(video=0) for frame in decoder.decode(packet)]
        images = np.array([frame.to_ndarray(format="rgba") for frame in frames])
    with av.open(path) as file:
        audio = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
    return Recording(codecs, duration, last_time, images, audio)


async def click_and_download(user, button):
    async with user.page.expect_download() as download:
        await user.click(button)
    await user.expect_status(f"Saved {(await download.value).suggested_filename}.")
    return decode_recording(await (await download.value).path())


async def choose_green(user):
    await user.page.get_by_label("Green screen").check()
    await user.wait_until(user.pixels, lambda seen: abs(seen[0, 0] - GREEN).max() < 6)


async def green_then_transparent(user, sessions):
    """Records both, and some speech."""
    page = user.page
    await choose_green(user)
    await page.get_by_role("button", name="Record").dblclick()  # which is one press
    await expect(page.locator("#recording-badge")).to_be_visible()
    loud = sessions[-1].loud_blocks
    await page.evaluate(WAIT_FOR_DRAWS, 12)
    await page.get_by_label("Transparent").check()
    await page.get_by_label("512").check()
    await expect(page.locator("video")).to_have_js_property("videoWidth", 512)
    await user.wait_until(user.pixels, lambda seen: seen[0, 0, 3] == 0 and seen[..., 3].any())
    await user.wait_until(lambda: sessions[-1].loud_blocks > loud + 10)
    await page.evaluate(WAIT_FOR_DRAWS, 12)


async def drop_the_call(user):
    """Its channel closes, and two more attempts fail. The page's video is black meanwhile."""
    page = user.page
    await page.route("**/config", lambda route: route.abort(), times=2)
    await page.evaluate("channels.forEach((channel) => channel.close())")
    await user.expect_text("Reconnecting")
    await user.expect_live()


def assert_complete(recording):
    assert recording.last_time <= recording.duration == pytest.approx(recording.last_time, abs=2)
    assert recording.images.shape[1:] == (256, 256, 4)  # the size at its start
    assert recording.shows(GREEN) and not recording.shows((0, 0, 0, 255))
    assert recording.images[-1, 128, 128, 3] > 247
    assert abs(recording.audio).max() > 0.01


def test_an_mp4_has_its_duration_colours_and_sound_and_an_empty_one_is_not_saved(
    run_in_studio, sessions
):
    async def record(user):
        downloads = []
        user.page.on("download", lambda it: downloads.append(it))
        await user.set_webrtc_timeout(90)
        await user.start("WebRTC")
        await user.wait_until(user.pixels, np.any)
        await user.page.evaluate(PRESS_TWICE)
        await user.expect_status("Nothing was recorded")
        await green_then_transparent(user, sessions)
        await user.expect_status("cannot hold transparency")
        await choose_green(user)
        await drop_the_call(user)
        recording = await click_and_download(user, "Stop")
        assert len(downloads) == 1
        return recording

    assert_complete(recording := run_in_studio(record, script=RECORD_CHANNELS))
    assert recording.codecs == ["h264", "aac"] and recording.shows(GREY)


def test_a_webm_has_them_too_with_alpha_and_is_saved_even_with_no_server(run_in_studio, sessions):
    async def record(user):
        page = user.page
        await page.get_by_label("Transparent").check()
        await user.start()
        await user.wait_until(user.pixels, lambda seen: seen[0, 0, 3] == 0 and seen[..., 3].any())
        await page.route("**/recordings", lambda route: route.abort(), times=1)
        await page.keyboard.press("r")
        await page.evaluate(WAIT_FOR_DRAWS, 15)
        unfinished = await click_and_download(user, "Record")
        await user.expect_status("may show no duration: the server was away")
        await page.evaluate(NO_H264)
        await green_then_transparent(user, sessions)
        return unfinished, await click_and_download(user, "Record")

    unfinished, recording = run_in_studio(record)
    assert_complete(recording)
    for each in (unfinished, recording):
        assert each.codecs == ["vp9", "opus"]
        assert each.images[-1, 2, 2, 3] < 8 < 247 < each.images[-1, 128, 128, 3]
