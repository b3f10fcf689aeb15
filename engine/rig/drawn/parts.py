"""A drawing's mouth and eyes, each in every way that its pictures draw it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...arrays import Floats, Ints
from ...face import layout
from ...face.geometry import Face
from ...face.landmarks import landmarks_to_keypoints
from ...media.affine import inverse, transform
from ...media.alpha import over_mid_grey
from ..opening import TEXELS
from ..portrait import Portrait
from . import eyes, mouth
from .variant import Variant, max_gap

_DISTINCT = 0.04  # eye distances of gap by which another picture's part must differ to be used


@dataclass(frozen=True)
class DrawnPart:
    loop: Ints  # the keypoints of its edge
    pupil: int | None  # for an eye
    variants: tuple[Variant, ...]  # The first is the main picture's.

    @property
    def extent(self) -> Floats:
        """An outline, in head space, of all that the first look hides."""
        look = self.variants[0]
        hull = cv2.convexHull(cv2.findNonZero(look.skin.pixels[..., 3].copy()))
        outline = cv2.approxPolyDP(hull, 0.006 * TEXELS, closed=True)[:, 0]
        return np.asarray(outline, float) / TEXELS + look.corner[:2]


def drawn_parts(portrait: Portrait, face: Face) -> tuple[tuple[DrawnPart, ...], Floats]:
    """The features, and the neutral keypoints: the most shut mouth and the most open eyes."""
    pictures = [(over_mid_grey(portrait.image), face)]
    for other in portrait.expressions:
        points = face.points.copy()
        seen = landmarks_to_keypoints(other.points)
        points[: len(seen), :2] = transform(inverse(face.upright), seen)
        pictures.append((over_mid_grey(other.image), replace(face, points=points)))

    def distinct(loop: Ints) -> list[tuple[np.ndarray, Face]]:
        kept = pictures[:1]
        for picture, other in pictures[1:]:
            gaps = np.array([max_gap(seen.points, loop) for _, seen in kept])
            if abs(gaps - max_gap(other.points, loop)).min() > _DISTINCT:
                kept.append((picture, other))
        return kept

    lips = layout.INNER_LIPS
    variants = tuple(mouth.mouth_look(*picture) for picture in distinct(lips))
    features, neutral = [DrawnPart(lips, None, variants)], face.points[:, :2].copy()
    neutral[lips] = min((look.keypoints for look in variants), key=lambda k: max_gap(k, lips))[lips]
    neutral = mouth.shut(neutral)
    for side, eye in enumerate(layout.EYES):
        pupil = int(layout.PUPILS[side])
        variants = tuple(eyes.eye_look(*picture, side) for picture in distinct(eye))
        features.append(DrawnPart(eye, pupil, variants))
        open_ones = [look.keypoints for look in variants if not eyes.is_shut(look.keypoints, side)]
        neutral[[*eye, pupil]] = [*open_ones, eyes.opened(neutral, side)][0][[*eye, pupil]]
    return tuple(features), neutral.astype(np.float32)
