"""A drawing's eye, as layers: eyeball, lash lines, the skin behind and any hair in front."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ...face import layout
from ...face.geometry import Face
from ...face.layout import lower, max_gap, upper
from ...media.affine import transform
from ..inpaint import inpaint_smooth
from ..mesh import distance_outside
from ..opening import TexturePlane, luma, rgba_layer
from .masks import dilate
from .segmentation import Segmentation, colour_distance, dominant_colour, opening_mask, segment_part
from .variant import SIDE_MARGIN, Anchor, Layer, Variant, build_variant

_SHUT_ASPECT = 0.18  # height over width, under which an eye shows no eyeball
_OPEN_ASPECTS = (0.62, 0.42)  # of a shut eye once opened, in a round face and in a long face
_MAX_COVER = 0.8  # the fraction of an eye under hair, past which the rest is too little to redraw
_MAX_DOT_WIDTH = 0.3  # eye distances: a wider black eye is a lens
_WING_REACH = 0.28  # eye distances past the outer corner, within which winged lashes end


def is_shut(keypoints: Floats, side: int) -> bool:
    """Whether an eye is drawn shut. Two narrow eyes are judged together, by their mean aspect."""
    aspects = [max_gap(keypoints, eye) / np.ptp(keypoints[eye, 0]) for eye in layout.EYES]
    aspect = np.mean(aspects) if max(aspects) < 2 * _SHUT_ASPECT else aspects[side]
    return bool(aspect < _SHUT_ASPECT)


def open_eye(keypoints: Floats, side: int) -> Floats:
    """`keypoints` with this eye open. A shut eye opens round its drawn line.

    Drivers measure a blink against the rest pose, so even an eye that stays shut needs a height.
    """
    if not is_shut(keypoints, side):
        return keypoints
    eye, keypoints = layout.EYES[side], keypoints.copy()
    left, right = keypoints[layout.corners(eye)]
    angles = np.linspace(0, np.pi, len(upper(eye)))[:, None]
    line = left + (right - left) * (1 - np.cos(angles)) / 2
    aspect = np.interp(keypoints[layout.CHIN, 1], [0.85, 1.25], _OPEN_ASPECTS)
    arch = np.sin(angles) * [0, aspect * (right[0] - left[0])]
    keypoints[upper(eye)], keypoints[lower(eye)] = line - 0.6 * arch, line + 0.4 * arch
    keypoints[layout.PUPILS[side]] = keypoints[eye].mean(axis=0)
    return keypoints


def eye_variant(image: Pixels, face: Face, side: int) -> Variant:
    """Separate an eye of an RGB image into layers. `side` is 0 for the image's left eye."""
    eye, keypoints = layout.EYES[side], face.keypoints[:, :2]
    centre = keypoints[layout.corners(eye)].mean(axis=0)
    bounds = np.vstack([open_eye(keypoints, side)[eye], keypoints[eye]]) - centre
    outwards = 2 * side - 1
    left, right = (SIDE_MARGIN, _WING_REACH + 0.02)[::outwards]
    extent = np.add([bounds.min(axis=0), bounds.max(axis=0)], [[-left, -0.18], [right, 0.16]])
    plane = TexturePlane(face, eye, 0.0, extent)
    texture = plane.sample(image)

    # The skin tone comes from the inner cheek, which hair covers least often. Glasses can.
    lateral = (plane.x - plane.centre[0]) * outwards / np.ptp(plane.x_range)
    cheek = texture[plane.between(plane.bottom + 0.03, plane.bottom + 0.15) & (lateral < 0.25)]
    skin_tone = _face_colour(image, face)
    if (is_skin := colour_distance(cheek, skin_tone) < 45).sum() > 0.1 * len(cheek):
        skin_tone = dominant_colour(cheek[is_skin])
    brow_distance = plane.top.min() - keypoints[layout.BROWS[side], 1].mean()
    lash_reach = float(np.clip(0.65 * brow_distance, 0.06, 0.1))
    upper_weight = smoothstep(0.05, -0.05, plane.y - (plane.top + plane.bottom) / 2)
    reach = 0.06 + (lash_reach - 0.06) * upper_weight
    wing = smoothstep(0.2, 0.5, lateral) * smoothstep(0.1, 0.04, plane.y - plane.bottom)
    line_reach = reach + 0.03 + (_WING_REACH - 0.03 - reach) * wing
    segmentation = segment_part(
        plane, texture, skin_tone, reach, line_reach, face.keypoints[layout.BROWS[side]]
    )

    inside = []
    if not is_shut(keypoints, side):
        visible = plane.between(plane.top + 0.008, plane.bottom - 0.004)
        eyeball = inpaint_smooth(texture, visible & (segmentation.occluder < 0.5))
        inside = [Layer(rgba_layer(eyeball, 1.0), Anchor.GAZE, inside=True)]
    upper_width, lower_width = segmentation.line_widths
    # The line tapers, so its middle is a little bolder than the lashes' median.
    upper_width = float(np.clip(max(1.15 * upper_width, 2 * plane.pixel_size), 0.022, 0.055))
    line_widths = upper_width, min(lower_width, 0.5 * upper_width)
    variant = build_variant(plane, keypoints, segmentation, inside, line_widths)
    if not inside:
        return replace(variant, is_open=False)
    is_hidden = _is_hidden(plane, segmentation) or _wears_tinted_glasses(image, face, skin_tone)
    return replace(variant, is_hidden=is_hidden)


