"""An artist's further pictures of a character: named expressions, open mouths and shut eyes.

A named expression is a whole `Portrait`. A *variant picture* is an `ExpressionImage`, which lends
its eyes or its mouth to the main picture or to an expression.
"""

import logging
from collections.abc import Container, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..arrays import Floats, Ints, Pixels
from ..errors import InputError
from ..face import layout
from ..face.characters import find_character
from ..face.detection import detect
from ..face.geometry import Face, is_riggable
from ..face.landmarks import Landmarks, warp_mesh
from ..face.layout import max_gap
from ..media.affine import rotate_quarters
from ..media.alpha import over_analysis_grey
from ..settings import NEUTRAL, validate_expression_name
from ..weights import Weights
from . import analysis
from .drawn.eyes import is_shut
from .drawn.parts import MIN_GAP_DIFFERENCE, distinct_gaps
from .image_difference import (
    COMPRESSION_NOISE,
    changed_pixels,
    hull_mask,
    is_repainted,
    lies_inside,
    outline_is_unchanged,
    same_pose,
)
from .lips import refine_lips
from .matting import with_alpha
from .portrait import (
    MAX_EXPRESSIONS,
    MAX_NAMED_EXPRESSIONS,
    MAX_TOTAL_PIXELS,
    ExpressionImage,
    Portrait,
    PortraitLayer,
)

# Lengths are in eye distances.
_RESTORED_EYE_MARGIN = 0.2
_MIN_SPRITE_STEP = 0.02  # between the gaps of two mouth sprites
_MIN_GUESSED_GAP, _MAX_GUESSED_GAP = 0.08, 0.25  # of an open mouth that the detector cannot read
_SHUT_PHOTO_EYE = 0.03
_MIN_CONFIDENCE = 0.5  # of the landmark detector
_EYES = [
    np.append(*pair) for pair in zip(layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, strict=True)
]
_PARTS = (*layout.LANDMARK_BROWS, *_EYES, layout.LANDMARK_MOUTH)

_log = logging.getLogger(__name__)


def with_picture(
    portrait: Portrait, expression: str, image: Pixels, name: str, weights: Weights | None
) -> Portrait:
    """`portrait` with a further picture, which `name` stands for in messages.

    The first picture of a new `expression` is that expression. Any other is a variant picture of
    it, or of the main picture for "neutral". If it adds nothing, `portrait` itself is returned.
    """
    expression, named = validate_expression_name(expression), portrait.named_expressions
    image = analysis.conform_image(portrait, image, name)
    if expression == NEUTRAL:
        result = _with_variant_picture(portrait, image, name, weights)
    elif expression in named:
        own = _with_variant_picture(named[expression], image, name, weights)
        is_same = own is named[expression]
        result = portrait if is_same else _with_named(portrait, expression, own)
    elif len(named) < MAX_NAMED_EXPRESSIONS:
        own = _analyse_expression(portrait, image, name, weights)
        result = _with_named(portrait, expression, own)
    else:
        raise InputError(f"{name}: an avatar takes {MAX_NAMED_EXPRESSIONS} expressions at most")
    if result.total_pixels > MAX_TOTAL_PIXELS:
        raise InputError(
            f"{name}: the avatar's pictures would have over {MAX_TOTAL_PIXELS // 10**6} megapixels "
            "in all; use smaller or fewer ones"
        )
    return result


def without_expressions(portrait: Portrait, names: Container[str]) -> Portrait:
    kept = {name: own for name, own in portrait.named_expressions.items() if name not in names}
    return replace(portrait, named_expressions=kept)


def with_landmarks(portrait: Portrait, landmarks: Landmarks, name: str) -> Portrait:
    """`analysis.with_landmarks`, with the named expressions following the correction."""
    moved = analysis.with_landmarks(replace(portrait, named_expressions={}), landmarks, name)
    turns = (moved.turns - portrait.turns) % 4
    keeps_rig = moved.kind == portrait.kind and not turns and same_pose(portrait, moved.landmarks)
    for expression, own in portrait.named_expressions.items():
        if keeps_rig:
            own = _with_corrections(own, portrait, moved)
        else:  # The expression was read against a face that was not there.
            label, variants = f"{name}: {expression}", own.expressions
            own = _analyse_expression(moved, rotate_quarters(own.image, turns), label, None)
            for each in variants if own.kind == "drawing" else ():
                own = _with_variant_picture(own, rotate_quarters(each.image, turns), label, None)
        moved = _with_named(moved, expression, own)
    return moved


