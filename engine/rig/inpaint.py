"""Inpainting: a smooth pull-push fill, and a fill that extends lines."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels

# MERGED:
# Filling the unknown part of an image from the known part.


def inpaint_smooth(image: Pixels, known: np.ndarray) -> Pixels:
    """`image` where `known` is true, continued smoothly over the rest."""
    weight = known.astype(np.float32)[..., None]
    smooth = pull_push(image * weight, weight)
    return np.where(known[..., None], image, np.rint(smooth).clip(0, 255).astype(np.uint8))


def pull_push(weighted: np.ndarray, weight: np.ndarray) -> Floats:
    """Pull-push: each level of a pyramid takes what it lacks from the coarser one."""
    height, width = weight.shape[:2]
    colours = weighted / np.maximum(weight, 1e-6)
    if max(height, width) <= 1:
        return colours
    coarse = pull_push(np.atleast_3d(cv2.pyrDown(weighted)), np.atleast_3d(cv2.pyrDown(weight)))
    guess = np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR))
    return guess + (colours - guess) * np.minimum(12 * weight, 1)


# MERGED:
# Filling in what lay behind a person, so that shelves, blinds and door frames run on.


_PIXELS = 320  # the side of the largest square in which lines are followed
_NEIGHBOURHOOD = 4  # pixels over which a line's direction is averaged
_REACH = 20  # pixels over which a line fades into the smooth fill
_SMOOTH_SHARE = 0.05
_STEPS = 14


def inpaint_structure(image: Pixels, known: np.ndarray) -> Pixels:
    """RGB `image` where `known` is true. The rest takes its colour along the nearest lines."""
    height, width = known.shape
    scale = min(_PIXELS / np.sqrt(height * width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    seen = cv2.resize(known.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
    if not seen.any():
        return inpaint_smooth(image, known)
    small = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
    guess = cv2.GaussianBlur(_along_lines(small, seen), (0, 0), 0.7)
    return np.where(known[..., None], image, cv2.resize(guess, (width, height)))


def _along_lines(image: Pixels, known: np.ndarray) -> Pixels:
    filled = inpaint_smooth(image, known)
    ys, xs = np.nonzero(~known)
    cosine, sine, energy = _structure(image, known)[ys, xs].T
    coherence = np.hypot(cosine, sine) / (energy + 1e3)
    angle = (np.arctan2(sine, cosine) + np.pi) / 2
    distance = cv2.distanceTransform((~known).astype(np.uint8), cv2.DIST_L2, 3)
    last = np.array(known.shape)[:, None] - 1

    def reached(lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        places = np.rint([ys + lengths * np.sin(angle), xs + lengths * np.cos(angle)])
        return tuple(places.clip(0, last).astype(int))

    colours, weights = filled[ys, xs] * _SMOOTH_SHARE, np.full(len(ys), _SMOOTH_SHARE)
    for way in (1, -1):
        lengths = np.zeros(len(ys))
        for _ in range(_STEPS):  # Each step is as long as it can be without passing the edge.
            lengths += distance[reached(way * lengths)]
        end = reached(way * (lengths + 1.5))
        weight = known[end] * coherence**2 * np.exp(-lengths / _REACH)
        colours += filled[end] * weight[:, None]
        weights += weight
    filled[ys, xs] = np.rint(colours / weights[:, None])
    return filled


def _structure(image: Pixels, known: np.ndarray) -> np.ndarray:
    """The structure tensor of the known part, spread over the rest: twice its angle, its trace."""
    x, y = (cv2.Scharr(image, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    sure = cv2.erode(known.astype(np.float32), np.ones((3, 3)))[..., None]
    tensor = np.dstack([term.sum(axis=2) for term in (x * x - y * y, 2 * x * y, x * x + y * y)])
    near = (
        np.atleast_3d(cv2.GaussianBlur(field, (0, 0), _NEIGHBOURHOOD)) * sure
        for field in (tensor * sure, sure)
    )
    return pull_push(*near)
