"""Expressions, laid over whatever the face is doing: it still speaks, blinks and turns."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Floats, smoothstep
from ..face import layout
from ..face.landmarks import Kind
from ..face.layout import lip_gap, lower, upper
from ..motion import PITCH, ROLL, JacobianFit, Motion, lip_rounding
from ..settings import EXPRESSIONS, Expression
from ..weights import Weights
from .blendshapes import BLENDSHAPES, GAP, GAP_UNIT
from .lip_shaper import draw_vowel
from .lips import LipBlendshapes

if TYPE_CHECKING:
    from ..avatar import Avatar


class _ActionUnits(NamedTuple):
    """Lengths are in eye distances, and up is positive. Pairs are for inner and outer ends."""

    brows: tuple[float, float]  # their lift
    knit: float  # how far the brows draw together
    upper_lids: tuple[float, float]  # the share of the eye that they cover
    lower_lids: float
    shut: tuple[bool, bool]  # the left eye and the right
    corners: float  # the lift of the mouth's
    widening: float  # of the mouth
    gape: float  # how far the lips part while they are not speaking
    nod: float  # radians down
    tilt: float  # radians clockwise


_OPEN, _WINK, _SHUT = (False, False), (False, True), (True, True)
_LOOKS: dict[Kind, dict[Expression, _ActionUnits]] = {
    "photo": {
        "smile": _ActionUnits((0.005, 0.01), 0, (0.04, 0.04), 0.2, _OPEN, 0.065, 0.08, 0, 0, 0.02),
        "surprised": _ActionUnits(
            (0.052, 0.042), 0, (-0.26, -0.26), -0.06, _OPEN, -0.012, -0.09, 0.13, -0.03, 0
        ),
        "angry": _ActionUnits(
            (-0.048, 0.012), 0.03, (0.26, 0.04), 0.16, _OPEN, -0.04, -0.03, 0, 0.05, 0
        ),
        "sad": _ActionUnits(
            (0.05, -0.025), 0.018, (0.12, 0.34), 0.04, _OPEN, -0.065, -0.02, 0, 0.05, -0.04
        ),
        "wink": _ActionUnits((0.005, 0.005), 0, (0, 0), 0.14, _WINK, 0.045, 0.045, 0, 0, 0.04),
    },
    "drawing": {
        "smile": _ActionUnits((0.03, 0.02), 0, (0, 0), 0, _SHUT, 0.03, 0.04, 0.1, 0, 0.04),
        "surprised": _ActionUnits(
            (0.08, 0.06), 0, (-0.14, -0.14), -0.03, _OPEN, 0, -0.1, 0.11, -0.04, 0
        ),
        "angry": _ActionUnits(
            (-0.09, 0.04), 0.02, (0.54, -0.08), 0.04, _OPEN, -0.02, 0, 0, 0.06, 0
        ),
        "sad": _ActionUnits(
            (0.09, -0.05), 0.01, (0, 0.42), 0.04, _OPEN, -0.03, -0.02, 0, 0.07, -0.06
        ),
        "wink": _ActionUnits((0.01, 0.01), 0, (0, 0), 0, _WINK, 0.02, 0.04, 0, 0, 0.06),
    },
}
_EASE = 7  # frames that an expression takes to come or go
_PAUSE = (8, 18)  # frames after speech over which the lips take the expression's own opening
_CORNERS = layout.corners(layout.INNER_LIPS)
_LID = np.linspace(0, 1, len(upper(layout.EYES[0])), dtype=np.float32)
_HAPPY_ARCH = 0.2  # of a drawn eye that is shut in pleasure, over its width


class ExpressionLayer:
    """Each expression has a weight, which eases towards 1 while it is chosen and else to 0."""

    def __init__(self, avatar: "Avatar", weights: Weights, expression: Expression) -> None:
        self._neutral, self._basis = avatar.neutral, weights.basis
        self._kind: Kind = avatar.kind
        self._progress: dict[Expression, int] = (
            {} if expression == "neutral" else {expression: _EASE}
        )
        self._shapes: dict[Expression, tuple[Floats, Floats]] = {}
        self._jacobians = JacobianFit(avatar.neutral.keypoints)
        self._quiet = _PAUSE[1]

    def step(self, motion: Motion, expression: Expression, head: float) -> Motion:
        """`head` scales what an expression does to the pose."""
        if expression == "neutral" and not self._progress:
            return motion
        steps: dict[Expression, int] = {
            name: self._progress.get(name, 0) + (1 if name == expression else -1)
            for name in EXPRESSIONS[1:]
        }
        self._progress = {name: min(step, _EASE) for name, step in steps.items() if step > 0}
        speaks = lip_gap(motion.keypoints) > 0.015
        self._quiet = max(min(self._quiet, _PAUSE[1]) - 4, 0) if speaks else self._quiet + 1
        return self.apply(motion, head)

    def apply(self, motion: Motion, head: float = 0.0) -> Motion:
        """`motion` under the expressions as they stand."""
        keypoints, pose = motion.keypoints.copy(), motion.pose.copy()
        resting = np.float32(smoothstep(*_PAUSE, self._quiet))
        for name, progress in self._progress.items():
            look, weight = _LOOKS[self._kind][name], float(smoothstep(0, _EASE, progress))
            if name not in self._shapes:
                self._shapes[name] = self._shaped(look, 0), self._shaped(look, look.gape)
            speaking, silent = self._shapes[name]
            keypoints += weight * (speaking + resting * (silent - speaking))
            self._move_lids(keypoints, look, weight)
            pose[[PITCH, ROLL]] += weight * min(head, 1) * np.array([look.nod, look.tilt])
        stretch = self._jacobians(keypoints) - self._jacobians(motion.keypoints)
        return replace(motion, pose=pose, keypoints=keypoints, jacobians=motion.jacobians + stretch)

    def _shaped(self, look: _ActionUnits, gape: float) -> Floats:
        """How far each keypoint of the skin goes from its place at rest."""
        rest, drawn = self._neutral.keypoints, self._kind == "drawing"
        shapes = np.zeros(BLENDSHAPES, np.float32)
        shapes[GAP] = gape / GAP_UNIT
        points = LipBlendshapes(self._basis, rest).keypoints(shapes)
        if drawn and gape:  # A drawing's open mouth is rounded if it narrows.
            _widen(points, min(look.widening, 0))
            draw_vowel(points, lip_rounding(points, rest))
            _widen(points, max(look.widening, 0))
        else:
            _widen(points, look.widening)
        # A mouth that smiles already has less far to go up, and further to go down.
        curve = rest[layout.UPPER_LIP_MIDDLE, 1] - rest[_CORNERS, 1].mean()
        undone = 0.3 if look.corners > 0 else 0.7
        lift = look.corners - undone * max(curve, 0) if look.corners else 0
        left, right = points[_CORNERS, 0]
        across = (2 * points[layout.LIPS, 0] - left - right) / (right - left)
        points[layout.LIPS, 1] -= lift * (across**2 - 0.3)
        if not drawn:
            points[layout.CHEEKS] += np.outer([-1, 1], [0.25 * look.widening, 0]) - (0, lift / 2)
        for brow, inwards, shut in zip(layout.BROWS, (1, -1), look.shut, strict=True):
            inner = np.linspace(0, 1, len(brow))[::inwards]
            points[brow, 1] -= np.interp(inner, [0, 1], look.brows[::-1]) - 0.025 * shut
            points[brow, 0] += inwards * look.knit * inner
        return points - rest

    def _move_lids(self, keypoints: Floats, look: _ActionUnits, weight: float) -> None:
        """Lids start from where they are now, so a blink still shuts them."""
        for eye, inwards, shut in zip(layout.EYES, (1, -1), look.shut, strict=True):
            rows = np.stack([upper(eye), lower(eye)])
            top, bottom = heights = keypoints[rows, 1]
            if self._kind == "drawing" and (shut or max(look.upper_lids) > 0):
                wanted = _drawn_lids(self._neutral.keypoints[rows], heights, look, inwards, shut)
            elif shut:
                wanted = bottom + 0.35 * (top - bottom)
            else:
                cover = np.interp(_LID[::inwards], [0.2, 0.8], look.upper_lids[::-1])
                wanted = heights + np.stack([cover, np.full_like(cover, -look.lower_lids)]) * (
                    bottom - top
                )
            keypoints[rows, 1] = heights + weight * (wanted - heights)


def _widen(points: Floats, by: float) -> None:
    left, right = points[layout.MOUTH_CORNERS, 0]
    share = max(by / (right - left), -0.25)
    points[layout.LIPS, 0] += share * (points[layout.LIPS, 0] - (left + right) / 2)


def _drawn_lids(
    rest: Floats, heights: Floats, look: _ActionUnits, inwards: int, shut: bool
) -> Floats:
    """Artists draw a happy eye as an arch, and cut a hard or sad one off with a straight line."""
    width = rest[0, -1, 0] - rest[0, 0, 0]
    along = (rest[0, :, 0] - rest[0, 0, 0]) / width
    if shut:
        level = np.interp(along, [0, 1], rest[0, [0, -1], 1])
        return level - _HAPPY_ARCH * width * 4 * along * (1 - along)
    cover = np.interp(along, [0, 1], look.upper_lids[::-inwards])
    return np.maximum(heights, rest[..., 1].min() + cover * np.ptp(rest[..., 1]))
