"""Real and made video, each with the face that the tracker sees in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.face import layout
from ...engine.face.head import Head
from ...engine.face.tracker import FaceTracker

SIZE = 256


@dataclass(frozen=True)
class Footage:
    images: list[Pixels]
    meshes: Floats  # (frames, 478, 3); NaN where there is no face

    @classmethod
    def of(cls, images: Iterable[Pixels]) -> "Footage":
        images = list(images)
        with FaceTracker() as tracker:
            meshes = [tracker(image) for image in images]
        missing = np.full((layout.MESH_POINTS, 3), np.nan, np.float32)
        return cls(images, np.stack([missing if mesh is None else mesh for mesh in meshes]))

    @cached_property
    def has_face(self) -> np.ndarray:
        return np.isfinite(self.meshes[:, 0, 0])

    @cached_property
    def gap(self) -> Floats:
        return layout.lip_gap(self.meshes)

    @cached_property
    def keypoints(self) -> Floats:
        return Head.of(self.meshes).keypoints(self.meshes)

    @cached_property
    def angles(self) -> Floats:
        return Head.of(self.meshes).pose_from(Head.of(self.meshes[self.has_face.argmax()]))[:, :3]

    def points(self, keypoints: np.ndarray) -> Floats:
        """Where these keypoints are in each image, (frames, n, 2)."""
        return self.meshes[:, layout.MESH_OF_KEYPOINT[keypoints], :2]
