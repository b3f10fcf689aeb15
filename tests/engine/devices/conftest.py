import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import pyvirtualcam
from cv2_enumerate_cameras import CameraInfo

from lipflap.engine.devices import webcam


@pytest.fixture
def driver(monkeypatch):
    """The one camera driver that pyvirtualcam knows. It keeps what it is sent."""

    class Driver:
        opened, closed, fault = None, False, None
        on_frame = None

        def __init__(self, **asked):
            if Driver.fault:
                raise RuntimeError(Driver.fault)
            Driver.opened = SimpleNamespace(**asked)

        def send(self, frame):
            assert frame.ndim == 1 and frame.flags.c_contiguous and frame.dtype == np.uint8
            Driver.frames.append(frame.reshape(self.opened.height, self.opened.width, -1).copy())
            if Driver.on_frame:
                Driver.on_frame()

        def close(self):
            Driver.closed = True

        def device(self):
            return "/dev/video0"

    Driver.frames = []
    monkeypatch.setattr(pyvirtualcam.camera, "BACKENDS", {})
    pyvirtualcam.register_backend("test", Driver)
    return Driver


@pytest.fixture
def cameras(monkeypatch):
    """What OpenCV sees: `names` by number, and `images` (RGB) that each gives in turn."""
    world = SimpleNamespace(names={}, images=[], busy=set(), open=[])

    class Capture:
        def __init__(self, number, _):
            self.number, self.count = number, 0
            world.open.append(number)

        def set(self, *_):
            pass

        def read(self):
            time.sleep(0.03)
            if self.number not in world.names or self.number in world.busy:
                return False, None
            self.count += 1
            return True, world.images[self.count % len(world.images)][..., ::-1].copy()

        def release(self):
            world.open.remove(self.number)

    def listed(interface):
        names = sorted(world.names.items(), reverse=True)
        return [CameraInfo(n, name, f"/dev/video{n}", None, None, interface) for n, name in names]

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(webcam, "enumerate_cameras", listed)
    monkeypatch.setattr(webcam, "LOOPBACKS", Path("/nowhere"))
    return world


class SoundServer:
    """A private PulseAudio, whose one microphone hears what is played."""

    def __init__(self, folder):
        self.folder, self.socket = folder, folder / "socket"

    def start(self):
        self.socket.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [
                shutil.which("pulseaudio"),
                *("-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"),
                *("-L", "module-null-sink rate=44100 norewinds=1"),
                *("-L", f"module-native-protocol-unix socket={self.socket} auth-anonymous=1"),
            ],
            env={"HOME": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder)},
            stderr=subprocess.DEVNULL,
        )
        while not self.socket.exists():
            assert self.process.poll() is None
            time.sleep(0.02)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def play(self, samples, rate):
        samples.astype("<f4").tofile(self.folder / "sound")
        form = ["--raw", "--format=float32le", f"--channels={samples[0].size}", f"--rate={rate}"]
        return subprocess.Popen(["pacat", *form, self.folder / "sound"], stderr=subprocess.DEVNULL)


@pytest.fixture
def sound(monkeypatch):
    """The microphone is called "pulse"."""
    if not shutil.which("pulseaudio"):
        pytest.skip("needs pulseaudio, pulseaudio-utils, libportaudio2 and libasound2-plugins")
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        server = SoundServer(Path(folder))
        monkeypatch.setenv("PULSE_SERVER", f"unix:{server.socket}")
        server.start()
        yield server
        server.stop()
