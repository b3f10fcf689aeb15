"""The shipped generator: it moves the picture's own pixels, and paints what they do not show."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ...kernels import cpu
from ...kernels.inputs import DrawParams, Float32, Rgba
from ..arrays import Pixels
from ..backends.onnx import OnnxModel
from ..media.affine import inverse
from ..motion import Motion
from ..settings import ViewSettings
from .generator import SceneCache
from .scene import Scene, build_scene
from .tiles import INPUT_PLANES, LANDMARKS, LAYERED, SOURCE, WARPED, Tile

if TYPE_CHECKING:
    from ..avatar import Avatar

_OWN_SHADING = 0.03  # eye distances of motion over which the picture's own shading gives way


class Sketch(NamedTuple):
    planes: Float32  # (PLANES, height, width)
    to_frame: Float32  # (2, 3)


class WarpGenerator:
    max_batch = 1

    def __init__(self, painters: Mapping[Tile, OnnxModel] = {}, kernels: ModuleType = cpu) -> None:
        self.painters = painters
        self._kernels = kernels
        self._scenes = SceneCache(partial(build_scene, tiles=list(painters)))

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> Scene:
        return self._scenes.get(avatar, view)

    def render(self, batch: Sequence[tuple[Scene, Motion]]) -> list[Pixels]:
        return [self._render(scene, motion) for scene, motion in batch]

    def draft(
        self, scene: Scene, motion: Motion, tiles: Iterable[Tile]
    ) -> tuple[Rgba, list[Sketch]]:
        """The frame as the warp and the layers make it, and what the painter sees of each tile."""
        kernels, figure, plan = self._kernels, scene.planner.figure, DrawParams.blank()
        scene.planner.plan(scene.oriented(motion), plan)
        points = kernels.flow(figure.skin, plan.moves)
        frame = kernels.warp(
            scene.background, scene.texture, scene.texels, points, scene.triangles, scene.opaque
        )

        sketches = [begin_sketch(scene, motion, tile, plan.moves.posed) for tile in tiles]
        for sketch in sketches:
            kernels.gather(frame, sketch.to_frame, sketch.planes[WARPED])
        fills, inks = plan.counts.tolist()
        for fill in plan.fills[:fills]:
            edges, layers = figure.gaps[fill["gap"]]
            kernels.opening(frame, points.take(edges, axis=0), layers, fill)
        for ink in plan.inks[:inks]:
            kernels.redraw(frame, figure.cels[ink["cels"]], ink)
        for sketch in sketches:
            kernels.gather(frame, sketch.to_frame, sketch.planes[LAYERED])
        return frame, sketches

    def _render(self, scene: Scene, motion: Motion) -> Pixels:
        tiles = [t for t in self.painters if paint_strength(scene, motion, t)]
        frame, sketches = self.draft(scene, motion, tiles)
        for tile, sketch in zip(tiles, sketches, strict=True):
            (maps,) = self.painters[tile](planes=sketch.planes[None])
            to_tile = inverse(sketch.to_frame).astype(np.float32)
            self._kernels.retouch(frame, to_tile, maps, paint_strength(scene, motion, tile))
        return (
            np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB), np.uint8) if scene.opaque else frame
        )


def paint_strength(scene: Scene, motion: Motion, tile: Tile) -> float:
    """The painter fades in as a part leaves the shape that it has in the picture."""
    if tile not in scene.tiles:
        return 0.0
    travel = abs(motion.keypoints - scene.source.keypoints)[tile.watched].max()
    return min(float(travel) / _OWN_SHADING, 1.0)


def begin_sketch(scene: Scene, motion: Motion, tile: Tile, posed: Float32) -> Sketch:
    """A sketch with the planes that do not come from the frame."""
    plane = tile.plane(motion.keypoints, scene.tiles[tile].depth)
    planes = np.empty((INPUT_PLANES, tile.height, tile.width), np.float32)
    landmarks = tile.landmark_image(motion.keypoints, plane).transpose(2, 0, 1)
    np.multiply(landmarks, np.float32(1 / 255), out=planes[LANDMARKS])
    planes[SOURCE] = scene.tiles[tile].picture
    return Sketch(planes, (posed @ plane).astype(np.float32))
