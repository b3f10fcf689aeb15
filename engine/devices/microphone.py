"""This machine's microphones, through PortAudio, and macOS's permission to record."""

import asyncio
import ctypes
import logging
import platform
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from ctypes import CFUNCTYPE, c_char_p, c_long, c_void_p
from enum import IntEnum
from types import ModuleType

import numpy as np

from ..arrays import Floats
from ..errors import InputError
from ..media import FPS
from ..playout import SilenceTimer
from .capture import CaptureDevice, DeviceInfo, DeviceSelector, select_device

_STALL_SECONDS = 0.12  # without audio, after which silence is inserted
_REOPEN_SECONDS = 1.5  # without audio, after which the device is reopened
_CHUNK_SECONDS = 0.01
_QUEUE_SIZE = 24  # chunks
_SILENT_CHUNKS_PER_CHECK = 200  # of digital silence, between checks of the permission
_AVFOUNDATION = "/System/Library/Frameworks/AVFoundation.framework/AVFoundation"
_OBJC = "/usr/lib/libobjc.A.dylib"
_PERMISSION_ADVICE = (
    "allow the program that started lipflap, such as Terminal, in System Settings > "
    "Privacy & Security > Microphone, and restart that program"
)

_log = logging.getLogger(__name__)
_portaudio_lock = threading.RLock()  # PortAudio is not thread-safe.
_open_streams: set[object] = set()


class Microphone(CaptureDevice[tuple[Floats, int]]):
    """An async iterator of `(pcm, sample_rate)`: float32 (samples, channels), 10 ms at a time.

    The audio never stops. While the device stalls or is unplugged, silence comes at the same pace.
    If macOS denies the permission to record, the iteration raises `InputError`.
    `device` is a number or part of a name from `microphones()`; None follows the system's default.
    """

    def __init__(self, device: str | None = None) -> None:
        self._selector = None if device is None else DeviceSelector(device, "microphone")
        super().__init__(_QUEUE_SIZE)

    async def __aiter__(self) -> AsyncIterator[tuple[Floats, int]]:
        silence, silent_chunks = SilenceTimer(_STALL_SECONDS), 0
        silence.reset(time.monotonic())
        while not self._closed.is_set():
            if chunk := await self._next(silence.deadline - time.monotonic()):
                silent_chunks = 0 if chunk[0].any() else silent_chunks + 1
                if silent_chunks and silent_chunks % _SILENT_CHUNKS_PER_CHECK == 0:
                    await _require_permission(warn=silent_chunks == _SILENT_CHUNKS_PER_CHECK)
                silence.reset(time.monotonic())
                yield chunk
            elif silence.poll(time.monotonic()):
                yield np.zeros((self._rate // FPS, self._channels), np.float32), self._rate

    def _open(self) -> None:
        sounddevice = _sounddevice()
        with _portaudio_lock:
            found = microphones()
            device = (
                self._selector.select(found)
                if self._selector
                else select_device(found, None, "microphone")
            )
            info = sounddevice.query_devices(device.number)
            self.name, self._rate = device.name, round(info["default_samplerate"])
            # An audio interface may have its microphone on either of two inputs. The session mixes.
            self._channels = min(info["max_input_channels"], 2)
            try:
                self._stream = sounddevice.InputStream(
                    device=device.number,
                    samplerate=self._rate,
                    blocksize=round(self._rate * _CHUNK_SECONDS),
                    channels=self._channels,
                    dtype="float32",
                    latency="low",
                    callback=self._on_audio,
                )
                with ExitStack() as on_failure:
                    on_failure.callback(self._stream.close)  # sounddevice has no finaliser.
                    self._stream.start()
                    on_failure.pop_all()
            except sounddevice.PortAudioError as error:
                raise InputError(
                    f"the microphone {device.name} cannot be opened ({error.args[0]}): close any "
                    "program that holds it, and check that the system lets this one use it"
                ) from None
            _open_streams.add(self._stream)
        self._last_audio = time.monotonic()

    def _on_audio(self, samples: Floats, *_: object) -> None:
        self._last_audio = time.monotonic()
        self._deliver((samples.copy(), self._rate))  # PortAudio reuses its buffer.

    def _read(self) -> None:
        """A watchdog: PortAudio's callback delivers the audio, and this waits for it to stop."""
        while not self._closed.wait(self._last_audio + _REOPEN_SECONDS - time.monotonic()):
            if time.monotonic() >= self._last_audio + _REOPEN_SECONDS:
                break
        with _portaudio_lock:
            self._stream.close()
            _open_streams.discard(self._stream)


async def _require_permission(*, warn: bool) -> None:
    """Raise if macOS denies recording. A muted or virtual microphone also gives only zeros."""
    permission = await asyncio.to_thread(microphone_permission)
    if permission in (AuthorizationStatus.DENIED, AuthorizationStatus.RESTRICTED):
        raise InputError(f"macOS does not let lipflap use the microphone: {_PERMISSION_ADVICE}")
    if permission is AuthorizationStatus.NOT_DETERMINED and warn:
        _log.warning(
            "macOS has not allowed the microphone yet. If it does not ask, %s", _PERMISSION_ADVICE
        )


def microphones() -> list[DeviceInfo]:
    """The inputs of PortAudio's default host API. Windows repeats each under its other APIs."""
    sounddevice = _sounddevice()
    with _portaudio_lock:
        try:
            if not _open_streams:  # PortAudio looks for devices only as it starts.
                if sounddevice._initialized:
                    sounddevice._terminate()
                sounddevice._initialize()
            host_api = sounddevice.default.hostapi
        except sounddevice.PortAudioError as error:
            raise InputError(f"the microphone cannot be used ({error.args[0]})") from None
        default = sounddevice.query_hostapis(host_api)["default_input_device"]
        return [
            DeviceInfo(info["index"], info["name"], is_default=info["index"] == default)
            for info in sounddevice.query_devices()
            if info["hostapi"] == host_api and info["max_input_channels"]
        ]


def _sounddevice() -> ModuleType:
    try:
        import sounddevice
    except OSError as error:  # Only the wheels for Windows and macOS bundle PortAudio.
        advice = ": run sudo apt install libportaudio2" * (platform.system() == "Linux")
        raise InputError(f"the microphone cannot be used ({error}){advice}") from None
    return sounddevice


class AuthorizationStatus(IntEnum):
    """AVFoundation's `AVAuthorizationStatus`."""

    NOT_DETERMINED = 0
    RESTRICTED = 1
    DENIED = 2
    AUTHORIZED = 3


def microphone_permission() -> AuthorizationStatus:
    """macOS's permission to record, without which CoreAudio delivers only zeros.

    Other systems refuse to open a forbidden microphone, so an open one is authorized there.
    """
    if platform.system() != "Darwin":
        return AuthorizationStatus.AUTHORIZED
    framework, objc = ctypes.CDLL(_AVFOUNDATION), ctypes.CDLL(_OBJC)
    look_up = CFUNCTYPE(c_void_p, c_char_p)
    # On arm64, `objc_msgSend` must be called with the method's exact prototype.
    send = CFUNCTYPE(c_long, c_void_p, c_void_p, c_void_p)(("objc_msgSend", objc))
    status = send(
        look_up(("objc_getClass", objc))(b"AVCaptureDevice"),
        look_up(("sel_registerName", objc))(b"authorizationStatusForMediaType:"),
        c_void_p.in_dll(framework, "AVMediaTypeAudio"),
    )
    return AuthorizationStatus(status)
