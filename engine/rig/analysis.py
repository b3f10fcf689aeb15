"""From a picture to a portrait: the face found or placed, set upright, scaled and matted."""

import logging
from dataclasses import replace
from typing import IO

import numpy as np
from PIL import Image

from ..arguments import RigOptions, validate_landmarks
from ..arrays import Floats, Pixels
from ..errors import InputError, NoFaceError
from ..face import layout
from ..face.detection import Detection, detect, find_face_mesh, quarter_turns
from ..face.geometry import Face, is_riggable
from ..face.landmarks import LANDMARK_COUNT, Landmarks, warp_mesh
from ..media.affine import crop_transform, rotate_quarters, rotation_transform, transform_with_depth
from ..media.alpha import over_mid_grey
from ..media.image_file import read_reduced_image
from ..weights import Weights
from .inpaint import inpaint_smooth
from .lips import refine_lips
from .matting import motion_matte
from .portrait import MAX_EXPRESSIONS, MAX_SIDE, ExpressionImage, Portrait, lies_in

MIN_FACE_WIDTH = 48  # pixels
_SAME_POSE = 0.07  # eye distances by which a character's jaw may lie elsewhere in another picture
_ROUNDING = 0.01  # pixels: landmark files hold two decimals
_NEARLY_MAX_SIDE = 4000  # half the side of a phone's 48-megapixel photo
_FULL_SIDE = 2048  # A picture keeps this many pixels along its longer side,
_FULL_FACE_WIDTH = 650  # and more, up to MAX_SIDE, where its face would have fewer than this.

_log = logging.getLogger(__name__)


def analyse(
    picture: Pixels, name: str, options: RigOptions, given_side: int | None = None
) -> Portrait:
    """`given_side` is the longer side that the picture had, if it has been reduced since."""
    given_side = given_side or max(picture.shape[:2])
    picture = _shrunk(picture, MAX_SIDE)
    side, landmarks = max(picture.shape[:2]), options.landmarks
    if landmarks:
        found = Detection(_checked(landmarks, crop_transform(0, side / given_side), picture, name))
    else:
        found = detect(picture, name, options.weights, options.kind)
    turns, picture, points = _upright(picture, found.points)
    if landmarks and (options.kind or landmarks.kind) == "photo":
        points = _mesh_on(points, picture, name)
    if not is_riggable(points):
        raise NoFaceError(f"{name}: the face is turned too far; use one seen more from the front")
    width = Face.of(points).width
    if (given := width * given_side / side) < MIN_FACE_WIDTH:
        raise InputError(f"{name}: the face is {int(given)} pixels wide and needs {MIN_FACE_WIDTH}")
    if found.faces > 1:
        _log.warning("%s: %d faces found; using the largest", name, found.faces)

    picture = _cleaned(_shrunk(picture, max(round(side * _FULL_FACE_WIDTH / width), _FULL_SIDE)))
    points = transform_with_depth(crop_transform(0, max(picture.shape[:2]) / side), points)
    if len(points) == layout.MESH_POINTS and not landmarks:
        points = refine_lips(over_mid_grey(picture), points)
    scale, matte = max(picture.shape[:2]) / given_side, _matte(picture, points)
    return Portrait(picture, matte, points, found.faces, scale, found.unsure, turns=turns)


def analyse_file(file: IO[bytes], name: str, options: RigOptions) -> Portrait:
    picture, given_side = read_reduced_image(file, name, _NEARLY_MAX_SIDE)
    return analyse(picture, name, options, given_side)


def with_landmarks(portrait: Portrait, landmarks: Landmarks, name: str) -> Portrait:
    """`portrait` with its landmarks moved. No model runs unless its kind or orientation changes."""
    placed = _checked(landmarks, portrait.from_original, portrait.image, name)
    turns, picture, points = _upright(portrait.image, placed)
    keeps_rig = landmarks.kind == portrait.kind and not turns
    if landmarks.kind == "photo":
        points = _mesh_on(points, picture, name, portrait.points if keeps_rig else None)
    if keeps_rig:
        # The cut-out includes the face's oval, so a moved face needs a new one.
        is_moved = abs(placed - portrait.landmarks).max() > _ROUNDING
        alpha = None if is_moved else portrait.alpha
        return replace(portrait, points=points, unsure=False, alpha=alpha)
    into_upright = rotation_transform(portrait.image, turns)
    expressions = tuple(
        ExpressionImage(
            rotate_quarters(other.image, turns), transform_with_depth(into_upright, other.points)
        )
        for other in portrait.expressions
        if landmarks.kind == "drawing"
    )
    matte, turns = _matte(picture, points), (portrait.turns + turns) % 4
    return Portrait(
        picture, matte, points, portrait.faces, portrait.scale, False, expressions, turns
    )


