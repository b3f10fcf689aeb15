"""The time that one core takes from sound to a virtual camera's driver, at 16:9 sizes.

The driver is a stand-in that does nothing.
"""

from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from ..engine import Animator, Avatar, Settings
from ..engine.devices.camera_support import pyvirtualcam
from ..engine.devices.virtual_camera import VirtualCamera
from ..engine.weights import Weights
from ..testing.samples import load_speech
from .timing import cpu_reference_ms, median_ms

_RATE = 48_000
_DEVICE = "nowhere"  # No real driver has it, so no real camera is fed.


class _Nowhere:
    def __init__(self, **_: object) -> None:
        pass

    def send(self, _: object) -> None:
        pass

    def close(self) -> None:
        pass

    def device(self) -> str:
        return _DEVICE


def sound_to_camera(avatar: Avatar, weights: Weights, width: int) -> float:
    """Milliseconds a frame."""
    pyvirtualcam.register_backend(_DEVICE, _Nowhere)
    speech = load_speech(_RATE)[: 3 * _RATE]
    with VirtualCamera(width, _DEVICE) as camera:
        settings = camera.fit_settings(Settings(framing="bust"), avatar)
        animator = Animator(avatar, settings, weights=weights, backend="cpu")

        def speak() -> None:
            for frame in animator.feed(speech, _RATE):
                camera.send(frame.image)

        return median_ms(speak, 3) / 75


def camera_figures(picture: Path, folder: Path | None) -> Iterator[str]:
    avatar, weights = Avatar.load(picture), Weights.load(folder)
    with threadpool_limits(1):
        unit = cpu_reference_ms()
        for width in (640, 1280, 1920):
            time = sound_to_camera(avatar, weights, width)
            yield f"Sound to camera, {width} wide: {time:.1f} ms; yardstick {unit:.1f} ms"
