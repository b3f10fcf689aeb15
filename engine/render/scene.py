"""One avatar's pixels and maps, laid out for one output size."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ...kernels.inputs import Float32, Int32, Shading, Skin
from ..arrays import Floats, Ints, Pixels
from ..face import layout
from ..framing import frame_transform
from ..media.affine import compose, resample, transform
from ..motion import SHIFT_X, Motion
from ..rig.opening import Opening
from ..settings import ViewSettings
from .background import is_opaque, layers, margin
from .planner import Planner, StagedFeature, staged_layers
from .tiles import TILES, Tile

if TYPE_CHECKING:
    from ..avatar import Avatar

_ACROSS = np.array([-1, 1], np.float32)


@dataclass(frozen=True)
class StagedOpening:
    edges: Ints  # (2, n) vertices
    layers: Pixels
    plane: Floats  # (4, 3): from the layers' texels to head space, both homogeneous
    watched: Ints  # While these keypoints lie as in the picture, the picture shows its own inside.
    fade_in: float
    anchor: int
    layer_motion: Float32  # (L, 3), texels per eye distance
    shading: Shading


@dataclass(frozen=True)
class StagedTile:
    depth: float
    picture: Float32  # (3, height, width): what the picture shows in the tile


@dataclass(frozen=True)
class Scene:
    width: int
    height: int
    opaque: bool
    background: Pixels  # (height, width, 4)
    texture: Pixels  # the person, RGBA
    texels: Float32  # (V, 2): each vertex's place in the texture
    triangles: Int32  # (T, 3), from back to front
    skin: Skin
    projection: Float32  # (2, 4): from head space to the frame
    unit: float  # pixels per eye distance
    source: Motion
    neutral: Motion
    from_source: Float32  # (KEYPOINTS, 2, 2): the inverses of the source's Jacobians
    openings: tuple[StagedOpening, ...]
    features: tuple[StagedFeature, ...]
    tiles: dict[Tile, StagedTile]

    @cached_property
    def planner(self) -> Planner:
        return Planner(self)

    def oriented(self, motion: Motion) -> Motion:
        """In a mirror, `motion` with its shifts along the picture's x turned round."""
        if not self._mirrored:
            return motion
        pose, keypoints = motion.pose.copy(), motion.keypoints.copy()
        pose[SHIFT_X] *= -1
        shoulders = layout.SHOULDERS, 0
        keypoints[shoulders] = 2 * self.source.keypoints[shoulders] - keypoints[shoulders]
        return replace(motion, pose=pose, keypoints=keypoints, hair=motion.hair * _ACROSS)

    @cached_property
    def _mirrored(self) -> bool:
        return bool(np.linalg.det(self.projection[:, :2]) < 0)


def build_scene(
    avatar: "Avatar", view: ViewSettings, tiles: Iterable[Tile] = TILES.values()
) -> Scene:
    """`tiles` are those that a painter will ask for."""
    to_frame, width, height = frame_transform(avatar, view)
    scale = float(to_frame[1, 1])
    unit = avatar.face.eye_distance * scale
    upright = compose(to_frame, avatar.face.upright_transform)
    layer, background = layers(avatar, view, to_frame, width, height)

    # Bilinear samples blur by turns as the head drifts over the pixel grid, unless the texture is
    # finer than the detail in it. On a large face that does not show, and would cost much memory.
    fineness = float(np.clip(2.5 / scale, 0.5, 2 if unit < 200 else 1))
    points = transform(upright, avatar.mesh.points) + margin(avatar, to_frame)
    triangles = _visible(avatar, points, layer[..., 3])
    used = points[triangles].reshape(-1, 2)
    first = np.maximum(np.floor(used.min(axis=0)), 0)
    last = np.minimum(np.ceil(used.max(axis=0)), np.array(layer.shape[1::-1]) - 1)
    into_texture = fineness * np.column_stack([np.eye(2), -first])
    texture = resample(layer, into_texture, *((last - first) * fineness + 2).astype(int))

    return Scene(
        width,
        height,
        is_opaque(avatar, view),
        background,
        texture,
        transform(into_texture, points).astype(np.float32),
        np.ascontiguousarray(triangles[:, ::-1]) if view.mirror else triangles,
        avatar.skin,
        compose(to_frame, avatar.face.projection).astype(np.float32),
        unit,
        avatar.source,
        avatar.neutral,
        np.linalg.inv(avatar.source.jacobians).astype(np.float32),
        tuple(
            _stage_opening(opening, edges, unit)
            for opening, edges in zip(avatar.openings, avatar.mesh.openings, strict=True)
        ),
        tuple(StagedFeature(feature, avatar.neutral, unit) for feature in avatar.parts),
        {tile: _stage_tile(avatar, tile) for tile in tiles if avatar.kind == "photo"},
    )


def _visible(avatar: "Avatar", points: Floats, alpha: Pixels) -> Int32:
    """The triangles that hold any of the person, from back to front."""
    triangles = avatar.mesh.triangles
    sums = cv2.integral((alpha > 0).astype(np.uint8))
    limit = alpha.shape[::-1]
    left, top = np.clip(points[triangles].min(axis=1) - 2, 0, limit).astype(int).T
    right, bottom = np.clip(points[triangles].max(axis=1) + 3, 0, limit).astype(int).T
    triangles = triangles[
        sums[bottom, right] + sums[top, left] > sums[top, right] + sums[bottom, left]
    ]
    depths = avatar.face.head.to_image(avatar.skin.vertices)[triangles, 2].mean(axis=1)
    # Bands of depth, each drawn downwards, keep the order right and the texture in the cache.
    bands = np.floor(-depths / avatar.face.eye_distance / 0.25)
    return triangles[np.lexsort([points[triangles, 1].mean(axis=1), bands])].astype(np.int32)


def _stage_opening(opening: Opening, edges: Ints, unit: float) -> StagedOpening:
    pixels, plane = staged_layers(opening.layers, opening.corner, 1.5 * unit)
    texels = 1 / float(plane[0, 0])
    shading = opening.shading
    shading = shading._replace(
        softness=max(shading.softness, 1 / unit) * texels,
        rim_width=max(shading.rim_width, 1.2 / unit) * texels,
        shadow_depth=shading.shadow_depth * texels,
        full_gap=shading.full_gap * texels,
        lining_depth=shading.lining_depth * texels,
    )
    watched = np.append(opening.loop, opening.anchor)
    layer_motion = (opening.layer_motion * texels).astype(np.float32)
    return StagedOpening(
        edges, pixels, plane, watched, opening.fade_in, opening.anchor, layer_motion, shading
    )


def _stage_tile(avatar: "Avatar", tile: Tile) -> StagedTile:
    picture = tile.crop(avatar.picture, avatar.face)[..., :3].transpose(2, 0, 1)
    return StagedTile(tile.depth(avatar.face), np.ascontiguousarray(picture / 255, np.float32))
