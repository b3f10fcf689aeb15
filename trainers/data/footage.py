"""Following the face through a video, and finding the stretches that can be trained on."""

from pathlib import Path

import cv2
import numpy as np

from ...engine.arrays import Floats
from ...engine.face import layout
from ...engine.face.tracker import FaceTracker
from ...engine.footage import read_pictures

_COLOUR_CUT = 0.35  # the share of pixels that change their colour bin
_FACE_CUT = 0.3  # eye distances that the face's points move in one frame


def track(path: Path) -> tuple[Floats, Floats]:
    """Meshes (frames, 478, 3), NaN where there is no face, and each frame's change of colour."""
    meshes, changes, before = [], [], None
    with FaceTracker() as tracker:
        for picture in read_pictures(path):
            mesh = tracker(picture)
            meshes.append(np.full((layout.MESH_POINTS, 3), np.nan) if mesh is None else mesh)
            colours = cv2.calcHist([picture], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
            colours /= colours.sum()
            changes.append(0 if before is None else np.abs(colours - before).sum() / 2)
            before = colours
    return np.array(meshes, np.float32), np.array(changes, np.float32)


def cuts(meshes: Floats, changes: Floats) -> list[int]:
    """The frames that start a new shot: the colours change, or the face jumps."""
    steps = np.linalg.norm(np.diff(meshes[..., :2], axis=0), axis=-1).mean(axis=-1)
    jumps = steps / layout.eye_distance(meshes[1:]) > _FACE_CUT
    return (np.flatnonzero(jumps | (changes[1:] > _COLOUR_CUT)) + 1).tolist()
