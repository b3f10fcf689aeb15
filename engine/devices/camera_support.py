"""What webcams and virtual cameras share, chiefly the packages of the `camera` extra.

pyvirtualcam is under the GPL, so installing it is the user's choice.
"""

from pathlib import Path

from ..errors import InputError

try:
    import pyvirtualcam
    from cv2_enumerate_cameras import enumerate_cameras
except ModuleNotFoundError as error:
    raise InputError(
        f'cameras need {error.name}: run pip install ".[camera]" in lipflap\'s folder'
    ) from None

__all__ = ["enumerate_cameras", "pyvirtualcam"]


LOOPBACKS = Path("/sys/devices/virtual/video4linux")  # Linux's v4l2loopback devices
