"""Head pose, shoulders, blinks and saccades."""

import math
from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..audio.features import PROSODY_SIZE
from ..face import layout
from ..media import FPS
from ..motion import PITCH, ROLL, SHIFT_X, SHIFT_Y, YAW, Motion
from ..weights import Weights
from .blendshapes import POSE_UNITS

POSE_LIMITS = np.array([0.15, 0.2, 0.15, 0.04, 0.15, 0.15], np.float32)
_RETURN = 1 / (2.5 * FPS)  # the share of its way home that the head goes in a frame
_FORGET = 1 / (12 * FPS)  # of a steady push, which would else hold the head to one side
# Of a change in speed, the share taken at once. Most quick changes of scale are the tracker's.
_EASE = np.array([0.7, 0.7, 0.7, 0.15, 0.6, 0.6], np.float32)
_NOD = 0.022  # radians for each unit of emphasis
_LIVELY, _IDLE = 1.2, 0.25  # the size of the steps in speech and in silence
_ROUSE, _SETTLE = 0.25, 0.05  # how fast it goes from one to the other
_BODY_SHIFT, _BODY_ROLL = 0.7, 0.15  # the shoulders' share of the head's motion
_BREATH_SECONDS, _BREATH_DEPTH = 4.2, 0.008  # eye distances


def pose_features(windows: Floats, cues: Floats, gate: Floats | float) -> Floats:
    """What the pose model hears. The gate keeps music and noise from moving the head."""
    heard = [windows.reshape(*windows.shape[:-2], -1), cues[..., :PROSODY_SIZE]]
    return np.concatenate(heard, axis=-1) * gate


