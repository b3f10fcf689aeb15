"""Face detection in a still image: the largest face, its orientation and its kind of rig."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..arrays import Floats, Pixels
from ..errors import InputError, NoFaceError
from ..media.affine import (
    crop_transform,
    inverse,
    resample,
    rotate_quarters,
    rotation_transform,
    transform_with_depth,
)
from ..media.alpha import over_mid_grey
from ..weights import Weights
from . import crops, layout
from .characters import CharacterDetection, confirms_face, find_character
from .geometry import is_riggable
from .landmarks import Kind, warp_mesh
from .tracker import FaceTracker, detect_faces

# MERGED:
# Choosing a picture's face, and whether it is rigged as a photo or as a drawing.


_DOUBTFUL, _SURE, _CERTAIN = 0.15, 0.5, 0.7  # the detector's confidence
_STEEPEST_TILT = np.radians(60)  # A face that leans further is in a rotated picture.
_LARGER_EYE = 0.012  # square face sizes by which the detector's eye must exceed the mesh's


@dataclass(frozen=True)
class Detection:
    points: Floats  # a photo's mesh (478, 3), or a drawing's landmarks (60, 2)
    faces: int = 1
    unsure: bool = False


def detect(picture: Pixels, name: str, weights: Weights | None, kind: Kind | None) -> Detection:
    """The largest face, in any orientation. With no `kind`, a mouth with lips makes a photo."""
    turns, character = _in_any_orientation(picture, weights)
    upright = rotate_quarters(picture, turns)
    found = _of_kind(upright, character, weights, kind)
    if found is None and character:
        raise InputError(f"{name}: the face tracker cannot fit this face; rig it as a drawing")
    if found is None:
        raise NoFaceError(f"{name}: no face found; use a picture of a face seen from the front")
    return replace(
        found,
        points=transform_with_depth(inverse(rotation_transform(picture, turns)), found.points),
    )


def quarter_turns(points: Floats) -> int:
    """How many anticlockwise quarter turns set a mesh or landmarks upright."""
    _, _, roll = crops.face_box(layout.as_landmarks(points))
    return round(roll / (np.pi / 2)) % 4 if abs(roll) > _STEEPEST_TILT else 0


def _in_any_orientation(
    picture: Pixels, weights: Weights | None
) -> tuple[int, CharacterDetection | None]:
    """The quarter turns that set the face upright, and the face in the turned picture."""

    def after(turns: int) -> CharacterDetection | None:
        face = find_character(rotate_quarters(picture, turns), weights)
        return face if face and face.confidence > _DOUBTFUL and is_riggable(face.points) else None

    best, turns = after(0), 0
    # The detector is never certain of an inverted face, and often misses one that lies sideways.
    for other in (1, 3, 2):
        if best and best.confidence > _CERTAIN:
            break
        if (face := after(other)) and face.confidence > _CERTAIN:
            best, turns = face, other
    if best is None:
        return 0, None
    # The face's own roll decides, as the detector also finds some faces that lie sideways.
    needed = quarter_turns(
        transform_with_depth(inverse(rotation_transform(picture, turns)), best.points)
    )
    if needed != turns and (face := after(needed)):
        return needed, face
    return turns, best


def _of_kind(
    picture: Pixels,
    character: CharacterDetection | None,
    weights: Weights | None,
    kind: Kind | None,
) -> Detection | None:
    drawn = character and Detection(character.points, character.faces, character.confidence < _SURE)
    # mediapipe reports a face in most drawings too, so it is asked second.
    if character and (kind == "drawing" or (kind is None and character.drawing > 0.5)):
        return drawn
    mesh, faces = find_face_mesh(over_mid_grey(picture), weights)
    # With no mesh, or an unconfirmed one against a sure detection, the lips cannot be cut apart.
    if drawn and kind is None and (mesh is None or not (faces or drawn.unsure)):
        return replace(drawn, unsure=True)
    if mesh is None:
        return None
    if drawn and not drawn.unsure:
        mesh = _with_large_eyes(mesh, drawn.points)
    points = layout.as_landmarks(mesh) if kind == "drawing" else mesh
    return Detection(points, max(faces, 1), unsure=not faces)


def _with_large_eyes(mesh: Floats, detected: Floats) -> Floats:
    """mediapipe gives a stylised face human eyes, so a blink would leave their rims open."""
    points = layout.as_landmarks(mesh)
    centre, size, _ = crops.face_box(points)
    if np.linalg.norm(crops.face_box(detected)[0] - centre) > size / 4:  # another face
        return mesh
    for eye, pupil in zip(layout.LANDMARK_EYES, layout.LANDMARK_PUPILS, strict=True):
        found, own = (cv2.contourArea(each[eye].astype(np.float32)) for each in (detected, points))
        if found - own > _LARGER_EYE * size**2:
            points[[*eye, pupil]] = detected[[*eye, pupil]]
            mesh = warp_mesh(mesh, points)
    return mesh


# MERGED:
# Finding the largest face in a picture of any framing.


_DETECTOR_SIDE = 192
_MESH_SIDE = 384
_MOST_MESHED = 8  # faces; the rest of a crowd is only counted
_PASSES = 3  # Each pass of the tracker crops by the mesh of the one before.


def find_face_mesh(picture: Pixels, weights: Weights | None = None) -> tuple[Floats | None, int]:
    """The mesh of the largest face in an RGB picture, and how many faces there are.

    mediapipe fits its mesh to a brooch or a knot too, so a face counts only if our detector
    confirms it. With none confirmed, the largest mesh comes with a count of 0.
    """
    side = max(picture.shape[:2])
    # The detector sees faces from about a 15th to two thirds of its window's side.
    faces = _detect_boxes(picture, [2 * side, side, side / 2])
    for tile in (side / 4, side / 8):
        faces = faces or _detect_boxes(picture, [tile])
    meshes = [mesh for face in faces[:_MOST_MESHED] if (mesh := _mesh(picture, face)) is not None]
    rgba = crops.premultiply(picture)
    confirmed = [mesh for mesh in meshes if confirms_face(rgba, layout.as_landmarks(mesh), weights)]
    largest = max(confirmed or meshes, key=lambda mesh: np.linalg.norm(mesh.std(0)), default=None)
    crowd = faces[_MOST_MESHED:] if len(confirmed) > 1 else []
    return largest, len(confirmed) + len(crowd)


def _detect_boxes(picture: Pixels, sides: list[float]) -> list[Floats]:
    """Distinct faces as (x, y, width), largest first, in square windows of these sides."""
    height, width = picture.shape[:2]
    corners, views = [], []
    for side in sides:
        scale = _DETECTOR_SIDE / side
        small = resample(
            picture, crop_transform(0, scale), *np.ceil([width * scale, height * scale]).astype(int)
        )
        for top in _starts(height, side):
            for left in _starts(width, side):
                corners.append((left, top, side))
                into_view = crop_transform([left * scale, top * scale], 1)
                views.append(_view(small, into_view, _DETECTOR_SIDE))
    found = [
        face * side + [left, top, 0]
        for (left, top, side), faces in zip(corners, detect_faces(views), strict=True)
        for face in faces
    ]
    distinct: list[Floats] = []
    for face in sorted(found, key=lambda face: -face[2]):
        if all(np.linalg.norm(face[:2] - other[:2]) > other[2] * 0.6 for other in distinct):
            distinct.append(face)
    return distinct


def _starts(length: int, side: float) -> Floats:
    """Where windows start so that they cover `length` and overlap by a third or more."""
    if side >= length:
        return np.array([(length - side) / 2])
    return np.linspace(0, length - side, int(np.ceil(1.5 * (length - side) / side)) + 1)


def _view(picture: Pixels, into_view: Floats, side: int) -> Pixels:
    return resample(picture, into_view, side, side, cv2.BORDER_CONSTANT)


def _mesh(picture: Pixels, face: Floats) -> Floats | None:
    x, y, width = face
    for side in (2.4 * width, 1.5 * width):  # The closer look shuts a neighbour out.
        scale = _MESH_SIDE / side
        into_view = crop_transform(face[:2] - side / 2, scale)
        view = _view(picture, into_view, _MESH_SIDE)
        with FaceTracker() as tracker:
            passes = [mesh for _ in range(_PASSES) if (mesh := tracker(view)) is not None]
        if passes:
            # Lips that are taken for shut when they are not could never be closed.
            mesh = max(passes, key=lambda mesh: float(layout.mesh_lip_gap(mesh)))
            mesh = transform_with_depth(inverse(into_view), mesh)
            if np.linalg.norm(mesh[:, :2].mean(axis=0) - [x, y]) < width / 2:
                return mesh
    return None
