"""Merging a PSD's elements into a portrait's layers, by their names and their positions.

Lengths are in eye distances, in the upright frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from ...arrays import Floats, Pixels
from ...face import layout
from ...face.geometry import Face
from ...media.affine import inverse, transform
from ...media.psd_compositor import Element, Patch, blend, blend_atop, grown, intersection
from ..portrait import MAX_LAYERS, MAX_NAME_LENGTH, PortraitLayer, Role
from .names import display_name, label_along

_SAMPLE_STEP = 0.02
_NECK_LENGTH = 0.25  # below the chin
_MAX_NECK_AREA = 0.06  # that the face's layer may have further down
_FACE_MARGIN, _FOREHEAD = 0.15, 0.5
_HEAD_RADIUS = 2.0
_UNDERLAP = 0.06  # how far a part must continue behind the one in front of it
_MAX_GAP_SHARE, _MAX_GAP_AREA = 0.5, 0.03  # of a seam, where the part behind does not continue
_MIN_FIGURE_SHARE, _MAX_CANVAS_SHARE = 0.95, 0.8  # of a character with no scenery round it
_MIN_SKIN_COVER = 0.9
_OPAQUE = 200  # alpha
_MAX_HIDDEN_SHARE = 0.01  # of an eye or a mouth that moves behind the hair, into the face's layer

# A "feature" is drawn on the eyes or the mouth, so it must join the face's layer.
_Assignment = Role | Literal["feature"]


class UnsureRolesError(Exception):
    """The elements cannot be told apart as parts. The message gives the cause."""


@dataclass
class _Part:
    name: str
    role: Role
    patch: Patch

    @classmethod
    def of(cls, element: Element, role: Role) -> "_Part":
        return cls(display_name(element.path[-1]) or role, role, element.patch.copy())

    def add(self, patch: Patch) -> None:
        self.patch = grown(self.patch, patch.box)
        blend(self.patch, patch, "NORMAL")


class FaceRegions:
    """Where a patch lies against a face's landmarks."""

    def __init__(self, landmarks: Floats) -> None:
        face = Face.of(landmarks)
        self._to_image, self._to_upright = face.upright_transform, inverse(face.upright_transform)
        self._step = max(int(_SAMPLE_STEP * face.eye_distance), 1)
        self.sample_area = (self._step / face.eye_distance) ** 2
        points = transform(self._to_upright, landmarks)
        contour, brows = points[layout.LANDMARK_CONTOUR], points[np.r_[layout.LANDMARK_BROWS]]
        self.chin = contour[:, 1].max()
        self.face = np.vstack([contour, brows - [0, _FOREHEAD]])
        self.features = [points[each] for each in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH)]
        nose, mouth = points[layout.LANDMARK_NOSE], points[layout.LANDMARK_MOUTH].mean(axis=0)
        cheeks = [(eye.mean(axis=0) + mouth) / 2 for eye in self.features[:2]]
        self.skin = np.linspace([*cheeks, np.add(mouth, [0, 0.08])], nose, 6).reshape(-1, 2)
        self.brow_line = np.linspace([-0.5, -0.2], [0.5, -0.2], 9)
        self.throat = contour[contour[:, 1].argmax()] + np.linspace([0, 0.1], [0, 1.5], 15)

    def samples(self, mask: np.ndarray, x: int = 0, y: int = 0) -> Floats:
        """A grid's points (n, 2) on a mask whose top left pixel is at `x` and `y`."""
        pixels = np.argwhere(mask[:: self._step, :: self._step])[:, ::-1] * self._step
        pixels = pixels if len(pixels) else np.argwhere(mask)[:, ::-1]  # a thin line
        return transform(self._to_upright, pixels.astype(np.float64) + np.array([x, y], np.float64))

    def painted(self, patch: Patch) -> Floats:
        alpha = patch.image[..., 3]
        return self.samples(alpha >= alpha.max() / 4, patch.x, patch.y)

    def is_opaque(self, patch: Patch, points: Floats) -> np.ndarray:
        """For each of the upright `points`, whether a patch is opaque there."""
        pixels = np.rint(transform(self._to_image, points)).astype(int) - [patch.x, patch.y]
        x, y = inside = pixels.clip(0, np.subtract(patch.image.shape[1::-1], 1)).T
        return (pixels == inside.T).all(axis=1) & (patch.image[y, x, 3] > _OPAQUE)

    def share_on_face(self, samples: Floats) -> float:
        return _share_inside(samples, self.face, _FACE_MARGIN)


