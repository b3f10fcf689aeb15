"""The two layers of a shot: the person, who moves, and what stays still behind them."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..arrays import Floats, Pixels, smoothstep
from ..media.affine import compose, inverse, resample, transform
from ..rig.inpaint import inpaint_smooth, inpaint_structure
from ..rig.mesh import MESH_BOUNDS
from ..settings import ViewSettings

if TYPE_CHECKING:
    from ..avatar import Avatar

_MARGIN = 0.5  # eye distances of what lies beyond the frame that can move into it
_HAZE_CELLS = (12, 8)
_FADES = (0.5, 0.15)  # eye distances over which the picture fades at its sides, and at its top


def is_opaque(avatar: "Avatar", view: ViewSettings) -> bool:
    own = view.background == "picture" and avatar.picture.shape[2] == 3
    return own or view.colour is not None


def margin(avatar: "Avatar", to_frame: Floats) -> int:
    """The pixels kept beyond each edge of the frame, for what moves into view."""
    return int(np.ceil(_MARGIN * avatar.face.eye_distance * to_frame[1, 1]))


def layers(
    avatar: "Avatar", view: ViewSettings, to_frame: Floats, width: int, height: int
) -> tuple[Pixels, Pixels]:
    """The person, with a `margin` all round, and the background."""
    pad = margin(avatar, to_frame)
    if view.background == "picture":
        source = np.dstack([avatar.picture[..., :3], avatar.portrait.matte])
    else:
        source = avatar.cutout
    into_padded = to_frame + np.array([[0, 0, pad], [0, 0, pad]])
    person = _extended(source, into_padded, width + 2 * pad, height + 2 * pad)
    seen = person[pad:-pad, pad:-pad]
    moving = _moving(compose(to_frame, avatar.face.upright_transform), width, height)
    whole = seen[..., 3] == 255
    within = _within(avatar, to_frame, width, height, pad)
    if within is not None:
        person[..., 3] = np.rint(person[..., 3] * within)

    background = seen.copy()
    if view.background == "picture" and is_opaque(avatar, view):
        share = None if within is None else within[pad:-pad, pad:-pad]
        background[..., :3] = _own_background(seen[..., :3], whole, moving, share)
        background[..., 3] = 255
        return person, background
    background[moving, 3] = 0
    if view.colour:
        colour = np.full_like(background, (*view.colour, 255))
        background = _blended(background, colour, background[..., 3] / np.float32(255))
        background[..., 3] = 255
    return person, background


def _extended(person: Pixels, into_view: Floats, width: int, height: int) -> Pixels:
    """A view of RGBA that is mirrored past the picture's edges, where a repeated row would streak.

    Only what an edge cuts through goes on past it, so a head near the edge gets no twin.
    """
    to_frame = resample(person, into_view, width, height, cv2.BORDER_REFLECT)
    alpha = resample(np.ascontiguousarray(person[..., 3]), into_view, width, height)
    np.minimum(to_frame[..., 3], alpha, out=to_frame[..., 3])
    return to_frame


def _moving(upright: Floats, width: int, height: int) -> np.ndarray:
    """Where the mesh draws the person."""
    (left, top), (right, bottom) = MESH_BOUNDS * 0.97
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    outline = np.rint(transform(upright, corners)).astype(np.int32)
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (1,)) > 0


def _within(avatar: "Avatar", to_frame: Floats, width: int, height: int, pad: int) -> Floats | None:
    """Falls to 0 at each edge of the picture that lies inside the frame. None if none does."""
    (across, _, x), (_, down, y) = inverse(to_frame)
    xs, ys = across * np.arange(-pad, width + pad) + x, down * np.arange(-pad, height + pad) + y
    side, top = np.multiply(_FADES, avatar.face.eye_distance)
    # A drawing that was cut out by its artist ends where they ended it.
    if avatar.picture.shape[2] == 4:
        side, top = side / 4, top / 4
    shares = [
        smoothstep(0, fade, inside) if inside[pad:-pad].min() < -1.5 else np.ones(len(inside))
        for inside, fade in ((xs, side), (avatar.picture.shape[1] - 1 - xs, side), (ys, top))
    ]
    if all(share.all() for share in shares):
        return None
    return np.outer(shares[2], shares[0] * shares[1]).astype(np.float32)


def _own_background(
    seen: Pixels, person: np.ndarray, moving: np.ndarray, within: Floats | None
) -> Pixels:
    """The picture with the moving part of the person taken out, and continued past its edges."""
    known = ~person if within is None else ~person & (within > 0)
    if not known.any():  # a drawing, whose surroundings move with it
        if within is None:
            return seen
        known = (within > 0) & (within < 0.2)
    background = np.where((person & moving)[..., None], inpaint_structure(seen, known), seen)
    if within is None:
        return background
    return _blended(background, _haze(seen, known), within)


def _haze(image: Pixels, known: np.ndarray) -> Pixels:
    """The known colours, spread over the whole image with no detail left."""
    cells = _HAZE_CELLS
    weight = cv2.resize(known.astype(np.float32), cells, interpolation=cv2.INTER_AREA)
    sums = cv2.resize(
        image * known[..., None].astype(np.float32), cells, interpolation=cv2.INTER_AREA
    )
    means = (sums / np.maximum(weight, 1e-6)[..., None]).clip(0, 255).astype(np.uint8)
    finer = cv2.resize(
        inpaint_smooth(means, weight > 0.05), None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC
    )
    return np.asarray(cv2.resize(cv2.GaussianBlur(finer, (0, 0), 6), image.shape[1::-1]), np.uint8)


def _blended(front: Pixels, back: Pixels, share: Floats) -> Pixels:
    share = np.ascontiguousarray(share)
    return np.asarray(cv2.blendLinear(front, back, share, 1 - share), np.uint8)
