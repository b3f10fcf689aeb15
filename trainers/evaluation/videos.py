"""Real and made video, each with the face that the tracker sees in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from ...engine import Animator, Avatar
from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.head import Head
from ...engine.face.tracker import FaceTracker
from ...engine.footage import read_pictures
from ...engine.media import FPS
from ...engine.media.affine import crop_transform, resample
from ...engine.performances import reenacted, spoken
from ...engine.weights import Weights
from ..data.sources import load_audio

SIZE = 256


@dataclass(frozen=True)
class TrackedVideo:
    images: list[Pixels]
    meshes: Floats  # (frames, 478, 3); NaN where there is no face

    @classmethod
    def of(cls, images: Iterable[Pixels]) -> "TrackedVideo":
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
        return layout.mesh_lip_gap(self.meshes)

    @cached_property
    def keypoints(self) -> Floats:
        return Head.of(self.meshes).keypoints(self.meshes)

    @cached_property
    def angles(self) -> Floats:
        return Head.of(self.meshes).pose_from(Head.of(self.meshes[self.has_face.argmax()]))[:, :3]

    def points(self, keypoints: np.ndarray) -> Floats:
        """Where these keypoints are in each image, (frames, n, 2)."""
        return self.meshes[:, layout.MESH_OF_KEYPOINT[keypoints], :2]


# MERGED:
# One real clip, and all that is rendered from its first frame and compared with it.


MAX_FRAMES = 120 * FPS  # frames of a clip that are used; they are held in memory


@dataclass(frozen=True)
class ReferenceClip:
    path: Path
    sound: Floats  # at 16 kHz, as long as the footage
    real: TrackedVideo
    weights: Weights
    seed: int

    @classmethod
    def load(cls, path: Path, weights: Weights, seed: int) -> "ReferenceClip":
        sound = load_audio(path)
        images = list(islice(_read_scaled(path), min(len(sound) // BLOCK_SIZE, MAX_FRAMES)))
        if len(images) < FPS:
            raise InputError(f"{path}: less than a second of video with sound")
        real = TrackedVideo.of(images)
        if not real.has_face.any():
            raise InputError(f"{path}: no face found; it should fill much of the frame")
        return cls(path, sound[: len(images) * BLOCK_SIZE], real, weights, seed)

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    @cached_property
    def avatar(self) -> Avatar:
        return Avatar.from_pixels(self.real.images[0], f"{self.path} (its first frame)")

    def spoken(self, sound: Floats) -> TrackedVideo:
        animator = Animator(
            self.avatar, size=SIZE, framing="picture", seed=self.seed, weights=self.weights
        )
        return TrackedVideo.of(frame.image for frame in spoken(animator, [(sound, SAMPLE_RATE)]))

    def reenacted(self) -> TrackedVideo:
        animator = Animator(
            self.avatar, size=SIZE, framing="picture", weights=self.weights, lips="camera"
        )
        return TrackedVideo.of(frame.image for frame in reenacted(animator, self.real.images))

    def in_noise(self, noise: Floats, decibels_under: float) -> Floats:
        noise = np.resize(noise, len(self.sound))
        gain = self.sound.std() / max(noise.std(), 1e-6) * 10 ** (-decibels_under / 20)
        return (self.sound + gain * noise).astype(np.float32)


def _read_scaled(path: Path) -> Iterator[Pixels]:
    for picture in read_pictures(path):
        scale = SIZE / max(picture.shape[:2])
        height, width = (round(side * scale) for side in picture.shape[:2])
        yield resample(picture, crop_transform(0, scale), width, height)
