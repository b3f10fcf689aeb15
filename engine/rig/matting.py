"""Person segmentation and alpha matting.

The *motion matte* says which pixels move with the person over the image's own background. That
matte is dilated, which shows as a halo on any other background, so the *cut-out* has an exact alpha
of its own.
"""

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

# Lengths are in eye distances.
_SEGMENTER_CROPS = ((2.4, 0.2), (3.6, 0.9))  # each crop's half side, and its offset below the eyes
_TRIMAP_BAND = 0.1  # the half width of the trimap's unknown band
_FLOOD_EROSION = 0.04  # half the widest gap in a drawn outline that stops the flood fill
_KEY_TOLERANCE = 14  # grey levels within which a background is one colour
_MATTE_DENSITY = 64  # pixels per eye distance
_PLAIN_CONTRAST, _BUSY_CONTRAST = 10, 22  # the background's local contrast, in levels
_CUTOUT_DENSITY = 100  # pixels per eye distance
_MAX_CUTOUT_SIDE = 640  # pixels: the cut-out is solved at no more than the area of this square


def motion_matte(image: Pixels, face: Face) -> Pixels:
    """How much (height, width) of each pixel of an RGB image moves with the person, 0 to 255.

    Over a plain background the matte is dilated and feathered: wall that moves with the hair goes
    unseen, but a strand that stays behind is visible. Over a busy background the matte is tight.
    """
    height, width = image.shape[:2]
    corners = transform(
        face.upright_transform,
        np.array([[x, y] for x in MESH_BOUNDS[:, 0] for y in MESH_BOUNDS[:, 1]]),
    )
    low, high = np.maximum(corners.min(axis=0), 0), np.minimum(corners.max(axis=0), [width, height])
    scale = _MATTE_DENSITY / face.eye_distance
    to_small = crop_transform(low, scale)
    size = np.ceil((high - low) * scale).astype(int)
    small = resample(image, to_small, *size)

    outside = (_person_alpha(small, face, to_small) < 0.1).astype(np.uint8)
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) / _MATTE_DENSITY
    smoothed = cv2.medianBlur(small, 7)  # without stray hairs
    gradient = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    contrast = gradient.max(axis=-1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_MATTE_DENSITY // 2 + 1,) * 2)
    contrast = cv2.dilate(contrast * (distance > 0.17), kernel).astype(np.float32)
    plain = cv2.GaussianBlur(
        smoothstep(_BUSY_CONTRAST, _PLAIN_CONTRAST, contrast), (0, 0), _MATTE_DENSITY / 16
    )
    dilation, feather = 0.005 + 0.14 * plain, 0.025 + 0.15 * plain
    matte = np.rint(255 * smoothstep(1, 0, (distance - dilation) / feather)).astype(np.uint8)
    full_size = cv2.warpAffine(
        matte, inverse(to_small), (width, height), borderMode=cv2.BORDER_REPLICATE
    )
    return full_size.astype(np.uint8, copy=False)


def with_alpha(portrait: Portrait, face: Face) -> Portrait:
    """`portrait` with its person's exact alpha. Runs the segmenter unless a colour key works."""
    if portrait.has_alpha:
        return portrait
    small, to_small = _downscale(portrait.image, face)
    keyed = (
        _colour_key(small, face.eye_distance * to_small[0, 0])
        if portrait.kind == "drawing"
        else None
    )
    alpha = np.rint(255 * _person_alpha(small, face, to_small, keyed)).astype(np.uint8)
    size = portrait.image.shape[1::-1]
    return replace(portrait, alpha=resample(alpha, inverse(to_small), *size))


def cut_out(portrait: Portrait, face: Face) -> Pixels:
    """The person of a portrait that `has_alpha`, as RGBA with no background colour at the edge."""
    if portrait.alpha is None:
        return portrait.image
    return _estimate_foreground(portrait.image, portrait.alpha, face)


def _person_alpha(
    small: Pixels, face: Face, to_small: Floats, keyed: Floats | None = None
) -> Floats:
    """The alpha (height, width) of the person with this face. `keyed` is a colour key's mask."""
    eye_distance = face.eye_distance * float(to_small[0, 0])
    oval = np.rint(transform(to_small, face.oval[:, :2])).astype(np.int32)
    mask = (
        _segment(small, compose(to_small, face.upright_transform), eye_distance)
        if keyed is None
        else keyed
    )
    cv2.fillPoly(mask, [oval], (1,))
    return _solve_matte(
        small, _keep_connected(mask, oval), _TRIMAP_BAND * eye_distance if keyed is None else 2.0
    )


def _segment(small: Pixels, upright: Floats, eye_distance: float) -> Floats:
    """Average the segmenter over crops and flips, as its input is only 256 pixels wide."""
    height, width = small.shape[:2]
    boxes = [np.s_[:, :]]
    for half, offset in reversed(_SEGMENTER_CROPS):
        centre = transform(upright, np.array([0, offset]))
        left, top = np.maximum(centre - half * eye_distance, 0).astype(int)
        right, bottom = (centre + half * eye_distance).astype(int)
        boxes.append(np.s_[top:bottom, left:right])
    crops = [np.ascontiguousarray(small[box][:, ::flip]) for box in boxes for flip in (1, -1)]
    masks = segment_person(crops)
    total, count = np.zeros((2, height, width), np.float32)
    for box, unflipped, mirrored in zip(boxes, masks[::2], masks[1::2], strict=True):
        total[box] += unflipped + mirrored[:, ::-1]
        count[box] += 2
    return total / count


def _keep_connected(mask: Floats, oval: np.ndarray) -> Floats:
    """Drop the regions of `mask` that are not connected to the face."""
    _, regions = cv2.connectedComponents((mask > 0.5).astype(np.uint8))
    on_face = cv2.fillPoly(np.zeros_like(mask), [oval], (1,)) > 0
    connected = regions == np.bincount(regions[on_face]).argmax()
    return mask * cv2.dilate(connected.astype(np.uint8), np.ones((9, 9), np.uint8))


def _solve_matte(small: Pixels, mask: Floats, band: float) -> Floats:
    """Closed-form matting (Levin et al.), with a guided filter as its Laplacian (He et al.).

    The trimap is unknown within `band` pixels of the mask's edge.
    """
    inside = (mask > 0.5).astype(np.uint8)
    signed_distance = cv2.distanceTransform(inside, cv2.DIST_L2, 5)
    signed_distance -= cv2.distanceTransform(1 - inside, cv2.DIST_L2, 5)
    person, outside = signed_distance > band, signed_distance < -band
    if not (person.any() and outside.any()):
        return inside.astype(np.float32)
    # Data term: a pixel's projection onto the line from background to foreground colour.
    foreground, background = (
        inpaint_smooth(small, known).astype(np.float32) for known in (person, outside)
    )
    difference, offset = foreground - background, small - background
    contrast = (difference**2).sum(axis=2) + 1
    colour_alpha = ((offset * difference).sum(axis=2) / contrast).clip(0, 1)
    residual = ((offset - colour_alpha[..., None] * difference) ** 2).sum(axis=2)
    confidence = (
        0.05 * smoothstep(20**2, 70**2, contrast) * np.exp(-residual / (0.02 * contrast + 50))
    )
    known = person | outside
    weight = np.where(known, 1, confidence + 0.004).astype(np.float32)
    target = np.where(known, person, confidence * colour_alpha + 0.004 * smoothstep(0.3, 0.8, mask))
    guide = cv2.ximgproc.createGuidedFilter(small, 2, 6.0)

    def apply(flat: Floats) -> Floats:
        alpha = flat.reshape(mask.shape)
        return ((1 + weight) * alpha - guide.filter(alpha)).ravel()

    system = LinearOperator((mask.size, mask.size), apply, dtype=np.float32)  # pyright: ignore[reportCallIssue]
    target = target.astype(np.float32)
    alpha, _ = cg(system, target.ravel(), (target / weight).ravel(), maxiter=20)
    return np.where(known, person, smoothstep(0.12, 0.9, alpha.reshape(mask.shape))).astype(
        np.float32
    )


def _downscale(image: Pixels, face: Face) -> tuple[Pixels, Floats]:
    """`image` at the cut-out's working resolution, and the map (2, 3) into that copy."""
    height, width = image.shape[:2]
    scale = min(_CUTOUT_DENSITY / face.eye_distance, _MAX_CUTOUT_SIDE / np.sqrt(height * width))
    to_small = crop_transform(0, scale)
    return resample(image, to_small, round(width * scale), round(height * scale)), to_small


def _colour_key(small: Pixels, eye_distance: float) -> Floats | None:
    """The foreground mask of a drawing on a plain colour, or None for any other background."""
    half = len(small) // 2
    border = np.concatenate([small[0], small[:half, 0], small[:half, -1]])
    colour = np.median(border, axis=0)
    if (abs(border - colour).max(axis=1) < _KEY_TOLERANCE).mean() < 0.6:
        return None
    plain = (abs(small - colour).max(axis=2) < _KEY_TOLERANCE).astype(np.uint8)
    # The flood fill runs on the eroded mask, so that it leaks through no gap in a line.
    steps = max(round(_FLOOD_EROSION * eye_distance), 1)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    _, regions = cv2.connectedComponents(cv2.erode(plain, cross, iterations=steps), connectivity=4)
    outer = np.setdiff1d(np.concatenate([regions[0], regions[:, 0], regions[:, -1]]), 0)
    flood = np.isin(regions, outer).astype(np.uint8)
    for _ in range(4 * steps):
        flood = cv2.dilate(flood, cross) & plain
    return 1 - flood.astype(np.float32)


def _estimate_foreground(image: Pixels, opacity: Pixels, face: Face) -> Pixels:
    """Foreground estimation, as in Forte and Pitié: remove the background's colour from edges."""
    size = image.shape[1::-1]
    (small, to_small), (alpha, _) = _downscale(image, face), _downscale(opacity, face)
    foreground, background = (
        resample(inpaint_smooth(small, known), inverse(to_small), *size)
        for known in (alpha > 247, alpha < 5)
    )
    rgba = np.dstack([np.where(opacity[..., None] > 0, image, foreground), opacity])
    edge = (opacity > 0) & (opacity < 255)
    edge_alpha = opacity[edge, None] / 255
    foreground, background = foreground[edge], background[edge]
    residual = image[edge] - edge_alpha * foreground - (1 - edge_alpha) * background
    rgba[edge, :3] = np.rint(foreground + edge_alpha * residual).clip(0, 255)
    return rgba
