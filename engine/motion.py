"""What drivers hand to generators."""

from dataclasses import dataclass, field

import numpy as np

from .arrays import Floats
from .face import layout

PITCH, YAW, ROLL, SCALE, SHIFT_X, SHIFT_Y = range(6)
_REACH = 0.15  # eye distances: how far a keypoint's Jacobian looks
_STIFFNESS = 2e-3  # pulls a Jacobian to the identity in directions where it has no neighbours
_IDENTITY = np.eye(2, dtype=np.float32)


@dataclass(frozen=True, slots=True)
class Motion:
    """One frame's state of one avatar.

    The pose is relative to the picture's own. Its angles are radians about head space's axes:
    positive pitch looks down, positive yaw looks to the picture's left, positive roll is clockwise.
    Then come the logarithm of the scale, and the neck pivot's shift along the picture's axes in eye
    distances. The pose moves the head alone; the shoulder keypoints move the body.
    """

    pose: Floats  # (6,)
    keypoints: Floats  # (KEYPOINTS, 2), head space
    jacobians: Floats  # (KEYPOINTS, 2, 2): the local affine map, from the neutral face to this one
    # (2,): how far loose hair trails the head, along the picture's axes in eye distances
    hair: Floats = field(default_factory=lambda: np.zeros(2, np.float32))
    # (n, 6): how far FONT's unnamed keypoints and their Jacobians are from the picture's own
    fomm_offsets: Floats | None = None


def lip_rounding(keypoints: Floats, neutral: Floats) -> float:
    """From -1 for spread lips to 1 for pursed ones, by the mouth's change of width."""
    left, right = layout.MOUTH_CORNERS
    width = keypoints.item(right, 0) - keypoints.item(left, 0)
    share = width / (neutral.item(right, 0) - neutral.item(left, 0))
    return min(max((1 - share) / 0.09, 0), 1) - min(max((share - 1.02) / 0.07, 0), 1)


class JacobianFit:
    """Jacobians of maps from one `neutral` face (KEYPOINTS, 2), for any number of frames.

    Each is a least-squares fit to the keypoint's neighbours on the same piece of skin: the lips
    part, so a fit never reaches from one to the other. Eyes and shoulders keep the identity.
    """

    def __init__(self, neutral: Floats) -> None:
        spokes = neutral[None] - neutral[:, None]
        weights = np.exp(-0.5 * (spokes**2).sum(axis=-1) / _REACH**2) * _SAME_SKIN
        weights[weights < 1e-6] = 0  # subnormal numbers are slow
        spread = np.einsum("kn,kni,knj->kij", weights, spokes, spokes) + _STIFFNESS * np.eye(2)
        solver = (weights[..., None] * spokes) @ np.linalg.inv(spread)
        solver[np.diag_indices(layout.KEYPOINTS)] -= solver.sum(axis=1)
        self._solver = solver.swapaxes(1, 2).reshape(-1, layout.KEYPOINTS).astype(np.float32)
        self._neutral = neutral

    def __call__(self, keypoints: Floats) -> Floats:
        """Jacobians (..., KEYPOINTS, 2, 2) of the maps to `keypoints` (..., KEYPOINTS, 2)."""
        gradient = (self._solver @ (keypoints - self._neutral)).reshape(*keypoints.shape, 2)
        return np.add(gradient.swapaxes(-1, -2), _IDENTITY, dtype=np.float32, order="C")


def local_jacobians(neutral: Floats, keypoints: Floats) -> Floats:
    """`JacobianFit`, for a single use."""
    return JacobianFit(neutral)(keypoints)


def _same_skin() -> Floats:
    side = np.zeros(layout.KEYPOINTS)
    for lips in (layout.OUTER_LIPS, layout.INNER_LIPS):
        side[layout.upper(lips)[1:-1]] = -1
        side[layout.lower(lips)[1:-1]] = 1
    side[layout.NOSE] = -1
    side[layout.JAW] = 1
    skin = np.ones(layout.KEYPOINTS)
    skin[np.concatenate([*layout.EYES, layout.PUPILS, layout.SHOULDERS])] = 0
    return (np.outer(side, side) >= 0) * np.outer(skin, skin)


_SAME_SKIN = _same_skin()


_SHARE, _NEAR = 0.2, 1e-3


def ease_towards(value: float, goal: float) -> float:
    """`value` one frame later. It comes most of the way in half a second, and then arrives."""
    return goal if abs(goal - value) < _NEAR else value + _SHARE * (goal - value)


def soft_limit(values: Floats, free: Floats, limit: Floats) -> Floats:
    """`values` unchanged up to a magnitude of `free`. Past that they only near `limit`."""
    within, room = np.clip(values, -free, free), limit - free
    return within + room * np.tanh((values - within) / room)