def _face_colour(image: Pixels, face: Face) -> Floats:
    """The commonest RGB on the cheeks and the nose, outside the eyes."""
    mouth = face.keypoints[layout.UPPER_LIP_MIDDLE, 1]
    # The area is wider than a moustache, and on a squat face it reaches past the mouth.
    grid = np.meshgrid(np.linspace(-0.5, 0.5, 22), np.linspace(0.1, max(0.85 * mouth, 0.6), 12))
    points = np.stack(grid, axis=-1).reshape(-1, 2)
    outside = [distance_outside(face.keypoints[eye, :2], points) > 0.02 for eye in layout.EYES]
    is_skin = np.all(outside, axis=0)
    colours = _sample(image, face, points[is_skin] if is_skin.any() else points)
    # A wide kernel counts shaded and flushed skin together, against flat hair.
    is_near = colour_distance(colours[:, None], colours) < 35
    return dominant_colour(colours[is_near[is_near.sum(axis=1).argmax()]])


def _sample(image: Pixels, face: Face, points: Floats) -> Pixels:
    """The RGB (n, 3) of the pixels nearest to upright points (n, 2)."""
    in_image = np.rint(transform(face.upright_transform, points))
    columns, rows = in_image.clip(0, np.array(image.shape[1::-1]) - 1).astype(int).T
    return image[rows, columns]


def _wears_tinted_glasses(image: Pixels, face: Face, skin_tone: Floats) -> bool:
    """Whether both eyes lie in dark patches. Bright whites would mean eye shadow or a mask."""
    loops = face.keypoints[np.array(layout.EYES), :2]
    centres = loops.mean(axis=1, keepdims=True)
    radii = loops - centres
    outwards = radii / np.maximum(np.linalg.norm(radii, axis=-1, keepdims=True), 1e-6)
    around, within = (
        luma(_sample(image, face, points.reshape(-1, 2))) / max(float(luma(skin_tone)), 1)
        for points in (loops + 0.035 * outwards, centres + 0.7 * radii)
    )
    return bool((around < 0.8).mean() > 0.85 and (within > 1).mean() < 0.1)


def _is_hidden(plane: TexturePlane, segmentation: Segmentation) -> bool:
    """Whether the landmarks of an open eye lie on hair, a patch or a black lens."""
    opening = opening_mask(plane)
    grey, skin = luma(segmentation.texture), luma(segmentation.skin_tone)
    is_blank = np.ptp(grey[dilate(opening, 0.02)]) < 20
    is_black = (grey[opening] < 0.3 * skin).mean() > 0.9 and np.ptp(plane.x_range) > _MAX_DOT_WIDTH
    return bool(segmentation.covered > _MAX_COVER or is_blank or is_black)
