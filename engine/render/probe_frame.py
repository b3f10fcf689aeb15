"""The frame by which a GPU is judged."""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..arrays import Pixels
from ..avatar import Avatar
from ..drivers.nonverbal import shut_lids
from ..face import layout
from ..motion import Motion, local_jacobians
from ..settings import ViewSettings
from .generator import Generator

_POSE = np.array([0.08, 0.12, -0.06, 0.02, 0.05, 0.03], np.float32)
_LIP_GAP = 0.14  # eye distances


@cache
def probe_avatar() -> Avatar:
    """A crop of NASA's public-domain portrait of Eileen Collins, from scikit-image's samples."""
    return Avatar.load(Path(__file__).with_suffix(".avatar"))


def probe_motion(avatar: Avatar, share: float) -> Motion:
    """`share` of the way from rest to a turned head with an open mouth and shut eyes."""
    keypoints = avatar.neutral.keypoints.copy()
    for lips in map(layout.lower, (layout.INNER_LIPS, layout.OUTER_LIPS)):
        keypoints[lips, 1] += share * _LIP_GAP * np.sin(np.linspace(0, np.pi, len(lips)))
    keypoints[layout.JAW, 1] += share * _LIP_GAP / 2
    shut_lids(keypoints, share)
    return Motion(share * _POSE, keypoints, local_jacobians(avatar.neutral.keypoints, keypoints))


def render_probe_frame(generator: Generator[Any]) -> Pixels:
    avatar = probe_avatar()
    return generator.render(
        [(generator.prepare(avatar, ViewSettings()), probe_motion(avatar, 0.7))]
    )[0]


def probe_psnr(one: Generator[Any], other: Generator[Any]) -> float:
    """The PSNR between two generators' frames, in dB."""
    return min(cv2.PSNR(render_probe_frame(one), render_probe_frame(other)), 99.0)
