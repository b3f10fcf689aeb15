"""Retargeting: a tracked face moves an avatar."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, smoothstep
from ..face import layout
from ..face.head import Head
from ..face.layout import lip_gap, lower, upper
from ..face.optical_flow import damp_scale
from ..media import FPS
from ..motion import SCALE, JacobianFit, Motion, soft_limit
from ..rig.neutral import neutral_keypoints
from .blendshapes import mouth_scale
from .head import ShoulderMotion, shut_lids

_EVERY, _KEPT = 5, 300  # every fifth frame of the last minute
_CALMEST = 1 / 3  # the share of them that the resting face is taken from
_EASE = 0.15
_ALIKE = 0.035  # eye distances between the lips of two pictures of one face in one expression
# Heights of eyes, in eye distances.
_SHUT = 0.035  # The tracker gives less than this only in a blink.
_NARROW = 0.07  # An open eye is taken to be this high until it has been seen for a while.
_A_WHILE = 5  # samples
_UPPER_LIDS, _LOWER_LIDS = (
    [layout.middle(lid(eye)) for eye in layout.EYES] for lid in (upper, lower)
)


class Calibration:
    """Starts from the first face, with its lips shut, and moves to the calmest of the later ones.

    So a first frame that is smiling, mid-word or mid-blink is soon forgotten. It stays if the
    avatar's `neutral` lips are more like it, as a snapshot's are: the two then match already.
    """

    def __init__(self, first: Floats, neutral: Floats) -> None:
        self._faces: deque[Floats] = deque(maxlen=_KEPT)
        self._efforts: deque[float] = deque(maxlen=_KEPT)
        self._heights: deque[Floats] = deque(maxlen=_KEPT)
        self._frames, self.neutral, self._first = 0, neutral, neutral_keypoints(first)
        self._sample(first)
        self.rest, self.open_eyes = self._rest, self._open_eyes  # (KEYPOINTS, 2) and (2,)

    def see(self, keypoints: Floats) -> None:
        self._frames += 1
        if self._frames % _EVERY == 0:
            self._sample(keypoints)
        self.rest = self.rest + _EASE * (self._rest - self.rest)
        self.open_eyes = self.open_eyes + _EASE * (self._open_eyes - self.open_eyes)

    def _sample(self, keypoints: Floats) -> None:
        heights = eye_heights(keypoints)
        blinking = heights.min() < _SHUT
        self._faces.append(neutral_keypoints(keypoints))
        self._efforts.append(_effort(keypoints) + blinking)
        calmest = np.argsort(self._efforts, kind="stable")[: int(_CALMEST * len(self._faces)) + 1]
        calm = np.median([self._faces[index] for index in calmest], axis=0)
        keep = self._unlike(self._first) < min(_ALIKE, self._unlike(calm) + _ALIKE / 4)
        self._rest = self._first if keep else calm
        if not blinking:
            self._heights.append(heights)
        guesses = [np.full(2, _NARROW)] * (len(self._heights) < _A_WHILE)
        usual = np.quantile(np.array(self._heights or guesses), 0.6, axis=0)
        self._open_eyes = np.max([usual, *guesses], axis=0)

    def _unlike(self, face: Floats) -> float:
        return float(np.linalg.norm(face - self.neutral, axis=1)[layout.OUTER_LIPS].mean())


def eye_heights(keypoints: Floats) -> Floats:
    """The distance between each eye's lids (..., 2), of keypoints (..., KEYPOINTS, 2)."""
    return keypoints[..., _LOWER_LIDS, 1] - keypoints[..., _UPPER_LIDS, 1]


def _effort(keypoints: Floats) -> float:
    """How far the mouth is from rest: open, or wider or narrower than most are."""
    return abs(lip_gap(keypoints)) + 0.2 * abs(mouth_scale(keypoints) - 0.97)


# The tracker never sees lids meet. Between these shares of its open height, an eye is shutting.
_EYE_SHUT, _EYE_OPEN = 0.4, 0.85
_WINK = (0.3, 0.55)  # differences between the eyes over which they stop moving as one
_GAZE = np.array([0.2, 0.1])  # the farthest that a pupil goes, in widths of its eye
_TOP, _BOTTOM = upper(layout.INNER_LIPS), lower(layout.INNER_LIPS)


@dataclass(frozen=True)
class RetargetingLimits:
    """How much of what the tracker sees a kind of picture can take."""

    free: Floats  # (6,): a pose is followed exactly up to here,
    limit: Floats  # (6,): and then only nears this
    skin: float  # the share of their motion that nose, cheeks and contour take
    parted: tuple[float, float]  # lip gaps over which the lips come apart

    def limited(self, pose: Floats) -> Floats:
        return soft_limit(pose, self.free, self.limit).astype(np.float32)