def split_into_layers(
    elements: Sequence[Element], regions: FaceRegions, size: tuple[int, int] | None
) -> tuple[PortraitLayer, ...]:
    """The layers of the character. Raises `UnsureRolesError` if it should stay one sheet.

    `size` is the width and height of an opaque picture, whose first layer is its background.
    """
    parts: list[_Part] = []
    if size:
        background, elements = _split_background(elements, size)
        parts.append(_Part("background", "background", Patch.blank([(0, 0, *size)])))
        for element in background:
            blend(parts[0].patch, element.patch, element.blend_mode)
    normal = [element for element in elements if element.blend_mode == "NORMAL"]
    roles = dict(zip(normal, _assign_roles(normal, regions), strict=True))
    for element in elements:
        role = roles.get(element)
        has_face = any(part.role == "face" for part in parts)
        if role is None:  # A shadow or a light is painted onto each part that it falls on.
            for part in parts:
                blend_atop(part.patch, element.patch, element.blend_mode)
        elif role == "feature" and has_face:
            _add_feature(parts, element)
        elif parts and _continues(parts[-1], element, role):
            parts[-1].add(element.patch)
        else:
            parts.append(_Part.of(element, "face_overlay" if role == "feature" else role))
            _absorb_ears(parts)
    if not any(part.role == "body" for part in parts):
        raise UnsureRolesError("its body is not a layer of its own")
    _require_underpainting([part for part in parts if part.role != "background"], regions)
    if len(parts) > MAX_LAYERS:
        raise UnsureRolesError(f"it has over {MAX_LAYERS} parts")
    return tuple(
        PortraitLayer(part.name[:MAX_NAME_LENGTH], part.role, part.patch.image, part.patch.box[:2])
        for part in parts
    )


