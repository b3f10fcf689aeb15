"""The papers' generator: its networks paint a square, which is laid into the shot.

FONT's square is the "head" framing, and its driver gives the keypoints. The landmark presets' is
the normalised face, and its keypoints are found in the motion's landmark image. The rest of the
person follows the head's pose as a flat sheet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...kernels.cpu.paste import paste
from ...kernels.paste import Surround
from ..arrays import Floats, Pixels, smoothstep
from ..errors import InputError
from ..face import head, layout
from ..face.geometry import Face
from ..framing import frame_transform
from ..media.affine import compose, inverse, resample, transform
from ..media.alpha import over_analysis_grey
from ..motion import Motion
from ..render.background import is_opaque, layers
from ..render.generator import SceneCache
from ..rig.mesh import MESH_BOUNDS
from ..settings import ViewSettings
from ..weights.folder import FONT
from .landmark_image import align_face, alignment_transform, landmark_image
from .models import EncodedSource, FommModels

if TYPE_CHECKING:
    from ..avatar import Avatar

_FEATHER = 0.04  # of the square's side
_NECK = (0.1, 0.9)  # eye distances under the chin, between which the head's motion fades
_CANNOT_RUN = {
    "base": "it was trained to compare a picture's keypoints with a landmark image's",
    "ii": "it needs a real picture of each frame that it is to make",
}


class FommParams(NamedTuple):
    """What one frame needs of its motion."""

    driving: Floats | Pixels  # FONT's keypoints (1, n, 6), or the landmark image to find them in
    to_square: Floats  # (2, 3), as `paste` takes them
    to_rest: Floats


@dataclass(frozen=True, eq=False)
class FommScene:
    source: EncodedSource
    surround: Surround
    side: int
    face: Face
    to_image: Floats  # (2, 3), from the frame
    fixed_square: Floats | None  # (2, 3): FONT's, from the picture
    sheet: Floats  # (4, 3): from the plane of the face's outline to head space, both homogeneous
    from_sheet: Floats  # (2, 3), to the frame, with the head at rest

    def place(self, motion: Motion) -> FommParams:
        posed = head.apply_pose(self.face.projection, self.face.eye_distance, motion.pose)
        if (into := self.fixed_square) is not None:
            driving = self.source.keypoints + (
                0 if motion.fomm_offsets is None else motion.fomm_offsets
            )
        else:
            points = _landmarks(self.face, motion.keypoints, posed)
            into = alignment_transform(points, self.side)
            driving = landmark_image(transform(into, points), self.side)
        to_sheet = compose(inverse(posed @ self.sheet), self.to_image)
        maps = compose(into, self.to_image), compose(self.from_sheet, to_sheet)
        return FommParams(driving, *(affine.astype(np.float32) for affine in maps))


class FommGenerator:
    max_batch = 1

    def __init__(self, models: FommModels) -> None:
        if reason := _CANNOT_RUN.get(models.sees):
            raise InputError(
                f"{models.name} is for `lipflap eval` only, as {reason}; "
                "to animate, train landmark-ll or landmark-ll-le"
            )
        self._models, self._scenes = models, SceneCache(self._build)
        self._sources: WeakKeyDictionary[Avatar, EncodedSource] = WeakKeyDictionary()

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> FommScene:
        return self._scenes.get(avatar, view)

    def render(self, batch: Sequence[tuple[FommScene, Motion]]) -> list[Pixels]:
        frames, models = [], self._models
        for scene, motion in batch:
            driving, *maps = scene.place(motion)
            keypoints = driving if models.sees == FONT else models.detect_keypoints(driving)  # pyright: ignore[reportArgumentType]
            frames.append(paste(scene.surround, models.generate(scene.source, keypoints), *maps))  # pyright: ignore[reportArgumentType]
        return frames

    def _build(self, avatar: "Avatar", view: ViewSettings) -> FommScene:
        side, font = self._models.side, self._models.sees == FONT
        if avatar not in self._sources:  # One encoding serves every shot.
            self._sources[avatar] = self._models.encode(*self._seen(avatar))
        to_frame, width, height = frame_transform(avatar, view)
        to_picture, feather = inverse(to_frame), _FEATHER * side
        fixed = frame_transform(avatar, ViewSettings(side))[0] if font else None
        if fixed is not None:
            corners = np.array([[0, 0], [width - 1, height - 1]])
            reach = abs(transform(compose(fixed, to_picture), corners) - (side - 1) / 2).max()
            feather *= reach > side / 2
        face, surround = avatar.face, _surround(avatar, view, feather)
        depth = face.keypoints[layout.CONTOUR, 2].mean()
        sheet = np.array([[1, 0, 0], [0, 1, 0], [0, 0, depth], [0, 0, 1]])
        maps = to_picture, fixed, sheet, compose(to_frame, face.projection @ sheet)
        return FommScene(self._sources[avatar], surround, side, face, *maps)

    def _seen(self, avatar: "Avatar") -> tuple[Pixels, Pixels]:
        """The source as the generator sees it, and as the motion module does."""
        side, face = self._models.side, avatar.face
        if self._models.sees == FONT:
            square = head_crop(avatar, side)
            return square, square
        points = _landmarks(face, avatar.source.keypoints, face.projection)
        square, points = align_face(avatar.picture, points, side)
        return square, landmark_image(points, side)


def head_crop(avatar: "Avatar", side: int) -> Pixels:
    """The picture as FONT sees it."""
    return resample(
        over_analysis_grey(avatar.picture), *frame_transform(avatar, ViewSettings(side))
    )


def _landmarks(face: Face, keypoints: Floats, projection: Floats) -> Floats:
    """The 60 landmarks in the picture, at the depths that they have on its face."""
    points = np.column_stack([keypoints, face.keypoints[:, 2]])[layout.LANDMARKS]
    return points @ projection[:, :3].T + projection[:, 3]


def _surround(avatar: "Avatar", view: ViewSettings, feather: float) -> Surround:
    to_frame, width, height = frame_transform(avatar, view)
    person, background = layers(avatar, view, to_frame, width, height)
    solid = is_opaque(avatar, view)
    if view.colour:
        background = np.full_like(background, (*view.colour, 255))

    pixels = np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0)
    upright = transform(inverse(compose(to_frame, avatar.face.upright_transform)), pixels)
    x, y = upright.transpose(2, 0, 1)
    (_, top), (right, _) = MESH_BOUNDS
    under_chin = y - avatar.face.keypoints[layout.CHIN, 1]
    share = (1 - smoothstep(*_NECK, under_chin)) * smoothstep(0, 1, y - top)
    share *= smoothstep(0, 1.5, right - abs(x))
    follows = np.rint(255 * share).astype(np.uint8)
    covers = solid and view.colour is None
    return Surround(person, background, follows, 3 if solid else 4, covers, feather)