RETARGETING_LIMITS = {
    # A wide turn smears the far cheek.
    "photo": RetargetingLimits(
        free=np.array([0.2, 0.25, 0.25, 0.1, 0.5, 0.35]),
        limit=np.array([0.36, 0.48, 0.5, 0.2, 0.9, 0.6]),
        skin=1.0,
        parted=(-0.01, 0.0),
    ),
    # Every wobble shows in a clean line, and the least gap draws an open mouth.
    "drawing": RetargetingLimits(
        free=np.array([0.08, 0.12, 0.12, 0.02, 0.1, 0.06]),
        limit=np.array([0.22, 0.32, 0.32, 0.07, 0.35, 0.2]),
        skin=0.0,
        parted=(0.008, 0.025),
    ),
}


class Retargeter:
    """Moves an avatar from its `neutral` keypoints as a person moves from their face at rest."""

    def __init__(self, neutral: Floats, style: RetargetingLimits) -> None:
        self._neutral, self._parted = neutral, style.parted
        self._shut = neutral.copy()
        shut_lids(self._shut, 1.0)
        self._shares = np.full((layout.KEYPOINTS, 1), style.skin, np.float32)
        self._shares[np.concatenate([*layout.BROWS, layout.LIPS])] = 1
        self._shares[layout.JAW] = max(style.skin, 0.4)
        self._shares[np.concatenate([*layout.EYES, layout.PUPILS, layout.SHOULDERS])] = 0
        self._gaze, self._wink = np.zeros(2), 0.0

    def __call__(self, seen: Floats, person: Calibration) -> Floats:
        """The avatar's keypoints for the person's `seen` ones."""
        moved = (seen - person.rest) * self._shares
        # A small mouth's corners travel less far, but it opens nearly as wide.
        size = np.clip(mouth_scale(self._neutral) / mouth_scale(person.rest), 0.3, 1.3)
        moved[layout.LIPS] *= size ** np.array([1, 0.3])
        keypoints = (self._neutral + moved).astype(np.float32)
        closing = (1 - smoothstep(*self._parted, lip_gap(seen))) / 2
        apart = closing * (keypoints[_BOTTOM] - keypoints[_TOP])
        keypoints[_TOP] += apart
        keypoints[_BOTTOM] -= apart

        shut = self._shutting(eye_heights(seen) / person.open_eyes)
        for eye, share in zip(layout.EYES, shut, strict=True):
            keypoints[eye] += share * (self._shut[eye] - self._neutral[eye])
        # Both eyes look one way, and a pupil under its lid is only the tracker's guess.
        trust = (1 - shut) ** 2
        looks = _gaze(seen) - _gaze(person.rest)
        self._gaze += trust @ (looks - self._gaze) / max(trust.sum(), 1)
        keypoints[layout.PUPILS] += _GAZE * np.tanh(self._gaze / _GAZE) * _widths(self._neutral)
        return keypoints

    def _shutting(self, heights: Floats) -> Floats:
        """How shut each eye is. The tracker sees a blink unevenly, so a wink has to last."""
        *each, both = np.interp([*heights, heights.mean()], [_EYE_SHUT, _EYE_OPEN], [1, 0])
        lead = each[0] - each[1]
        winking = np.sign(lead) * smoothstep(*_WINK, abs(lead)) * smoothstep(0.7, 0.4, min(each))
        self._wink += 0.35 * (float(winking) - self._wink)
        winked = np.array([self._wink > 0, self._wink < 0])
        return both + smoothstep(0.55, 0.8, abs(self._wink)) * (winked - both)


def _widths(keypoints: Floats) -> Floats:
    return np.ptp(keypoints[layout.EYE_CORNERS, :1], axis=1)


def _gaze(keypoints: Floats) -> Floats:
    return (keypoints[layout.PUPILS] - keypoints[layout.EYE_CORNERS].mean(axis=1)) / _widths(
        keypoints
    )


# The tracker's noise. A change of this size is half taken at once, and a large one wholly.
_POSE_NOISE = np.array([0.012, 0.009, 0.005, 0.008, 0.008, 0.01], np.float32)
_KEYPOINT_NOISE, _SHOULDER_NOISE = 0.004, 0.004
_SHRUG = 0.35  # eye distances: the farthest that the shoulders go without the head
_SETTLE = 1 / (3 * FPS)  # how fast a new seat or distance becomes the middle
_SCALE_SMOOTHING = 1 / (2 * FPS)  # the low-pass filter's coefficient, in unstabilised video


