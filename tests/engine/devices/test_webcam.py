import asyncio

import numpy as np
import pytest

from lipflap.engine import InputError
from lipflap.engine.devices import webcam
from lipflap.engine.devices.webcam import Webcam

RED = np.full((48, 64, 3), (200, 0, 0), np.uint8)


@pytest.fixture(autouse=True)
def three_cameras(cameras):
    cameras.names = {0: "lipflap", 1: "OBS Virtual Camera", 2: "Logitech C920"}
    cameras.images = [RED]


def first(camera, wanted):
    async def run():
        async for view in camera:
            if wanted(view):
                return view

    return asyncio.run(asyncio.wait_for(run(), 20))


def test_the_default_is_the_first_real_camera_and_it_gives_rgb(cameras):
    with Webcam(output="/dev/video0") as camera:
        assert camera.name == "Logitech C920"
        assert np.array_equal(first(camera, lambda view: view is not None), RED)
    assert not cameras.open


def test_a_loopback_is_taken_only_when_it_is_asked_for(monkeypatch, tmp_path):
    (tmp_path / "video0").mkdir()
    monkeypatch.setattr(webcam, "LOOPBACKS", tmp_path)
    with Webcam() as default, Webcam("0") as asked:
        assert (default.name, asked.name) == ("Logitech C920", "lipflap")


@pytest.mark.parametrize(
    ("wanted", "output"), [("0", "/dev/video0"), ("obs", "OBS Virtual Camera")]
)
def test_the_camera_that_we_feed_is_refused(wanted, output):
    with pytest.raises(InputError, match="the camera that lipflap feeds"):
        Webcam(wanted, output=output)


def test_a_webcam_that_another_program_holds_is_refused(cameras):
    cameras.busy = {2}
    with pytest.raises(InputError, match="C920 gives no picture: close any program"):
        Webcam("C920")
    assert not cameras.open


def test_an_unplugged_webcam_shows_no_face_and_only_itself_takes_its_place(cameras):
    with Webcam(output="/dev/video0") as camera:
        cameras.names = {3: "Bedroom camera"}
        first(camera, lambda view: view is None and camera.lost)
        cameras.names[5] = "Logitech C920"
        first(camera, lambda view: view is not None)
        assert cameras.open == [5]


@pytest.mark.parametrize("other", ["Logitech C920", "Logitech C920 Pro"])
def test_a_webcam_of_the_same_or_a_longer_name_never_stands_in(cameras, monkeypatch, other):
    monkeypatch.setattr("lipflap.engine.devices.capture.RETRY_SECONDS", 0.1)
    cameras.names = {1: other, 2: "Logitech C920"}
    with Webcam("2") as camera:
        del cameras.names[2]
        first(camera, lambda view: view is None and camera.lost)
        assert not cameras.open
        cameras.names[5] = "Logitech C920"
        first(camera, lambda view: view is not None)
        assert cameras.open == [5]
