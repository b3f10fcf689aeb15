"""Following the face through a video, and finding the stretches that can be trained on."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.tracker import FaceTracker
from ...engine.motion import FPS

_LONGEST_SIDE = 960  # pixels; the tracker gains nothing from more
_COLOUR_CUT = 0.35  # the share of pixels that change their colour bin
_FACE_CUT = 0.3  # eye distances that the face's points move in one frame


def track(path: Path) -> tuple[Floats, Floats]:
    """Meshes (frames, 478, 3), NaN where there is no face, and each frame's change of colour."""
    meshes, changes, before = [], [], None
    with FaceTracker() as tracker:
        for picture in pictures(path):
            mesh = tracker(picture)
            meshes.append(np.full((layout.MESH_POINTS, 3), np.nan) if mesh is None else mesh)
            colours = cv2.calcHist([picture], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
            colours /= colours.sum()
            changes.append(0 if before is None else np.abs(colours - before).sum() / 2)
            before = colours
    if not meshes:
        raise InputError(f"{path}: the file has no video")
    return np.array(meshes, np.float32), np.array(changes, np.float32)


def cuts(meshes: Floats, changes: Floats) -> list[int]:
    """The frames that start a new shot: the colours change, or the face jumps."""
    steps = np.linalg.norm(np.diff(meshes[..., :2], axis=0), axis=-1).mean(axis=-1)
    jumps = steps / layout.eye_distance(meshes[1:]) > _FACE_CUT
    return (np.flatnonzero(jumps | (changes[1:] > _COLOUR_CUT)) + 1).tolist()


def pictures(path: Path) -> Iterator[Pixels]:
    """Upright pictures at 25 fps, counted from the sound's start, whatever the file's own rate."""
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "file"}) as container,
        ):
            if not container.streams.video:
                return
            video, sound = container.streams.video[0], container.streams.audio[0]
            start = float((sound.start_time or 0) * (sound.time_base or 0))
            period = float(1 / (video.average_rate or Fraction(FPS)))
            given = 0
            for index, frame in enumerate(container.decode(video)):
                time = index * period if frame.pts is None else frame.time - start
                while (given + 0.5) / FPS < time + period:
                    scale = min(1, _LONGEST_SIDE / max(frame.width, frame.height))
                    width, height = round(frame.width * scale), round(frame.height * scale)
                    picture = frame.to_ndarray(width=width, height=height, format="rgb24")
                    upright = np.rot90(picture, round(frame.rotation / 90))
                    yield np.ascontiguousarray(upright, np.uint8)
                    given += 1
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a video that can be read") from error