def character_alpha(
    elements: Sequence[Element], regions: FaceRegions, size: tuple[int, int]
) -> Pixels | None:
    """The alpha of what lies over an opaque picture's background, unless that may hold scenery."""
    try:
        _, elements = _split_background(elements, size)
    except UnsureRolesError:
        return None
    canvas = Patch.blank([(0, 0, *size)])
    for element in elements:
        if element.blend_mode == "NORMAL":
            blend(canvas, element.patch, "NORMAL")
    if not regions.is_opaque(canvas, regions.skin).all():  # The face is part of the background.
        return None
    alpha = canvas.image[..., 3].copy()
    _, _, statistics, _ = cv2.connectedComponentsWithStats((alpha > 127).view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    is_one_figure = areas.max(initial=0) > _MIN_FIGURE_SHARE * areas.sum()
    return alpha if is_one_figure and areas.sum() < _MAX_CANVAS_SHARE * alpha.size else None


def _split_background(
    elements: Sequence[Element], size: tuple[int, int]
) -> tuple[Sequence[Element], Sequence[Element]]:
    def is_background(element: Element) -> bool:
        patch = element.patch
        fills_canvas = patch.box == (0, 0, *size) and bool(patch.image[..., 3].min() > _OPAQUE)
        return fills_canvas or label_along(element.path) == "background"

    count = next((i for i, each in enumerate(elements) if not is_background(each)), len(elements))
    if not count:
        raise UnsureRolesError("its background is not a layer of its own")
    return elements[:count], elements[count:]


def _assign_roles(elements: Sequence[Element], regions: FaceRegions) -> list[_Assignment]:
    covers = [regions.is_opaque(element.patch, regions.skin).mean() for element in elements]
    skins = [i for i, cover in enumerate(covers) if cover >= _MIN_SKIN_COVER]
    if not skins:
        raise UnsureRolesError("no layer holds the skin of its face")
    skin = skins[-1]
    under_neck = regions.painted(elements[skin].patch)[:, 1] > regions.chin + _NECK_LENGTH
    if under_neck.sum() * regions.sample_area > _MAX_NECK_AREA:
        raise UnsureRolesError("its face and its body share a layer")
    # Long hair behind the neck is hidden there, unlike a body that is drawn with its head.
    throat = np.array([regions.is_opaque(element.patch, regions.throat) for element in elements])
    shows = (throat & (np.cumsum(throat[::-1], axis=0)[::-1] == 1)).any(axis=1)
    return [
        "face" if i == skin else _assign_role(element, regions, i > skin, shows[i])
        for i, element in enumerate(elements)
    ]


def _assign_role(
    element: Element, regions: FaceRegions, is_in_front: bool, shows_at_throat: bool
) -> _Assignment:
    label, samples = label_along(element.path), regions.painted(element.patch)
    hair: Role = "front_hair" if is_in_front else "back_hair"
    x, y = samples.T
    is_hidden_neck = (abs(x) < 0.4) & (y > 0) & (not is_in_front)
    on_head = np.mean((y < 0.6 * regions.chin) & ~is_hidden_neck)
    on_body = np.mean(y > regions.chin + _NECK_LENGTH)
    hides_brows = regions.is_opaque(element.patch, regions.brow_line).mean() > 0.5
    if label == "lock":  # Two tails in one layer have no single root to swing from.
        return hair if min(np.mean(x < -0.5), np.mean(x > 0.5)) > 0.2 else "lock"
    if label in ("hair", "front_hair"):
        return hair
    if label == "back_hair":
        return label
    if label == "body" and not hides_brows and regions.share_on_face(samples) < 0.9:
        return "body"
    is_facial = label in ("face", "brows", "eyes", "mouth")
    if label != "accessory" and regions.share_on_face(samples) > (0.5 if is_facial else 0.9):
        if not is_in_front:
            return "face_overlay" if is_facial or on_head > 0.5 else "body"  # or else a neck
        touches = any(_share_inside(samples, each, 0.03) > 0.02 for each in regions.features)
        return "feature" if touches and label != "brows" else "face_overlay"
    if on_head < 0.02:
        return "body"
    if on_body < 0.02 and label != "body":
        if is_facial:
            return "face_overlay"
        return "accessory" if label == "accessory" and is_in_front else hair
    if label != "body" and hides_brows and on_body < 0.6 and not (is_in_front or shows_at_throat):
        return hair
    name = display_name(element.path[-1])
    raise UnsureRolesError(f"the layer {name!r:.40} lies on both its head and its body")


def _continues(part: _Part, element: Element, role: _Assignment) -> bool:
    """Whether an element belongs to the part right behind it."""
    if part.role == "lock":  # its line art, or its ribbon
        return role in ("lock", "accessory") and _hidden_share(element.patch, part.patch) > 0.4
    return role == part.role or (part.role, role) == ("face", "face_overlay")


def _absorb_ears(parts: list[_Part]) -> None:
    """Join a new face with what moves with it and lies right behind it."""
    if [part.role for part in parts[-2:]] == ["face_overlay", "face"]:
        face = parts.pop()
        parts[-1].add(face.patch)
        parts[-1].name, parts[-1].role = face.name, "face"


def _add_feature(parts: list[_Part], element: Element) -> None:
    """Eyes that are drawn over the fringe take it into the face's layer, where they can blink."""
    index = next(i for i, part in enumerate(parts) if part.role == "face")
    hiding = [
        i
        for i in range(index + 1, len(parts))
        if _hidden_share(element.patch, parts[i].patch) > _MAX_HIDDEN_SHARE
    ]
    for _ in range(max(hiding, default=index) - index):
        part = parts.pop(index + 1)
        if part.role == "body":
            raise UnsureRolesError("its body lies between its face and its eyes or mouth")
        parts[index].add(part.patch)
    parts[index].add(element.patch)


def _require_underpainting(parts: Sequence[_Part], regions: FaceRegions) -> None:
    """Parts that were cut out of a flat picture have nothing behind them, so a turn opens gaps."""
    side = round(2 * _HEAD_RADIUS / _SAMPLE_STEP)
    axis = np.linspace(-_HEAD_RADIUS, _HEAD_RADIUS, side)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    kernel = np.ones((2 * round(_UNDERLAP / _SAMPLE_STEP) + 1,) * 2, np.uint8)
    behind = np.zeros((side, side), bool)
    for part in parts:
        opaque = regions.is_opaque(part.patch, grid).reshape(side, side)
        seam = opaque & (cv2.dilate((behind & ~opaque).view(np.uint8), kernel) > 0)
        gaps = np.count_nonzero(seam & ~behind)
        if gaps > _MAX_GAP_SHARE * seam.sum() and gaps * _SAMPLE_STEP**2 > _MAX_GAP_AREA:
            raise UnsureRolesError(f"nothing is painted behind the layer {part.name!r:.40}")
        behind |= opaque


def _hidden_share(patch: Patch, cover: Patch) -> float:
    """The share of a patch's alpha that `cover` would hide."""
    if not (box := intersection(patch.box, cover.box)):
        return 0.0
    hidden = np.sum(patch.view(box)[..., 3] * (cover.view(box)[..., 3] / np.float32(255)))
    return float(hidden / max(patch.image[..., 3].sum(), 1))


def _share_inside(samples: Floats, outline: Floats, margin: float) -> float:
    """The share of `samples` within `margin` of every edge of the convex hull of `outline`."""
    hull = cv2.convexHull(outline.astype(np.float32))[:, 0]
    edges = np.roll(hull, -1, axis=0) - hull
    normals = edges[:, ::-1] * [1, -1] / np.maximum(np.hypot(*edges.T), 1e-6)[:, None]
    distances = samples @ normals.T - np.sum(hull * normals, axis=1)
    return float(np.mean(distances.max(axis=1) <= margin)) if len(samples) else 0.0
