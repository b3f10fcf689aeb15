"""A drawing's mouth and eyes, each in every way that its pictures draw it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...arrays import Floats, Ints
from ...face import layout
from ...face.landmarks import expand
from ...portrait import Portrait, colours
from ...resampling import inverse, transform
from ..face import Face
from ..opening import TEXELS
from . import eyes, mouth
from .look import Look, gap

_DISTINCT = 0.04  # eye distances of gap by which another picture's part must differ to be used


@dataclass(frozen=True)
class Feature:
    loop: Ints  # the keypoints of its edge
    pupil: int | None  # for an eye
    looks: tuple[Look, ...]  # The first is the main picture's.

    @property
    def extent(self) -> Floats:
        """An outline, in head space, of all that the first look hides."""
        look = self.looks[0]
        hull = cv2.convexHull(cv2.findNonZero(look.skin.pixels[..., 3].copy()))
        outline = cv2.approxPolyDP(hull, 0.006 * TEXELS, closed=True)[:, 0]
        return np.asarray(outline, float) / TEXELS + look.corner[:2]


def drawn_features(portrait: Portrait, face: Face) -> tuple[tuple[Feature, ...], Floats]:
    """The features, and the neutral keypoints: the most shut mouth and the most open eyes."""
    pictures = [(colours(portrait.picture), face)]
    for other in portrait.expressions:
        points = face.points.copy()
        seen = expand(other.points)
        points[: len(seen), :2] = transform(inverse(face.upright), seen)
        pictures.append((colours(other.picture), replace(face, points=points)))

    def distinct(loop: Ints) -> list[tuple[np.ndarray, Face]]:
        kept = pictures[:1]
        for picture, other in pictures[1:]:
            gaps = np.array([gap(seen.points, loop) for _, seen in kept])
            if abs(gaps - gap(other.points, loop)).min() > _DISTINCT:
                kept.append((picture, other))
        return kept

    lips = layout.INNER_LIPS
    looks = tuple(mouth.mouth_look(*picture) for picture in distinct(lips))
    features, neutral = [Feature(lips, None, looks)], face.points[:, :2].copy()
    neutral[lips] = min((look.keypoints for look in looks), key=lambda k: gap(k, lips))[lips]
    neutral = mouth.shut(neutral)
    for side, eye in enumerate(layout.EYES):
        pupil = int(layout.PUPILS[side])
        looks = tuple(eyes.eye_look(*picture, side) for picture in distinct(eye))
        features.append(Feature(eye, pupil, looks))
        open_ones = [look.keypoints for look in looks if not eyes.is_shut(look.keypoints, side)]
        neutral[[*eye, pupil]] = [*open_ones, eyes.opened(neutral, side)][0][[*eye, pupil]]
    return tuple(features), neutral.astype(np.float32)