def sibling_face(portrait: Portrait, main: Portrait, main_face: Face) -> Face:
    """The face of a further picture. In the main picture's pose, it shares the head space."""
    shares_head = same_pose(main, portrait.landmarks)
    return Face.of(portrait.points, main_face.head if shares_head else None)


def with_sibling_alpha(portrait: Portrait, main: Portrait) -> Portrait:
    """`with_alpha` for a further picture. Sharing the alpha of `main` keeps the outline still."""
    if portrait.has_alpha:
        return portrait
    if main.alpha is not None and lies_inside(
        changed_pixels(main.image, portrait.image), main.alpha
    ):
        return replace(portrait, alpha=main.alpha)
    return with_alpha(portrait, Face.of(portrait.points))


def mouth_sprites(portrait: Portrait) -> list[Portrait]:
    """The variant pictures that stand in whole for `portrait` as its mouth opens and shuts."""
    sprites = []
    for index in _sprite_indices(portrait):
        picture = portrait.expressions[index]
        blinks = tuple(each for each in portrait.expressions if not _same_eyes(portrait, each))
        sprite = _repainted(portrait, picture.image, picture.points)
        sprites.append(replace(sprite, expressions=blinks))
    return sprites


def shut_eyes(keypoints: Floats, kind: str) -> list[bool]:
    """For each eye of head-space keypoints, whether its picture shows it shut."""
    if kind == "photo":
        return [bool(max_gap(keypoints, eye) < _SHUT_PHOTO_EYE) for eye in layout.EYES]
    return [is_shut(keypoints, side) for side in range(len(layout.EYES))]


def _with_named(portrait: Portrait, expression: str, own: Portrait) -> Portrait:
    return replace(portrait, named_expressions={**portrait.named_expressions, expression: own})


def _with_corrections(own: Portrait, before: Portrait, after: Portrait) -> Portrait:
    """Move the landmarks that an expression has taken from the main picture."""
    inherited = (own.landmarks == before.landmarks).all(axis=1, keepdims=True)
    if own.kind == "photo" or not inherited.any():
        return own
    points = np.where(inherited, after.landmarks, own.points)
    for eye in _EYES:  # A shut eye that shares only its corners stays whole.
        points[eye] = points[eye] if inherited[eye].all() else own.points[eye]
    return replace(own, points=points) if is_riggable(points) else own


# Named expressions


def _analyse_expression(
    main: Portrait, image: Pixels, name: str, weights: Weights | None
) -> Portrait:
    changed = changed_pixels(main.image, image)
    if not changed.any():
        raise InputError(f"{name}: looks the same as the character's main picture")
    points, keeps_outline = _read_face(main, image, weights), outline_is_unchanged(main, changed)
    in_pose = points is not None and same_pose(main, layout.as_landmarks(points))
    if points is not None and not (in_pose or keeps_outline):
        return analysis.portrait_like(main, image, points, weights)
    if not (in_pose or keeps_outline):
        raise InputError(
            f"{name}: no face found; an expression needs the pose of the main picture, or a face "
            "that is clear and seen from the front"
        )
    if points is None or not in_pose:
        points = _read_with_main_eyes(main, image, changed, weights)
    if main.kind == "drawing":
        points = _merge_parts(main, points, changed)
        points = _hold_eyes(main, points, _eyes_without_eyeballs(main, image, points))
    if not is_riggable(points):
        points = _hold_eyes(main, main.points, _changed_eyes(main, changed))
    if image.shape[2] == 3 and not lies_inside(changed, main.matte):
        return analysis.portrait_like(main, image, points, weights)
    return _repainted(main, image, points)


def _read_face(main: Portrait, image: Pixels, weights: Weights | None) -> Floats | None:
    """Points of the main picture's kind, or None unless the detector is sure of them."""
    if main.kind == "drawing":
        found = find_character(image, weights)
        points = found.points if found and found.confidence >= _MIN_CONFIDENCE else None
    else:
        try:
            points = refine_lips(
                over_analysis_grey(image), detect(image, "", weights, "photo").points
            )
        except InputError:
            return None
    return points if points is not None and is_riggable(points) else None