def with_expression(
    portrait: Portrait, picture: Pixels, name: str, weights: Weights | None
) -> Portrait:
    if portrait.kind != "drawing":
        raise InputError(
            f"{name}: only a drawn character takes more pictures; the first is rigged as a photo, "
            "so set its kind to drawing"
        )
    if len(portrait.expressions) >= MAX_EXPRESSIONS:
        raise InputError(f"{name}: a character takes {MAX_EXPRESSIONS} more pictures at most")
    picture, (height, width) = rotate_quarters(picture, portrait.turns), portrait.image.shape[:2]
    rounding = 0 if portrait.scale == 1 else 1.5
    if abs(np.multiply(picture.shape[:2], portrait.scale) - [height, width]).max() > rounding:
        raise InputError(f"{name}: must have the size of the character's first picture")
    picture = _cleaned(_resized(picture, width, height))
    points = detect(picture, name, weights, "drawing").points
    moved = (points - portrait.points)[layout.LANDMARK_CONTOUR].mean(axis=0)
    if np.linalg.norm(moved) > _SAME_POSE * Face.of(portrait.points).unit:
        raise InputError(f"{name}: must show the character in the pose of its first picture")
    return replace(portrait, expressions=(*portrait.expressions, ExpressionImage(picture, points)))


def _upright(picture: Pixels, points: Floats) -> tuple[int, Pixels, Floats]:
    """The quarter turns that set a face upright, and the picture and the points after them."""
    turns = quarter_turns(points)
    return (
        turns,
        rotate_quarters(picture, turns),
        transform_with_depth(rotation_transform(picture, turns), points),
    )


def _checked(landmarks: Landmarks, from_given: Floats, picture: Pixels, name: str) -> Floats:
    """Landmarks that someone has placed, in `picture`."""
    points = validate_landmarks(landmarks)
    if points.shape != (LANDMARK_COUNT, 2) or not is_riggable(
        points := transform_with_depth(from_given, points)
    ):
        raise InputError(
            f"{name}: the landmarks are not a face's; it needs {LANDMARK_COUNT}, with its eyes apart and "  # noqa: E501
            "its mouth between them and the chin"
        )
    if not lies_in(points, picture):
        raise InputError(f"{name}: the landmarks lie outside the picture")
    return points


def _mesh_on(points: Floats, picture: Pixels, name: str, mesh: Floats | None = None) -> Floats:
    """The picture's face mesh, bent onto 60 landmarks."""
    mesh = find_face_mesh(over_mid_grey(picture))[0] if mesh is None else mesh
    if mesh is None:
        raise InputError(f"{name}: no photographed face found; give its landmarks as a drawing's")
    if not is_riggable(moved := warp_mesh(mesh, points)):
        raise InputError(f"{name}: the landmarks lie too far from the photographed face")
    return moved


def _matte(picture: Pixels, points: Floats) -> Pixels:
    if picture.shape[2] == 4:
        return np.ascontiguousarray(picture[..., 3])
    if len(points) == layout.MESH_POINTS:
        return motion_matte(picture, Face.of(points))
    # No model here knows a drawing's outline, so what lies round it stretches with it.
    return np.full(picture.shape[:2], 255, np.uint8)


def _shrunk(picture: Pixels, side: int) -> Pixels:
    height, width = picture.shape[:2]
    scale = side / max(height, width)
    if scale >= 1:
        return picture
    return _resized(picture, max(round(width * scale), 1), max(round(height * scale), 1))


def _resized(picture: Pixels, width: int, height: int) -> Pixels:
    # Pillow weighs colours by their alpha.
    return np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC))


def _cleaned(picture: Pixels) -> Pixels:
    """A copy without the junk of hidden pixels, which a warp would mix into the edge."""
    if picture.shape[2] == 3:
        return picture.copy()
    return np.dstack([inpaint_smooth(picture[..., :3], picture[..., 3] > 0), picture[..., 3]])
