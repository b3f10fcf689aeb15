"""Person segmentation and alpha matting."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ..arrays import Floats, Pixels, smoothstep
from ..face.geometry import Face
from ..face.tracker import segment_person
from ..media.affine import compose, crop_transform, inverse, resample, transform
from .inpaint import inpaint_smooth
from .mesh import MESH_BOUNDS
from .portrait import Portrait

# MERGED:
# A person's exact outline in a view of their picture.


# Lengths are in eye distances.
_LOOKS = ((2.4, 0.2), (3.6, 0.9))  # the half side of each look at the person, and its drop
_DOUBT = 0.1  # how far from the segmenter's outline the true one can lie


def person_alpha(
    view: Pixels, face: Face, into_view: Floats, keyed: Floats | None = None
) -> Floats:
    """How much of each pixel is this face's owner. `keyed` stands in for the segmenter."""
    unit = face.unit * float(into_view[0, 0])
    skin = np.rint(transform(into_view, face.oval[:, :2])).astype(np.int32)
    rough = _segmented(view, compose(into_view, face.upright), unit) if keyed is None else keyed
    cv2.fillPoly(rough, [skin], (1,))
    return _matted(view, _own(rough, skin), _DOUBT * unit if keyed is None else 2.0)


def _segmented(view: Pixels, upright: Floats, unit: float) -> Floats:
    """The segmenter sees 256 pixels, so closer looks are laid over one at the whole picture."""
    height, width = view.shape[:2]
    boxes = [np.s_[:, :]]
    for half, drop in reversed(_LOOKS):
        centre = transform(upright, np.array([0, drop]))
        left, top = np.maximum(centre - half * unit, 0).astype(int)
        right, bottom = (centre + half * unit).astype(int)
        boxes.append(np.s_[top:bottom, left:right])
    looks = [np.ascontiguousarray(view[box][:, ::way]) for box in boxes for way in (1, -1)]
    seen = segment_person(looks)
    total, count = np.zeros((2, height, width), np.float32)
    for box, straight, mirrored in zip(boxes, seen[::2], seen[1::2], strict=True):
        total[box] += straight + mirrored[:, ::-1]
        count[box] += 2
    return total / count


def _own(rough: Floats, skin: np.ndarray) -> Floats:
    """Without the people and the specks that do not touch this face."""
    _, regions = cv2.connectedComponents((rough > 0.5).astype(np.uint8))
    own = (
        regions
        == np.bincount(regions[cv2.fillPoly(np.zeros_like(rough), [skin], (1,)) > 0]).argmax()
    )
    return rough * cv2.dilate(own.astype(np.uint8), np.ones((9, 9), np.uint8))


def _matted(view: Pixels, rough: Floats, doubt: float) -> Floats:
    """Closed-form matting (Levin et al.), with a guided filter as its Laplacian (He et al.)."""
    inside = (rough > 0.5).astype(np.uint8)
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 5)
    depth -= cv2.distanceTransform(1 - inside, cv2.DIST_L2, 5)
    person, behind = depth > doubt, depth < -doubt
    if not (person.any() and behind.any()):
        return inside.astype(np.float32)
    # Where the two sides differ in colour, a pixel's own says how much of each it holds.
    front, back = (inpaint_smooth(view, known).astype(np.float32) for known in (person, behind))
    apart, own = front - back, view - back
    contrast = (apart**2).sum(axis=2) + 1
    mixed = ((own * apart).sum(axis=2) / contrast).clip(0, 1)
    miss = ((own - mixed[..., None] * apart) ** 2).sum(axis=2)
    trust = 0.05 * smoothstep(20**2, 70**2, contrast) * np.exp(-miss / (0.02 * contrast + 50))
    known = person | behind
    weight = np.where(known, 1, trust + 0.004).astype(np.float32)
    wanted = np.where(known, person, trust * mixed + 0.004 * smoothstep(0.3, 0.8, rough))
    guide = cv2.ximgproc.createGuidedFilter(view, 2, 6.0)

    def apply(flat: Floats) -> Floats:
        alpha = flat.reshape(rough.shape)
        return ((1 + weight) * alpha - guide.filter(alpha)).ravel()

    system = LinearOperator((rough.size, rough.size), apply, dtype=np.float32)  # pyright: ignore[reportCallIssue]
    wanted = wanted.astype(np.float32)
    alpha, _ = cg(system, wanted.ravel(), (wanted / weight).ravel(), maxiter=20)
    return np.where(known, person, smoothstep(0.12, 0.9, alpha.reshape(rough.shape))).astype(
        np.float32
    )


# MERGED:
# Cutting the person from the background.


_MATTE_TEXELS = 64  # per eye distance
_PLAIN_CONTRAST, _BUSY_CONTRAST = 10, 22  # the background's local contrast, in levels


