"""A list of this machine's devices, for users to read."""

from collections.abc import Callable, Sequence

from ..errors import InputError
from .capture import DeviceInfo
from .microphone import microphones


def describe_devices() -> dict[str, list[str]]:
    """For each kind of device, a line for each device, or one line that says what is wrong."""
    return {
        "microphones": _lines(microphones),
        "webcams": _lines(_webcams),
        "virtual camera": _lines(_virtual_camera),
    }


def _lines(find: Callable[[], Sequence[DeviceInfo | str]]) -> list[str]:
    try:
        return [str(device) for device in find()] or ["none"]
    except InputError as error:
        return [str(error)]


def _webcams() -> list[DeviceInfo]:
    from .webcam import webcams

    return webcams()


def _virtual_camera() -> list[str]:
    from .virtual_camera import VirtualCamera

    with VirtualCamera() as camera:  # Only opening it shows whether it is free.
        return [f"{camera.name} (free)"]
