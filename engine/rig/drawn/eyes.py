"""A drawing's eye, as layers: eyeball, lash lines, the skin behind and any hair in front."""

import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ...face import layout
from ...face.geometry import Face
from ...face.layout import lower, max_gap, upper
from ..inpaint import inpaint_smooth
from ..opening import TexturePlane, luma, mix, rgba_layer
from .segmentation import Segmentation, segment_part
from .variant import Anchor, Layer, Variant, build_variant, match_sharpness

_SHUT_ASPECT = 0.18  # height over width, under which an eye shows no eyeball
_OPEN_ASPECTS = (0.62, 0.42)  # of a shut eye once opened, in a round face and in a long face


def is_shut(keypoints: Floats, side: int) -> bool:
    """Whether an eye is drawn shut. Two narrow eyes are judged together, by their mean aspect."""
    aspects = [max_gap(keypoints, eye) / np.ptp(keypoints[eye, 0]) for eye in layout.EYES]
    aspect = np.mean(aspects) if max(aspects) < 2 * _SHUT_ASPECT else aspects[side]
    return bool(aspect < _SHUT_ASPECT)


def open_eye(keypoints: Floats, side: int) -> Floats:
    """`keypoints` with this eye open. A shut eye opens round its drawn line."""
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
    width = float(np.ptp(keypoints[eye, 0]))
    opened = open_eye(keypoints, side)
    centre = keypoints[layout.corners(eye)].mean(axis=0)
    bounds = np.vstack([opened[eye], keypoints[eye]]) - centre
    plane = TexturePlane(
        face, eye, 0.0, np.array([bounds.min(axis=0) - 0.18, bounds.max(axis=0) + 0.16])
    )
    texture = plane.sample(image)

    # The skin tone comes from the inner cheek, which hair covers least often.
    inner_side = (plane.x - plane.centre[0]) * (1 - 2 * side) > -width / 4
    skin_tone = np.median(
        texture[plane.between(plane.bottom + 0.04, plane.bottom + 0.15) & inner_side], axis=0
    )
    brow_distance = plane.top.min() - keypoints[layout.BROWS[side], 1].mean()
    lash_reach = float(np.clip(0.65 * brow_distance, 0.06, 0.12))
    upper_weight = smoothstep(0.05, -0.05, plane.y - (plane.top + plane.bottom) / 2)
    segmentation = segment_part(
        plane, texture, skin_tone, 0.06 + (lash_reach - 0.06) * upper_weight
    )

    if is_shut(keypoints, side):
        eyeball = _synthesise_eyeball(plane, opened[layout.PUPILS[side]], width, segmentation)
    else:
        eyeball = inpaint_smooth(
            texture, plane.between(plane.top + 0.008, plane.bottom - 0.004)
        ).astype(np.float32)
    inside = [Layer(rgba_layer(eyeball, 1.0), Anchor.GAZE, inside=True)]
    if is_shut(keypoints, side):
        inside = [match_sharpness(layer, plane) for layer in inside]
    line_width = float(np.clip(segmentation.line_width, 0.02, 0.045))
    return build_variant(plane, keypoints, segmentation, inside, line_width)


def _synthesise_eyeball(
    plane: TexturePlane, pupil: Floats, width: float, segmentation: Segmentation
) -> Floats:
    """For an eye that was drawn shut: an iris of the line's own hue, with a pupil and a glint."""
    x, y = (plane.x - pupil[0]) / width, (plane.y - pupil[1]) / width
    white = np.full(3, max(float(luma(segmentation.skin_tone)), 235.0))
    softness = 0.004 / width

    def disc(centre_x: float, centre_y: float, radius: float, aspect: float) -> Floats:
        return smoothstep(
            softness, -softness, np.hypot(x - centre_x, (y - centre_y) / aspect) - radius
        )

    iris = mix(
        segmentation.ink,
        0.55 * segmentation.ink + 0.45 * segmentation.skin_tone * 0.85,
        smoothstep(-0.15, 0.25, y + 0 * x),
    )
    ball = mix(white, 0.8 * white, smoothstep(-0.12, -0.3, y + 0 * x))
    ball = mix(ball, segmentation.ink, disc(0, -0.06, 0.3, 1.15))
    ball = mix(ball, iris, disc(0, -0.06, 0.275, 1.15))
    ball = mix(ball, 0.6 * segmentation.ink, disc(0, -0.06, 0.12, 1.25))
    return mix(ball, white, disc(-0.1, -0.12, 0.06, 1.0))
