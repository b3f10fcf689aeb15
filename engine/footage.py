"""A video file's pictures, as a player would show them at 25 fps."""

import os
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from .arrays import Pixels
from .errors import InputError
from .media import decoded, opened
from .motion import FPS

_LONGEST_SIDE = 960  # pixels; the tracker gains nothing from more


def has_sound(path: str | os.PathLike[str]) -> bool:
    with opened(path, "a video") as container:
        return bool(container.streams.audio)


def read_pictures(path: str | os.PathLike[str]) -> Iterator[Pixels]:
    """Upright RGB pictures, counted from the sound's start, whatever the file's own rate."""
    given = 0
    with opened(path, "a video") as container:
        for frame, until, aspect in _shown(container):
            if (count := int(np.ceil(until * FPS - 0.5)) - given) > 0:
                picture = _upright(frame, aspect)
                yield from (picture for _ in range(count))
                given += count
    if not given:
        raise InputError(f"{path}: the file has no video")


def _shown(container: InputContainer) -> Iterator[tuple[av.VideoFrame, float, float]]:
    """Each frame, the time at which it leaves the screen, and the shape of its pixels."""
    if not container.streams.video:
        return
    video = container.streams.video[0]
    clock = (*container.streams.audio, video)[0]
    start = float((clock.start_time or 0) * (clock.time_base or 0))
    period, aspect = float(1 / (video.average_rate or FPS)), float(video.sample_aspect_ratio or 1)
    before, time = None, -period
    for frame in decoded(container, av.VideoFrame):
        time = time + period if frame.pts is None else frame.time - start
        if before:
            yield before, time, aspect
        before = frame
    if before:
        yield before, time + (float(before.duration * (video.time_base or 0)) or period), aspect


def _upright(frame: av.VideoFrame, aspect: float) -> Pixels:
    size = np.array([frame.width * aspect, frame.height])
    width, height = np.maximum(np.rint(size * min(1, _LONGEST_SIDE / size.max())), 1).astype(int)
    picture = frame.to_ndarray(width=int(width), height=int(height), format="rgb24")
    return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)), np.uint8)
