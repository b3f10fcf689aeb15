"""The FOMM generator on the CPU: the networks generate a face crop, which is pasted back.

FONT's crop is the "head" framing, and its driver predicts the keypoints. The landmark presets' crop
is the aligned face, and their keypoints are detected in the motion's landmark image. Outside the
crop, the person follows the head pose as a flat plane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...kernels.cpu.paste import paste
from ...kernels.inputs import Float32
from ...kernels.paste import PasteAssets
from ..arrays import Floats, Pixels, smoothstep
from ..errors import InputError
from ..face import head, layout
from ..face.geometry import Face
from ..framing import frame_transform
from ..media.affine import compose, inverse, resample, transform
from ..media.alpha import over_analysis_grey
from ..motion import Motion
from ..render.background import is_opaque, split_layers
from ..render.generator import SceneCache
from ..rig.mesh import MESH_BOUNDS
from ..settings import ViewSettings
from ..weights.folder import FONT
from .landmark_image import align_face, alignment_transform, landmark_image
from .models import EncodedSource, FommModels

if TYPE_CHECKING:
    from ..avatar import Avatar

_FEATHER = 0.04  # of the crop's side
_NECK_FADE = (0.1, 0.9)  # eye distances under the chin, between which the head's motion fades
_EVAL_ONLY = {
    "base": "it was trained to compare an RGB image's keypoints with a landmark image's",
    "ii": "it needs the real image of each frame that it generates",
}


class FommParams(NamedTuple):
    """The inputs of one frame, computed from its motion."""

    driving: NDArray[Any]  # FONT's keypoints (1, n, 6), or a landmark image for the detector
    to_crop: Float32  # (2, 3); see `paste`
    to_rest: Float32


@dataclass(frozen=True, eq=False)
class FommScene:
    source: EncodedSource
    assets: PasteAssets
    side: int
    face: Face
    to_image: Floats  # (2, 3): from the frame to the source image
    to_font_crop: Floats | None  # (2, 3): from the source image to FONT's crop
    plane: Floats  # (4, 3): from the plane of the face's outline to head space, both homogeneous
    from_plane: Floats  # (2, 3): from that plane to the frame, with the head at rest

    def frame_params(self, motion: Motion) -> FommParams:
        posed = head.apply_pose(self.face.projection, self.face.eye_distance, motion.pose)
        if (to_crop := self.to_font_crop) is not None:
            driving = self.source.keypoints + (
                0 if motion.fomm_offsets is None else motion.fomm_offsets
            )
        else:
            points = _landmarks(self.face, motion.keypoints, posed)
            to_crop = alignment_transform(points, self.side)
            driving = landmark_image(transform(to_crop, points), self.side)
        to_plane = compose(inverse(posed @ self.plane), self.to_image)
        maps = compose(to_crop, self.to_image), compose(self.from_plane, to_plane)
        return FommParams(driving, *(affine.astype(np.float32) for affine in maps))


class FommGenerator:
    max_batch = 1

    def __init__(self, models: FommModels) -> None:
        if reason := _EVAL_ONLY.get(models.sees):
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
            driving, *maps = scene.frame_params(motion)
            if models.sees != FONT:
                driving = models.detect_keypoints(driving)
            frames.append(paste(scene.assets, models.generate(scene.source, driving), *maps))
        return frames

    def _build(self, avatar: "Avatar", view: ViewSettings) -> FommScene:
        side, is_font = self._models.side, self._models.sees == FONT
        if avatar not in self._sources:  # One encoding serves every view.
            self._sources[avatar] = self._models.encode(*self._source_images(avatar))
        to_frame, width, height = frame_transform(avatar, view)
        to_image, feather = inverse(to_frame), _FEATHER * side
        to_font_crop = frame_transform(avatar, ViewSettings(side))[0] if is_font else None
        if to_font_crop is not None:  # A crop that fills the frame needs no feathering.
            corners = np.array([[0, 0], [width - 1, height - 1]])
            reach = abs(transform(compose(to_font_crop, to_image), corners) - (side - 1) / 2).max()
            feather *= reach > side / 2
        face, assets = avatar.face, _paste_assets(avatar, view, feather)
        depth = face.keypoints[layout.CONTOUR, 2].mean()
        plane = np.array([[1, 0, 0], [0, 1, 0], [0, 0, depth], [0, 0, 1]])
        maps = to_image, to_font_crop, plane, compose(to_frame, face.projection @ plane)
        return FommScene(self._sources[avatar], assets, side, face, *maps)

    def _source_images(self, avatar: "Avatar") -> tuple[Pixels, Pixels]:
        """The source crop for the encoder, and the guide image for the motion module."""
        side, face = self._models.side, avatar.face
        if self._models.sees == FONT:
            crop = head_crop(avatar, side)
            return crop, crop
        points = _landmarks(face, avatar.source.keypoints, face.projection)
        crop, points = align_face(avatar.picture, points, side)
        return crop, landmark_image(points, side)


def head_crop(avatar: "Avatar", side: int) -> Pixels:
    """FONT's source crop: the "head" framing of the avatar's image."""
    return resample(
        over_analysis_grey(avatar.picture), *frame_transform(avatar, ViewSettings(side))
    )


def _landmarks(face: Face, keypoints: Floats, projection: Floats) -> Floats:
    """The 60 landmarks projected to the source image, at their depths on the avatar's face."""
    points = np.column_stack([keypoints, face.keypoints[:, 2]])[layout.LANDMARKS]
    return points @ projection[:, :3].T + projection[:, 3]


def _paste_assets(avatar: "Avatar", view: ViewSettings, feather: float) -> PasteAssets:
    to_frame, width, height = frame_transform(avatar, view)
    person, background = split_layers(avatar, view, to_frame, width, height)
    opaque = is_opaque(avatar, view)
    if view.colour:
        background = np.full_like(background, (*view.colour, 255))

    pixels = np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0)
    upright = transform(inverse(compose(to_frame, avatar.face.upright_transform)), pixels)
    x, y = upright.transpose(2, 0, 1)
    (_, top), (right, _) = MESH_BOUNDS
    under_chin = y - avatar.face.keypoints[layout.CHIN, 1]
    weight = (1 - smoothstep(*_NECK_FADE, under_chin)) * smoothstep(0, 1, y - top)
    weight *= smoothstep(0, 1.5, right - abs(x))
    head_weight = np.rint(255 * weight).astype(np.uint8)
    covers_background = opaque and view.colour is None
    return PasteAssets(
        person, background, head_weight, 3 if opaque else 4, covers_background, feather
    )
