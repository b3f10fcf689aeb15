"""Loose hair: it trails the head, swings and settles."""

import math
from dataclasses import replace

import numpy as np

from ..motion import FPS, PITCH, ROLL, SHIFT_X, SHIFT_Y, YAW, Motion

_SPEED = 2 * math.pi * 1.2 / FPS  # radians of a free swing in a frame
_DAMPING = 0.25
_TRAIL, _FURTHEST = 1.6, 0.09  # how much its lag is overdone, and its limit in eye distances

# Where a pose carries the hair's roots, in eye distances.
_CARRIED = np.zeros((2, 6), np.float32)
_CARRIED[0, [SHIFT_X, YAW, ROLL]] = 1, -0.5, 0.8
_CARRIED[1, [SHIFT_Y, PITCH]] = 0.5, 0.25


class Hair:
    """A damped spring. It follows any driver's pose."""

    def __init__(self) -> None:
        self._place, self._velocity = np.zeros((2, 2), np.float32)

    def step(self, motion: Motion) -> Motion:
        roots = _CARRIED @ motion.pose
        self._velocity += _SPEED**2 * (roots - self._place) - 2 * _DAMPING * _SPEED * self._velocity
        self._place += self._velocity
        return replace(motion, hair=_FURTHEST * np.tanh(_TRAIL / _FURTHEST * (self._place - roots)))
