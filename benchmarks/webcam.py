"""The time that one core takes from a webcam's picture to a frame."""

import time
from importlib.resources import files

from ..engine import Animator, Avatar
from ..engine.performances import reenacted
from ..engine.weights import Weights
from ..testing.samples import talking_footage
from .timing import median_ms

_FRAMES = 75


def camera_to_frame(avatar: Avatar, weights: Weights, size: int) -> float:
    """Mean milliseconds a frame for tracking face and shoulders, driving and rendering.

    It is the time of all threads together, since the tracker runs on several.
    """
    footage = talking_footage(Avatar.load(str(files("skimage.data") / "astronaut.png")), _FRAMES)
    animator = Animator(avatar, size=size, weights=weights, lips="camera", backend="cpu")

    def follow() -> None:
        for _ in reenacted(animator, footage):
            pass

    return median_ms(follow, 3, time.process_time) / _FRAMES