def motion_matte(picture: Pixels, face: Face) -> Pixels:
    """How much of each pixel of an RGB picture moves with the person.

    Before a plain wall the matte errs outwards: a fringe of it that moves with the hair goes
    unseen, and a strand that stays behind does not. Before a busy one it is the other way round.
    """
    height, width = picture.shape[:2]
    corners = transform(
        face.upright, np.array([[x, y] for x in MESH_BOUNDS[:, 0] for y in MESH_BOUNDS[:, 1]])
    )
    low, high = np.maximum(corners.min(axis=0), 0), np.minimum(corners.max(axis=0), [width, height])
    scale = _MATTE_TEXELS / face.unit
    into_view = crop_transform(low, scale)
    size = np.ceil((high - low) * scale).astype(int)
    view = resample(picture, into_view, *size)

    outside = (person_alpha(view, face, into_view) < 0.1).astype(np.uint8)
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) / _MATTE_TEXELS
    wall = cv2.medianBlur(view, 7)  # without stray hairs
    contrast = cv2.morphologyEx(wall, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)).max(axis=-1)
    around = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_MATTE_TEXELS // 2 + 1,) * 2)
    contrast = cv2.dilate(contrast * (distance > 0.17), around).astype(np.float32)
    plain = cv2.GaussianBlur(
        smoothstep(_BUSY_CONTRAST, _PLAIN_CONTRAST, contrast), (0, 0), _MATTE_TEXELS / 16
    )
    fringe, softness = 0.005 + 0.14 * plain, 0.025 + 0.15 * plain
    matte = np.rint(255 * smoothstep(1, 0, (distance - fringe) / softness)).astype(np.uint8)
    whole = cv2.warpAffine(
        matte, inverse(into_view), (width, height), borderMode=cv2.BORDER_REPLICATE
    )
    return whole.astype(np.uint8, copy=False)


# MERGED:
# Cutting the person out exactly, to stand before another background.
#
# The portrait's own matte errs outwards, which shows as a halo on any background but its own.


# Lengths are in eye distances.
_TEXELS, _MOST_TEXELS = 100, 640  # of the view in which the edge is found: per unit, and in all
_LEAK = 0.04  # half the widest gap in a drawn outline that holds the background out
_PLAIN = 14  # levels within which a drawing's background is one colour


def with_alpha(portrait: Portrait, face: Face) -> Portrait:
    """`portrait` with the exact alpha of its person, which may take the segmenter to find."""
    if portrait.has_alpha:
        return portrait
    view, into_view = _view(portrait.image, face)
    keyed = _keyed(view, face.unit * into_view[0, 0]) if portrait.kind == "drawing" else None
    alpha = np.rint(255 * person_alpha(view, face, into_view, keyed)).astype(np.uint8)
    size = portrait.image.shape[1::-1]
    return replace(portrait, alpha=resample(alpha, inverse(into_view), *size))


def cut_out(portrait: Portrait, face: Face) -> Pixels:
    """The person of a portrait that `has_alpha`, as RGBA with no background colour in its edge."""
    if portrait.alpha is None:
        return portrait.image
    return _unmixed(portrait.image, portrait.alpha, face)


def _view(image: Pixels, face: Face) -> tuple[Pixels, Floats]:
    """The view in which the edge is worked on, and the map into it."""
    height, width = image.shape[:2]
    scale = min(_TEXELS / face.unit, _MOST_TEXELS / np.sqrt(height * width))
    into_view = crop_transform(0, scale)
    return resample(image, into_view, round(width * scale), round(height * scale)), into_view


def _keyed(view: Pixels, unit: float) -> Floats | None:
    """All but the plain colour round a drawing, or None if there is no such colour."""
    half = len(view) // 2
    rim = np.concatenate([view[0], view[:half, 0], view[:half, -1]])
    colour = np.median(rim, axis=0)
    if (abs(rim - colour).max(axis=1) < _PLAIN).mean() < 0.6:
        return None
    plain = (abs(view - colour).max(axis=2) < _PLAIN).astype(np.uint8)
    # The colour is flooded through wide places only, so that it leaks through no gap in a line.
    steps, cross = max(round(_LEAK * unit), 1), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    _, regions = cv2.connectedComponents(cv2.erode(plain, cross, iterations=steps), connectivity=4)
    outer = np.setdiff1d(np.concatenate([regions[0], regions[:, 0], regions[:, -1]]), 0)
    flood = np.isin(regions, outer).astype(np.uint8)
    for _ in range(4 * steps):
        flood = cv2.dilate(flood, cross) & plain
    return 1 - flood.astype(np.float32)


def _unmixed(picture: Pixels, opacity: Pixels, face: Face) -> Pixels:
    """Takes the background's share out of each edge pixel, as in Forte and Pitié."""
    size = picture.shape[1::-1]
    (view, into_view), (alpha, _) = _view(picture, face), _view(opacity, face)
    front, back = (
        resample(inpaint_smooth(view, known), inverse(into_view), *size)
        for known in (alpha > 247, alpha < 5)
    )
    cut = np.dstack([np.where(opacity[..., None] > 0, picture, front), opacity])
    edge = (opacity > 0) & (opacity < 255)
    share, front, back = opacity[edge, None] / 255, front[edge], back[edge]
    left = picture[edge] - share * front - (1 - share) * back
    cut[edge, :3] = np.rint(front + share * left).clip(0, 255)
    return cut
