import platform

import numpy as np
import pytest
from pyvirtualcam.util import decode_fourcc

from lipflap.engine import Animator, InputError, Settings
from lipflap.engine.devices import virtual_camera
from lipflap.engine.devices.virtual_camera import VirtualCamera

# The words of pyvirtualcam's own backends.
NO_LOOPBACK = "No v4l2 loopback device found at /dev/video[0-99]."
NO_OBS = "OBS Virtual Camera device not found! Did you install OBS?"
NO_UNITY = "\n'unitycapture' backend: No camera registered. Did you install any camera?"
NOT_STARTED = "virtual camera output could not be started"


@pytest.mark.parametrize(("asked", "size"), [(1280, (1280, 720)), (500, (512, 288))])
def test_the_frame_is_16_by_9_with_even_sides_at_25_fps(driver, asked, size):
    with VirtualCamera(asked):
        assert (driver.opened.width, driver.opened.height, driver.opened.fps) == (*size, 25)
    assert driver.closed


def test_a_square_image_keeps_its_shape_and_its_colours(driver):
    with VirtualCamera(640) as camera:
        camera.send(np.full((256, 256, 3), (200, 100, 0), np.uint8))
    (frame,) = driver.frames
    assert decode_fourcc(driver.opened.fourcc) == "raw "
    assert (frame[:, 140:500] == (200, 100, 0)).all()
    assert not frame[:, :140].any() and not frame[:, 500:].any()


def test_fitted_settings_fill_the_frame_and_need_no_compositing(driver, character):
    with VirtualCamera(640) as camera:
        settings = camera.fit_settings(Settings(), character)
    animator = Animator(character, settings)
    frame = next(iter(animator.feed(np.zeros(1600, np.int16), 16000)))
    assert frame.image.shape == (360, 640, 3)


def test_transparency_reaches_a_driver_that_takes_it(driver):
    image = np.full((180, 320, 4), (1, 2, 3, 4), np.uint8)
    with VirtualCamera(320, alpha=True) as camera:
        camera.send(image)
    assert decode_fourcc(driver.opened.fourcc) == "ABGR"
    assert np.array_equal(driver.frames[0], image)


@pytest.mark.parametrize(
    ("system", "loopback", "fault", "asked", "told"),
    [
        ("Linux", False, NO_LOOPBACK, {}, "modprobe v4l2loopback exclusive_caps=1"),
        ("Linux", True, NO_LOOPBACK, {}, "Stop Virtual Camera"),
        ("Linux", True, "/dev/video9 could not be configured: busy", {}, "Stop Virtual Camera"),
        ("Linux", True, "Could not access /dev/video9 due to missing permissions.", {}, "usermod"),
        ("Linux", True, "not a video output device.", {"device": "/dev/video0"}, "has /dev/video9"),
        ("Linux", True, "Unsupported image format.", {"alpha": True}, "only the Unity Capture"),
        ("Windows", False, NO_OBS + NO_UNITY, {}, "install OBS Studio"),
        ("Windows", False, NOT_STARTED + NO_UNITY, {}, "Stop Virtual Camera"),
        ("Windows", False, NO_OBS + NO_UNITY, {"alpha": True}, "only the Unity Capture"),
        ("Windows", False, "No camera registered with this name.", {"device": "x"}, "called 'x'"),
        ("Darwin", False, "OBS Virtual Camera is not installed in", {}, "allow its extension"),
        ("Darwin", False, "Couldn't start stream", {}, "is in use"),
        ("Darwin", False, "Stream not found", {}, "cannot be opened: .*Stream not found"),
    ],
)
def test_a_camera_that_cannot_be_opened_says_what_to_do_on_this_system(
    driver, monkeypatch, tmp_path, system, loopback, fault, asked, told
):
    if loopback:
        (tmp_path / "video9").mkdir()
    monkeypatch.setattr(virtual_camera, "LOOPBACKS", tmp_path)
    monkeypatch.setattr(platform, "system", lambda: system)
    driver.fault = fault
    with pytest.raises(InputError, match=told) as refusal:
        VirtualCamera(**asked)
    assert "\n" not in str(refusal.value)
