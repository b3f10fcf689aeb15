"""The shipped generator: it moves the picture's own pixels, and paints only what they do not show."""

import math
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from ...kernels import cpu
from ...kernels.inputs import Float32
from ..arrays import Floats, Pixels
from ..face import layout
from ..face.head import rotation
from ..motion import Motion
from .generator import Framing
from .scene import Scene, build_scene

if TYPE_CHECKING:
    from ..avatar import Avatar

_OWN_INSIDE = 0.008  # eye distances of motion over which the picture's own inside gives way
_SCENES_KEPT = 3  # for each avatar
_IDENTITY = np.eye(2, dtype=np.float32)


class WarpGenerator:
    def __init__(self, kernels: ModuleType = cpu) -> None:
        self._kernels = kernels
        self._scenes: WeakKeyDictionary[Avatar, dict[tuple[int | None, Framing], Scene]]
        self._scenes = WeakKeyDictionary()
        self._staging = threading.Lock()

    def stage(self, avatar: "Avatar", size: int | None, framing: Framing) -> Scene:
        with self._staging:
            scenes = self._scenes.setdefault(avatar, {})
            scene = scenes.pop((size, framing), None) or build_scene(avatar, size, framing)
            scenes[size, framing] = scene
            if len(scenes) > _SCENES_KEPT:
                del scenes[next(iter(scenes))]
            return scene

    def render(self, batch: Sequence[tuple[Scene, Motion]]) -> list[Pixels]:
        return [self._render(scene, motion) for scene, motion in batch]

    def _render(self, scene: Scene, motion: Motion) -> Pixels:
        # Near keypoint k, a source point z goes to K_drv + J_drv inv(J_src) (z - K_src).
        motions = np.empty((layout.KEYPOINTS, 2, 3), np.float32)
        motions[..., 0] = moved = motion.keypoints - scene.source.keypoints
        motions[..., 1:] = motion.jacobians @ scene.from_source - _IDENTITY
        posed = _posed(scene, motion.pose)
        body = (moved[layout.SHOULDERS] * scene.unit).astype(np.float32)
        points = self._kernels.flow(scene.skin, motions, scene.projection, posed, body)
        frame = self._kernels.warp(
            scene.background, scene.texture, scene.texels, points, scene.triangles, scene.opaque
        )
        distances = abs(moved)
        for opening in scene.openings:
            opacity = min(float(distances[opening.watched].max()) / _OWN_INSIDE, 1.0)
            if opacity > 0:
                carrier = (
                    motion.keypoints[opening.carrier] - scene.neutral.keypoints[opening.carrier]
                )
                self._kernels.opening(
                    frame,
                    points[opening.edges],
                    cv2.invertAffineTransform(posed @ opening.plane).astype(np.float32),
                    opening.layers,
                    (opening.carried * carrier).astype(np.float32),
                    opening.shading,
                    opacity,
                )
        return cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB) if scene.opaque else frame


def _posed(scene: Scene, pose: Floats) -> Float32:
    """The projection (2, 4) of head space after the pose."""
    pitch, yaw, roll, log_scale, *shift = pose.tolist()
    axes, origin = scene.projection[:, :3], scene.projection[:, 3]
    posed = np.empty((2, 4), np.float32)
    posed[:, :3] = turned = axes @ rotation(pitch, yaw, roll) * math.exp(log_scale)
    posed[:, 3] = origin + (axes - turned) @ layout.NECK_PIVOT + np.multiply(shift, scene.unit)
    return posed
