"""macOS's microphone permission, against stand-ins for AVFoundation and for a silent device."""

import asyncio
import platform
import shutil
import subprocess

import numpy as np
import pytest

from lipflap.engine import InputError
from lipflap.engine.devices import microphone
from lipflap.engine.devices.microphone import Microphone

# The Objective-C runtime's three calls, which answer only the right class, selector and media type.
FRAMEWORK = """
#include <cstdlib>
#include <cstring>
extern "C" {
const char* AVMediaTypeAudio = "soun";
char* objc_getClass(const char* name) { return strdup(name); }
char* sel_registerName(const char* name) { return strdup(name); }
long objc_msgSend(const char* receiver, const char* selector, const char* type) {
    bool known = !strcmp(receiver, "AVCaptureDevice") && type == AVMediaTypeAudio
        && !strcmp(selector, "authorizationStatusForMediaType:");
    return known ? atol(getenv("STATUS")) : -1;
}
}
"""
NOT_DETERMINED, RESTRICTED, DENIED, AUTHORIZED = "0123"


@pytest.fixture(scope="module")
def framework(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    path = tmp_path_factory.mktemp("macos") / "framework.so"
    command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=FRAMEWORK, text=True, check=True)
    return str(path)


@pytest.fixture(autouse=True)
def macos(monkeypatch, framework):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(microphone, "_AVFOUNDATION", framework)
    monkeypatch.setattr(microphone, "_OBJC", framework)


class SteadyMicrophone(Microphone):
    """Gives one level for ever, as fast as it is read."""

    level = 0.0

    def _open(self):
        pass

    def _read(self):
        self._closed.wait()

    async def _next(self, patience):
        return np.full((480, 1), self.level, np.float32), 48000


def record(microphone, pieces=500):
    async def run():
        stream = aiter(microphone)
        return len([await anext(stream) for _ in range(pieces)])

    return asyncio.run(run())


@pytest.mark.parametrize("status", [DENIED, RESTRICTED])
def test_a_denied_microphone_is_an_error_that_names_the_setting(monkeypatch, status):
    monkeypatch.setenv("STATUS", status)
    with SteadyMicrophone() as microphone, pytest.raises(InputError, match="Privacy & Security"):
        record(microphone)


@pytest.mark.parametrize(("status", "warnings"), [(AUTHORIZED, 0), (NOT_DETERMINED, 1)])
def test_a_muted_or_undecided_microphone_stays_open(monkeypatch, caplog, status, warnings):
    monkeypatch.setenv("STATUS", status)
    with SteadyMicrophone() as microphone:
        assert record(microphone) == 500
    assert caplog.text.count("has not allowed the microphone yet") == warnings


def test_a_microphone_that_gives_sound_is_not_questioned(monkeypatch):
    monkeypatch.setenv("STATUS", DENIED)
    with SteadyMicrophone() as microphone:
        microphone.level = 1e-5
        assert record(microphone) == 500