def _read_with_main_eyes(
    main: Portrait, image: Pixels, changed: np.ndarray, weights: Weights | None
) -> Floats:
    """The points of a face with eyes such as spirals, which are then held as drawn.

    With the main picture's eyes pasted over those, the detector can still read the mouth.
    """
    eyes = [hull_mask(main, main.landmarks[eye], _RESTORED_EYE_MARGIN) for eye in _EYES]
    restored = np.where(np.logical_or(*eyes)[..., None], main.image, image)
    points = _read_face(main, restored, weights)
    if points is None or not same_pose(main, layout.as_landmarks(points)):
        points = main.points
    return _hold_eyes(main, points, _changed_eyes(main, changed))


def _merge_parts(main: Portrait, points: Floats, changed: np.ndarray) -> Floats:
    """The main landmarks, which the user may have corrected, and `points` for repainted parts."""
    merged = main.points.copy()
    for part in _PARTS:
        if is_repainted(main, np.vstack([main.points[part], points[part]]), changed):
            merged[part] = points[part]
    chin = layout.LANDMARK_CONTOUR[5:12]
    if is_repainted(main, points[chin[2:-2]], changed):  # The jaw has dropped.
        merged[chin] = points[chin]
    return merged


def _changed_eyes(main: Portrait, changed: np.ndarray) -> list[bool]:
    return [is_repainted(main, main.landmarks[eye], changed) for eye in _EYES]


def _eyes_without_eyeballs(main: Portrait, image: Pixels, points: Floats) -> list[bool]:
    """The detector takes eyes drawn as > < for open, but skin lies between their lines."""

    def skin_share(picture: Pixels, landmarks: Floats, eye: Ints) -> float:
        nose, mouth = landmarks[layout.LANDMARK_NOSE], landmarks[layout.LANDMARK_MOUTH]
        cheeks = np.vstack([(landmarks[each].mean(axis=0) + mouth[0]) / 2 for each in _EYES])
        skin = picture[hull_mask(main, np.vstack([nose, cheeks]), 0), :3]
        inside = picture[hull_mask(main, landmarks[eye], 0), :3]
        if not (skin.size and inside.size):
            return 0.0
        return float(
            (abs(inside - np.median(skin, axis=0)).max(axis=1) < COMPRESSION_NOISE / 2).mean()
        )

    return [
        skin_share(image, points, eye) > skin_share(main.image, main.points, eye) + 0.3
        for eye in _EYES
    ]


def _hold_eyes(main: Portrait, points: Floats, held: Sequence[bool]) -> Floats:
    """`points` with these eyes' lids together. An expression's shut eyes are never redrawn."""
    if not any(held):
        return points
    landmarks = layout.as_landmarks(points).copy()
    for eye, is_held in zip(_EYES, held, strict=True):
        if is_held:
            left, right = landmarks[eye[[0, 4]]]
            along = (landmarks[eye] - left) @ (right - left) / np.sum((right - left) ** 2)
            landmarks[eye] = left + along[:, None] * (right - left)
    return landmarks if main.kind == "drawing" else warp_mesh(points, landmarks)


def _repainted(main: Portrait, image: Pixels, points: Floats) -> Portrait:
    """The portrait of a picture in the main one's pose, which keeps its matte and its layers."""
    matte = np.ascontiguousarray(image[..., 3]) if image.shape[2] == 4 else main.matte
    layers = _repainted_layers(main, image)
    return Portrait(image, matte, points, scale=main.scale, turns=main.turns, layers=layers)


def _repainted_layers(main: Portrait, image: Pixels) -> tuple[PortraitLayer, ...]:
    """The main layers, with each changed pixel painted on those that show there.

    Where the alpha has changed, as under a drop of sweat beside the head, the face takes the pixel.
    """
    if not main.layers:
        return ()
    difference = cv2.absdiff(main.image, image)
    visible, reshaped = difference.any(axis=-1), difference[..., 3:].any(axis=-1)
    layers = []
    for layer in reversed(main.layers):
        if layer.role == "face" or visible[layer.window].any() or reshaped[layer.window].any():
            canvas = layer.uncropped(image.shape)
            canvas[visible, :3] = image[visible, :3]
            visible &= canvas[..., 3] < 255
            if reshaped.any():
                canvas[reshaped] = image[reshaped] if layer.role == "face" else 0
            layer = PortraitLayer.cropped(layer.name, layer.role, canvas)
        layers.append(layer)
    return tuple(reversed(layers))


