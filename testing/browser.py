"""A real Chromium whose fake microphone loops the sample speech."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import Page, async_playwright

from ..engine.arrays import Pixels
from ..engine.errors import InputError
from ..engine.outputs.image import encode_image
from .samples import write_speech_wav

_MICROPHONE_RATE = 48_000
_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)
NO_CHROMIUM = "no Chromium or Chrome was found: install one, or set LIPFLAP_CHROMIUM to its path"


def find_chromium() -> str | None:
    chosen = os.environ.get("LIPFLAP_CHROMIUM")
    return next(filter(None, map(shutil.which, [chosen] if chosen else _BROWSERS)), None)


@asynccontextmanager
async def chromium_page(
    *, allow_microphone: bool = True, camera: Sequence[Pixels] = ()
) -> AsyncIterator[Page]:
    """The fake webcam loops the `camera` images, or else shows a pattern with no face."""
    executable = find_chromium()
    if executable is None:
        raise InputError(NO_CHROMIUM)
    with tempfile.TemporaryDirectory() as folder:
        voice = write_speech_wav(Path(folder, "voice.wav"), _MICROPHONE_RATE)
        switches = [
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={voice}",
            "--use-fake-ui-for-media-stream" if allow_microphone else "--deny-permission-prompts",
            "--disable-gpu",
        ]
        if camera:
            footage = Path(folder, "camera.mjpeg")
            footage.write_bytes(b"".join(encode_image(image, "JPEG") for image in camera))
            switches.append(f"--use-file-for-fake-video-capture={footage}")
        async with (
            async_playwright() as playwright,
            await playwright.chromium.launch(executable_path=executable, args=switches) as browser,
        ):
            yield await browser.new_page()