class HeadMotion:
    """Two clips run at once, half a clip apart, and their steps are cross-faded: no join shows."""

    def __init__(self, weights: Weights, face: Floats, rng: np.random.Generator) -> None:
        self._model, self._frames, self._rng = weights.pose, weights.clip_frames, rng
        self._spread = float(weights.samples_pose)
        shapes = self._model.inputs
        self._audio = np.zeros(shapes["audio"], np.float32)
        self._face = np.broadcast_to(face, shapes["face"]).copy()
        self._samples = self._spread * rng.standard_normal(shapes["sample"], np.float32)
        self._state = np.zeros(shapes["state"], np.float32)
        clock = (np.arange(self._frames)[:, None] + [0, self._frames // 2]) % self._frames
        self._phases = (clock / self._frames).astype(np.float32)
        self._fades = np.sin(np.pi * self._phases)  # independent clips add in power
        self._frame, self._energy, self._emphasis = 0, _IDLE, 0.0
        self._push, self._speed, self._pose = np.zeros((3, 6), np.float32)

    def step(self, audio: Floats, gate: float, emphasis: float) -> Floats:
        """The next pose (6,), before its limits."""
        tick = self._frame % self._frames
        self._frame += 1
        for clip, phase in enumerate(self._phases[tick].tolist()):
            if phase == 0:
                self._samples[clip] = self._spread * self._rng.standard_normal(
                    len(self._samples[0])
                )
                self._state[:, clip] = 0
        self._audio[:] = audio
        steps, self._state = self._model(
            audio=self._audio,
            face=self._face,
            sample=self._samples,
            phase=self._phases[tick, :, None, None],
            state=self._state,
        )
        wanted = _IDLE + gate * (_LIVELY - _IDLE)
        self._energy += (wanted - self._energy) * (_ROUSE if wanted > self._energy else _SETTLE)
        push = self._fades[tick] @ steps[:, 0] * POSE_UNITS * self._energy - self._push
        self._push += _FORGET * push
        push[PITCH] += _NOD * (emphasis - self._emphasis)
        self._emphasis = emphasis
        self._speed += _EASE * (push - _RETURN * self._pose - self._speed)
        self._pose = self._pose + self._speed
        return self._pose


def limit_pose(pose: Floats) -> Floats:
    """A wide turn smears the far cheek, so the pose only ever nears its limits."""
    return POSE_LIMITS * np.tanh(pose / POSE_LIMITS)


class ShoulderMotion:
    """They follow the head, and breathe."""

    def __init__(self, rest: Floats, depth: float, rng: np.random.Generator) -> None:
        self._follow = np.zeros((2, 2, 6), np.float32)
        self._follow[:, 0, SHIFT_X] = self._follow[:, 1, SHIFT_Y] = _BODY_SHIFT
        self._follow[:, 1, ROLL] = _BODY_ROLL * (rest[:, 0] - rest[:, 0].mean())
        self._depth, self._rng = _BREATH_DEPTH * depth, rng
        self._phase, self._seconds = 0.0, _BREATH_SECONDS

    def step(self, pose: Floats, breath: float = 1.0) -> Floats:
        """Their offsets (2, 2), along the picture's axes. `breath` scales the breathing."""
        self._phase += 1 / (self._seconds * FPS)
        if self._phase >= 1:
            self._phase, self._seconds = 0.0, _BREATH_SECONDS * self._rng.uniform(0.8, 1.25)
        offsets = self._follow @ pose
        offsets[:, 1] -= breath * self._depth * math.sin(2 * math.pi * self._phase)
        return offsets


# How shut the lids are in each frame of a blink: they fall fast and rise slowly.
_BLINKS = ((0.55, 1.0, 0.85, 0.45, 0.18, 0.05), (0.35, 0.9, 1.0, 1.0, 0.65, 0.33, 0.13, 0.04))
_BLINK_SECONDS, _BLINK_SPREAD = 2.6, 0.55  # the median wait, and its logarithm's deviation
_LONGEST_WAIT = 6.0  # seconds
_LOWER_LID_SHARE = 0.15

_EYEBALL = 0.13  # its radius, in eye distances
_STEADYING = 0.8  # the share of the head's turn that the eyes undo, to stay on the camera
_GLANCE = np.array([0.028, 0.012])  # radians: the deviation of where the eyes rest
_UPPER = np.concatenate([layout.upper(eye)[1:-1] for eye in layout.EYES])
_LOWER = np.concatenate([layout.lower(eye)[1:-1] for eye in layout.EYES])


def shut_lids(keypoints: Floats, shut: float) -> None:
    """Move the lids of open eyes this share of the way to where they meet."""
    upper, lower = keypoints[_UPPER], keypoints[_LOWER]
    seam = lower + _LOWER_LID_SHARE * (upper - lower)
    keypoints[_UPPER] = seam + (1 - shut) * (upper - seam)
    keypoints[_LOWER] = seam + (1 - shut) * (lower - seam)


class EyeMotion:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._wait = float(int(FPS * rng.uniform(0.6, 2.5)))  # frames until the next blink
        self._lids: list[float] = []  # that blink's frames, last first
        self._fixation = 0
        self._gaze = self._target = np.zeros(2)

    def move(self, keypoints: Floats, pose: Floats, blinks: float = 1.0) -> None:
        """Give the next frame's lids and pupils to `keypoints`, which hold open, level eyes.

        `blinks` scales how often they blink.
        """
        if self._wait <= 0 and not self._lids:
            self._plan_blink()
        if self._wait > 0:
            self._wait -= blinks
        else:
            shut_lids(keypoints, self._lids.pop())
        if self._fixation == 0:
            self._fixation = int(FPS * self._rng.uniform(0.4, 2.2))
            self._target = _GLANCE * np.clip(self._rng.standard_normal(2), -2, 2)
        self._fixation -= 1
        self._gaze = self._gaze + 0.75 * (self._target - self._gaze)
        steadying = (_STEADYING * pose[YAW], -_STEADYING * pose[PITCH])
        keypoints[layout.PUPILS] += _EYEBALL * (self._gaze + steadying)

    def _plan_blink(self) -> None:
        wait = min(_BLINK_SECONDS * self._rng.lognormal(0, _BLINK_SPREAD), _LONGEST_WAIT)
        if self._rng.random() < 0.08:  # a double blink
            wait = 0.15
        blink = _BLINKS[self._rng.random() < 0.3]
        self._wait, self._lids = int(FPS * wait), list(reversed(blink))


_SPEED = 2 * math.pi * 1.2 / FPS  # radians of a free swing in a frame
_DAMPING = 0.25
_TRAIL, _FURTHEST = 1.6, 0.09  # how much its lag is overdone, and its limit in eye distances

# Where a pose carries the hair's roots, in eye distances.
_CARRIED = np.zeros((2, 6), np.float32)
_CARRIED[0, [SHIFT_X, YAW, ROLL]] = 1, -0.5, 0.8
_CARRIED[1, [SHIFT_Y, PITCH]] = 0.5, 0.25


class HairSpring:
    """A damped spring. It follows any driver's pose."""

    def __init__(self) -> None:
        self._place, self._velocity = np.zeros((2, 2), np.float32)

    def step(self, motion: Motion) -> Motion:
        roots = _CARRIED @ motion.pose
        self._velocity += _SPEED**2 * (roots - self._place) - 2 * _DAMPING * _SPEED * self._velocity
        self._place += self._velocity
        return replace(motion, hair=_FURTHEST * np.tanh(_TRAIL / _FURTHEST * (self._place - roots)))