# Variant pictures


def _with_variant_picture(
    portrait: Portrait, image: Pixels, name: str, weights: Weights | None
) -> Portrait:
    if portrait.kind != "drawing":
        raise InputError(
            f"{name}: only a drawn character takes pictures of its mouth or eyes; the first is "
            "rigged as a photo, so set its kind to drawing"
        )
    if len(portrait.expressions) >= MAX_EXPRESSIONS:
        raise InputError(f"{name}: a character takes {MAX_EXPRESSIONS} more pictures at most")
    changed, points = changed_pixels(portrait.image, image), _read_face(portrait, image, weights)
    if points is None or not same_pose(portrait, points):
        points = _guess_open_mouth(portrait, changed)
    if points is None:
        points = detect(image, name, weights, "drawing").points
    if not same_pose(portrait, points):
        raise InputError(f"{name}: must show the character in the pose of its first picture")
    merged = _merge_parts(portrait, points, changed)
    picture = ExpressionImage(image, merged if is_riggable(merged) else points)
    if not _count_uses(replace(portrait, expressions=(picture,))):
        raise InputError(
            f"{name}: would change nothing, as its eyes and mouth are as open as the first "
            "picture's; to show it whole, add it as an expression with a name of its own "
            "(--expression NAME=FILE)"
        )
    result = replace(portrait, expressions=(*portrait.expressions, picture))
    if _count_uses(result) > _count_uses(portrait):
        return result
    _log.warning("%s: not used, as other pictures already show such eyes and such a mouth", name)
    return portrait


def _guess_open_mouth(main: Portrait, changed: np.ndarray) -> Floats | None:
    """For a face that the detector cannot read: landmarks, if only its shut mouth has changed.

    A sprite's mouth is never redrawn, so its landmarks need only say how far it is open.
    """
    mouth, face = layout.LANDMARK_MOUTH, Face.of(main.points)
    is_shut_mouth = max_gap(face.keypoints, layout.INNER_LIPS) < _MIN_GUESSED_GAP
    if not (is_shut_mouth and is_repainted(main, main.points[mouth], changed)):
        return None
    if any(_changed_eyes(main, changed)) or not outline_is_unchanged(main, changed):
        return None
    rows, _ = np.nonzero(changed & hull_mask(main, main.points[mouth], _MAX_GUESSED_GAP))
    gap = np.clip(np.ptp(rows) / face.eye_distance, _MIN_GUESSED_GAP, _MAX_GUESSED_GAP)
    points, lower_lip = main.points.copy(), mouth[:5:-1]
    arch = np.sin(np.linspace(0, np.pi, len(lower_lip) + 2))[1:-1, None]
    points[lower_lip] += gap * arch * face.upright_transform[:, 1]
    return points


def _count_uses(portrait: Portrait) -> int:
    """How many mouth sprites, and variants of the eyes and the mouth, the variant pictures give."""
    uses = len(_sprite_indices(portrait))
    for loop in (layout.INNER_LIPS, *layout.EYES):
        gaps = [max_gap(keypoints, loop) for keypoints in _all_keypoints(portrait)]
        uses += len(distinct_gaps(gaps, range(1, len(gaps)), MIN_GAP_DIFFERENCE))
    return uses


def _sprite_indices(portrait: Portrait) -> list[int]:
    """The variant pictures with another mouth. One that also shuts its eyes is no sprite."""
    gaps = [max_gap(keypoints, layout.INNER_LIPS) for keypoints in _all_keypoints(portrait)]
    pictures = enumerate(portrait.expressions, start=1)
    candidates = [index for index, picture in pictures if _same_eyes(portrait, picture)]
    kept = distinct_gaps(gaps, candidates, _MIN_SPRITE_STEP)
    return [index - 1 for index in kept]


def _all_keypoints(portrait: Portrait) -> list[Floats]:
    pictures = (portrait, *portrait.expressions)
    return [Face.of(picture.points).keypoints for picture in pictures]


def _same_eyes(portrait: Portrait, picture: ExpressionImage) -> bool:
    first, second = (Face.of(each.points).keypoints for each in (portrait, picture))
    return shut_eyes(first, "drawing") == shut_eyes(second, "drawing")