class TrackingDriver:
    """The head moves from where it is in the `first` mesh. Lips open as far as the driver's do.

    `kind` is the avatar's, and `head` scales the motion of the head and body. `shoulders` and
    `start` are what `step` would be given with the first mesh.
    """

    def __init__(
        self,
        neutral: Motion,
        first: Floats,
        *,
        kind: str = "photo",
        head: float = 1.0,
        shoulders: Floats | None = None,
        start: Head | None = None,
    ) -> None:
        self.head_gain = head
        self._start = start or Head.of(first)
        self._seen = self._start.keypoints(first)
        self._person = Calibration(self._seen, neutral.keypoints)
        self._pose, self._middle = np.zeros((2, 6), np.float32)
        self._shrug = np.zeros((2, 2), np.float32)
        self._shoulders_at_start = 0.0 if shoulders is None else shoulders
        self.set_neutral(neutral, kind)

    def set_neutral(self, neutral: Motion, kind: str) -> None:
        """Move this avatar from now on. The person's resting face and starting pose carry over."""
        self._style = RETARGETING_LIMITS[kind]
        self._retarget = Retargeter(neutral.keypoints, self._style)
        self._jacobians = JacobianFit(neutral.keypoints)
        self._body = passive_shoulders(neutral)
        self._person.neutral = neutral.keypoints

    def step(
        self,
        mesh: Floats | None,
        shoulders: Floats | None = None,
        head: Head | None = None,
        unstabilised: bool = False,
    ) -> Motion:
        """The motion for the next frame's mesh (478, 3). With none, the face holds still.

        `shoulders` (2, 2) is how far they have moved. Without it they go with the head.
        `head` stands in for the mesh's own. In `unstabilised` video the head's scale is low-passed.
        """
        if mesh is not None:
            self._see(mesh, shoulders, head or damp_scale(Head.of(mesh), self._start), unstabilised)
        pose = self._style.limited((self._pose - self._middle) * self.head_gain)
        keypoints = self._retarget(self._seen, self._person)
        shrug = _SHRUG * np.tanh(self._shrug * self.head_gain / _SHRUG)
        keypoints[layout.SHOULDERS] += self._body.step(pose) + shrug
        return face_motion(self._jacobians, pose, keypoints)

    def _see(self, mesh: Floats, shoulders: Floats | None, head: Head, unstabilised: bool) -> None:
        self._seen = _followed(self._seen, head.keypoints(mesh), _KEYPOINT_NOISE)
        self._person.see(self._seen)

        size = self._pose[SCALE]
        self._pose = _followed(self._pose, head.pose_from(self._start), _POSE_NOISE)
        if unstabilised:
            self._pose[SCALE] = size + _SCALE_SMOOTHING * (self._pose[SCALE] - size)
        away, free = (self._pose - self._middle)[SCALE:], self._style.free[SCALE:]
        self._middle[SCALE:] += _SETTLE * (away - np.clip(away, -free, free))

        if shoulders is not None:
            shoulders = shoulders - self._shoulders_at_start
        alone = 0.9 * self._shrug if shoulders is None else shoulders - self._body.step(self._pose)
        self._shrug = _followed(self._shrug, alone, _SHOULDER_NOISE)


def passive_shoulders(neutral: Motion) -> ShoulderMotion:
    """Shoulders that go with the head, and do not breathe."""
    return ShoulderMotion(neutral.keypoints[layout.SHOULDERS], 0, np.random.default_rng(0))


def face_motion(jacobians: JacobianFit, pose: Floats, keypoints: Floats) -> Motion:
    """The motion that puts an avatar's keypoints at `keypoints`, with no lip or lid crossed."""
    keypoints = np.array(keypoints, np.float32)
    for loop in (layout.INNER_LIPS, *layout.EYES):
        top, bottom = upper(loop), lower(loop)
        keypoints[bottom, 1] = np.maximum(keypoints[bottom, 1], keypoints[top, 1])
    return Motion(pose, keypoints, jacobians(keypoints))


def eye_height(keypoints: Floats) -> Floats:
    """The mean distance between the lids' middles, of keypoints (..., KEYPOINTS, 2)."""
    return eye_heights(keypoints).mean(axis=-1)


def _followed(before: Floats, now: Floats, noise: Floats | float) -> Floats:
    """Smooths what is no larger than noise, and follows real motion with no lag."""
    change = now - before
    return before + change * (1 - 0.85 / (1 + 0.7 * (change / noise) ** 2))
