"""Cutting the person from the background."""

import cv2
import numpy as np

from ..arrays import Pixels
from ..face.tracker import segment_person
from ..resampling import compose, inverse, resample, transform, window
from .face import Face
from .filling import smoothstep
from .mesh import REACH

_TEXELS = 64  # per eye distance


def find_matte(picture: Pixels, face: Face) -> Pixels:
    """How much of each pixel of an RGB picture moves with the person.

    The matte errs outwards. A fringe of background that moves with the hair goes unseen; a strand
    of hair that stays behind does not.
    """
    height, width = picture.shape[:2]
    corners = transform(face.upright, np.array([[x, y] for x in REACH[:, 0] for y in REACH[:, 1]]))
    low, high = np.maximum(corners.min(axis=0), 0), np.minimum(corners.max(axis=0), [width, height])
    scale = _TEXELS / face.unit
    into_view = window(low, scale)
    size = np.ceil((high - low) * scale).astype(int)
    view = resample(picture, into_view, *size)

    # The network sees 256 pixels, so a second and closer look finds the hair's outline better.
    centre = transform(compose(into_view, face.upright), np.array([0, 0.2]))
    left, top = np.maximum(centre - 2.4 * _TEXELS, 0).astype(int)
    right, bottom = (centre + 2.4 * _TEXELS).astype(int)
    close = np.ascontiguousarray(view[top:bottom, left:right])
    person, near, mirrored = segment_person([view, close, np.ascontiguousarray(close[:, ::-1])])
    seen_twice = person[top:bottom, left:right]
    seen_twice[:] = np.maximum(seen_twice, (near + mirrored[:, ::-1]) / 2)
    person = cv2.ximgproc.guidedFilter(view, person, radius=_TEXELS // 10, eps=60)

    solid = (person > 0.25).astype(np.uint8)
    oval = transform(into_view, face.oval[:, :2])
    cv2.fillPoly(solid, [np.rint(oval).astype(np.int32)], (1,))
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    inside = np.clip(oval.mean(axis=0), 0, size - 1).tolist()
    own = max(outlines, key=lambda outline: cv2.pointPolygonTest(outline, inside, True))
    outside = cv2.fillPoly(np.ones_like(solid), [own], (0,))
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) / _TEXELS
    # On a plain wall a wide fringe costs nothing, and it takes stray hairs along.
    contrast = cv2.morphologyEx(view, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)).max(axis=-1)
    around = contrast[(distance > 0.15) & (distance < 0.5)]
    fringe = float(
        np.interp(np.percentile(around, 95) if around.size else 99, [10, 18], [0.2, 0.04])
    )
    matte = np.rint(255 * smoothstep(fringe + 0.07, fringe, distance)).astype(np.uint8)
    whole = cv2.warpAffine(
        matte, inverse(into_view), (width, height), borderMode=cv2.BORDER_REPLICATE
    )
    return whole.astype(np.uint8, copy=False)
