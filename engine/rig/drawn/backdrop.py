"""Inpainting of what lies behind a drawn eye or mouth: skin, and hair that its lines overlap."""

import cv2
import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ..inpaint import inpaint_smooth
from ..opening import TEXEL_DENSITY, luma, mix
from .masks import Mask, blur, dilate, disc, erode, thick_parts

_REDUCTION = 3  # Smooth fields are computed at this fraction of the plane's resolution.
_DIFFUSION_STEPS, _STRAIGHTENING_STEPS = 8, 8


def inpaint_backdrop(
    texture: Pixels, hole: Mask, skin: Mask, other: Mask, bare: Mask, tone: Floats, softness: float
) -> Floats:
    """The RGB (height, width, 3) behind `hole`, as two regions with a sharp boundary.

    `skin` and `other` mark the two regions outside the hole. `bare` is the part of the hole that
    must become skin. `softness` is the width of the image's edges, in eye distances. One smooth
    fill would smear hair into the skin, and a fill of skin alone would notch the hair.
    """
    # Texels near an edge carry its antialiasing and ringing, which would print the hole's shape.
    clean_skin = erode(skin, softness) & ~hole
    filled = (
        _fill(texture, clean_skin) if clean_skin.any() else np.broadcast_to(tone, texture.shape)
    )
    hair = thick_parts(other & ~hole, 0.011 + softness / 2)
    hair = dilate(hair, 0.006) & other & ~hole
    if not (hair & dilate(hole, softness)).any():
        return filled.astype(np.float32)

    share = _continue_region(hair, hair | skin | bare)
    slope = np.hypot(*np.gradient(share)) * TEXEL_DENSITY
    depth = (share - 0.5) / np.maximum(slope, 1)  # the signed distance into the hair
    interior = erode(hair | hole, 0.004 + softness / 2) & hair
    # Outlines and strand lines would smudge the fill, so a closing removes them first.
    unlined = cv2.morphologyEx(texture, cv2.MORPH_CLOSE, disc(0.008 + softness / 2))
    interior &= ~dilate(luma(np.asarray(unlined, np.uint8)) - luma(texture) > 15, softness / 2)
    hair_colours = _fill(texture, interior if interior.any() else hair)
    filled = mix(filled, hair_colours, smoothstep(-softness / 2, softness / 2, depth))

    # The hair's outline runs on along the new boundary.
    rim = hair & dilate(skin & ~hole, 0.004 + softness) & dilate(hole, 0.06)
    if rim.any():
        colours = texture[rim]
        outline = colours[luma(colours) <= np.percentile(luma(colours), 50)].mean(axis=0)
        is_darker = smoothstep(5, 20, luma(hair_colours) - luma(outline))
        filled = mix(
            filled, outline, is_darker * smoothstep(softness, 0, abs(depth - softness / 2))
        )
    return filled


def _reduce(values: np.ndarray) -> Floats:
    size = [-(-side // _REDUCTION) for side in values.shape[1::-1]]
    return np.asarray(
        cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA), np.float32
    )


def _blur(field: Floats, sigma: float) -> Floats:
    """`sigma` is in the reduced field's own texels."""
    return blur(field, sigma / TEXEL_DENSITY)


def _fill(texture: Pixels, known: Mask) -> Floats:
    """A smooth RGB field through the `known` texels, by normalised convolution and pull-push."""
    weights = _blur(_reduce(known), 1)
    sums = _blur(_reduce(texture * known[..., None]), 1)
    means = np.rint(sums / np.maximum(weights, 1e-6)[..., None]).astype(np.uint8)
    filled = inpaint_smooth(means, weights > 0.3 * weights.max()).astype(np.float32)
    return np.asarray(cv2.resize(_blur(filled, 1), known.shape[::-1]), np.float32)


def _continue_region(region: Mask, known: Mask) -> Floats:
    """A smooth field whose 0.5 contour continues a region's boundary where it is not `known`.

    Diffusion gives a first guess, and threshold dynamics (Merriman, Bence and Osher) straighten it.
    """
    values, unknown = _reduce(region & known), 1 - _reduce(known)
    field = values
    for sigma in np.geomspace(5, 1.5, _DIFFUSION_STEPS):
        field = values + unknown * _blur(field, sigma)
    for sigma in np.geomspace(4, 1.5, _STRAIGHTENING_STEPS):
        field = values + unknown * smoothstep(0.35, 0.65, _blur(field, sigma))
    field = _blur(field, 1.5)
    return np.asarray(
        cv2.resize(field, region.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32
    )
