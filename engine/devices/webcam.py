"""This machine's webcams, through OpenCV."""

import platform
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ..arrays import Pixels
from ..errors import InputError
from .camera_support import LOOPBACKS, enumerate_cameras
from .capture import CaptureDevice, DeviceInfo, DeviceSelector

_CAPTURE_APIS = {"Windows": cv2.CAP_DSHOW, "Darwin": cv2.CAP_AVFOUNDATION, "Linux": cv2.CAP_V4L2}
_VIRTUAL_NAMES = ("virtual", "unity video capture")  # in the names of cameras that programs feed
_WIDTH, _HEIGHT = 640, 480  # More pixels track no better, and slow many webcams down.
_STALL_SECONDS = 0.5  # without an image, after which None is yielded


class Webcam(CaptureDevice[Pixels]):
    """An async iterator of the newest RGB image, or None twice a second while there is none.

    `device` is a number or part of a name from `webcams()`; None takes the first real camera.
    `output` names the virtual camera that this program feeds, which is never taken.
    """

    def __init__(self, device: str | None = None, *, output: str | None = None) -> None:
        self._selector, self._output = DeviceSelector(device, "webcam"), output
        super().__init__(queue_size=1)

    async def __aiter__(self) -> AsyncIterator[Pixels | None]:
        while not self._closed.is_set():
            yield await self._next(_STALL_SECONDS)

    def _open(self) -> None:
        device = self._selector.select(webcams(self._output))
        if self._output in (device.name, device.path):
            raise InputError(f"{device.name} is the camera that lipflap feeds: pick a real webcam")
        self._capture = cv2.VideoCapture(device.number, _CAPTURE_APIS[platform.system()])
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, _WIDTH)
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, _HEIGHT)
        if not self._capture.read()[0]:  # A busy webcam may open, and then give no image.
            self._capture.release()
            raise InputError(
                f"the webcam {device.name} gives no picture: close any program that holds it, "
                "and check that the system lets this one use it"
            )
        self.name = device.name

    def _read(self) -> None:
        while not self._closed.is_set():
            ok, image = self._capture.read()
            if not ok:
                break
            self._deliver(np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8))
        self._capture.release()


def webcams(output: str | None = None) -> list[DeviceInfo]:
    """Every camera. The default is the first that is neither virtual nor `output`."""
    found = enumerate_cameras(_CAPTURE_APIS[platform.system()])
    devices = [DeviceInfo(camera.index, camera.name, camera.path or "") for camera in found]
    devices.sort(key=lambda device: device.number)
    real = [d for d in devices if not _is_virtual(d) and output not in (d.name, d.path)]
    return [replace(device, is_default=device in real[:1]) for device in devices]


def _is_virtual(device: DeviceInfo) -> bool:
    named = any(word in device.name.casefold() for word in _VIRTUAL_NAMES)
    return named or (
        device.path.startswith("/dev/") and (LOOPBACKS / Path(device.path).name).exists()
    )
