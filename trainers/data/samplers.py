"""Batches for FOMM and FONT: source-driving pairs, and frame sequences with audio.

A batch depends only on its random generator, so any thread can prefetch it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.fomm.landmark_image import landmark_image, loss_mask
from .dataset import (
    FOLDS,
    Clip,
    Dataset,
    WeightedClipSampler,
    has_frames,
    read_frames,
    to_pixel_coords,
)

Pair = tuple[Clip, int, int]  # a face track, and its source and driving frames


class Pairs(NamedTuple):
    source: Pixels  # (batch, size, size, 3)
    driving: Pixels
    source_landmark_image: Pixels  # in the same shape
    driving_landmark_image: Pixels
    mask: Pixels  # (batch, size, size): the driving face's loss mask
    source_points: Floats  # (batch, 60, 2), pixels
    driving_points: Floats


class PairSampler:
    """Draws a character uniformly, then an ordered pair of faces from one of its face tracks.

    `fold` is held out as well as the tracks that the dataset holds out; 0 means no fold.
    """

    def __init__(self, dataset: Dataset, size: int, fold: int = 0, held_out: bool = False) -> None:
        if not 0 <= fold <= FOLDS:
            raise InputError(f"fold {fold}: use 1 to {FOLDS}, or 0 for none")
        tracks = [clip for clip in dataset.clips if clip.kind == "shot"]
        if not tracks:
            raise InputError(
                f"{dataset.folder}: has no pairs of faces, which the landmark presets need; "
                "make it again with `lipflap prepare`"
            )
        if fold and not any(track.fold == fold or track.held_out for track in tracks):
            raise InputError(
                f"{dataset.folder}: fold {fold} is empty, as {FOLDS} folds need as many "
                "characters; give each character a folder of its own"
            )
        self.dataset, self.size = dataset, size
        self.clips = [
            track for track in tracks if (track.held_out or 0 < fold == track.fold) == held_out
        ]
        if not self.clips and not held_out:
            raise InputError(
                f"{dataset.folder}: every character is held out; none is left to train"
            )
        characters = defaultdict[str, list[Clip]](list)
        for track in self.clips:
            characters[track.group].append(track)
        self._characters = [
            (tracks, np.cumsum([track.frames * (track.frames - 1) for track in tracks]))
            for tracks in characters.values()
        ]

    def __len__(self) -> int:
        return sum(int(cumulative[-1]) for _, cumulative in self._characters)

    def draw(self, rng: np.random.Generator, count: int) -> Pairs:
        """`count` random pairs, half of them flipped horizontally."""
        pairs = [
            self._pair(character, int(rng.integers(self._characters[character][1][-1])))
            for character in rng.integers(len(self._characters), size=count)
        ]
        return self.load(pairs, (rng.random(count) < 0.5).tolist())

    def fixed(self, count: int) -> Pairs:
        return self.load(self.fixed_pairs(count))

    def fixed_pairs(self, count: int) -> list[Pair]:
        """At most `count` distinct pairs in a fixed order, round robin over the characters."""
        rng, limit = np.random.default_rng(0), min(count, len(self))
        orders = [
            (int(character), rng.choice(total, min(total, limit), replace=False))
            for character in rng.permutation(len(self._characters))
            for total in [int(self._characters[character][1][-1])]
        ]
        rounds = (
            self._pair(character, int(order[position]))
            for position in range(limit)
            for character, order in orders
            if position < len(order)
        )
        return list(islice(rounds, limit))

    def load(self, pairs: Sequence[Pair], mirrored: Sequence[bool] = ()) -> Pairs:
        size = self.size
        images = np.empty((2, len(pairs), size, size, 3), np.uint8)
        points = np.empty((2, len(pairs), len(layout.LANDMARKS), 2), np.float32)
        for row, (track, *frames) in enumerate(pairs):
            faces = read_frames(self.dataset, track, frames, size)
            unit_coords = self.dataset.array(track, "landmarks")[frames]
            if mirrored and mirrored[row]:
                faces = np.take(faces, np.arange(size)[::-1], axis=2)
                unit_coords = _mirror_landmarks(unit_coords)
            images[:, row], points[:, row] = faces, to_pixel_coords(unit_coords, size)
        landmark_images, masks = np.empty_like(images), np.empty(images.shape[1:4], np.uint8)
        for side, row in np.ndindex(2, len(pairs)):
            landmark_images[side, row] = landmark_image(points[side, row], size)
        for row, driving in enumerate(points[1]):
            masks[row] = loss_mask(driving, size)
        return Pairs(
            images[0],
            images[1],
            landmark_images[0],
            landmark_images[1],
            masks,
            points[0],
            points[1],
        )

    def _pair(self, character: int, number: int) -> Pair:
        """The character's pair with this index, counting through all its tracks."""
        tracks, cumulative = self._characters[character]
        index = int(np.searchsorted(cumulative, number, side="right"))
        track = tracks[index]
        source, other = divmod(int(cumulative[index]) - 1 - number, track.frames - 1)
        return track, source, other + (other >= source)


def _mirror_landmarks(unit_coords: Floats) -> Floats:
    mirrored = unit_coords[:, layout.LANDMARK_MIRROR]
    mirrored[..., 0] = 1 - mirrored[..., 0]
    return mirrored


class Sequences(NamedTuple):
    source: Pixels  # (batch, size, size, 3): a random frame of the same clip
    frames: Pixels  # (batch, decoded, size, size, 3): the sequence's last frames
    windows: Floats  # (batch, frames, 28, 12): MFCCs
    pose: Floats  # (batch, frames, 6), relative to the source frame
    mouths: Floats  # (batch, decoded, 2, 3): affine maps from mouth tile texels to frame pixels


class SequenceSampler:
    """Draws sequences of `frames` consecutive frames, or of as many as the shortest clip has."""

    def __init__(self, dataset: Dataset, size: int, frames: int, held_out: bool = False) -> None:
        self.dataset, self.size = dataset, size
        self.clips = dataset.select("video", held_out=held_out)
        if not self.clips and not held_out:
            raise InputError(f"{dataset.folder}: has no talking video, which this stage needs")
        if self.clips and not has_frames(dataset, self.clips[0]):
            raise InputError(
                f"{dataset.folder}: has no whole frames, which this stage needs; "
                "make it again with `lipflap prepare`"
            )
        self.frames = min([frames, *(clip.frames for clip in self.clips)])
        self._clip_sampler = WeightedClipSampler(self.clips)

    def __len__(self) -> int:
        return sum(clip.frames - self.frames + 1 for clip in self.clips)

    def draw(self, rng: np.random.Generator, count: int, decoded: int | None = None) -> Sequences:
        """Only each sequence's last `decoded` frames are read; by default all are."""
        decoded = self.frames if decoded is None else min(decoded, self.frames)
        sequences = [self._sequence(rng, decoded) for _ in range(count)]
        return Sequences(*(np.stack(part) for part in zip(*sequences, strict=True)))

    def fixed(self, count: int, decoded: int | None = None) -> Sequences:
        return self.draw(np.random.default_rng(0), count, decoded)

    def _sequence(self, rng: np.random.Generator, decoded: int) -> Sequences:
        dataset, clip = self.dataset, self._clip_sampler.draw(rng)
        source = int(rng.integers(clip.frames))
        stop = int(rng.integers(self.frames, clip.frames + 1))
        span, indices = slice(stop - self.frames, stop), range(stop - decoded, stop)
        images = read_frames(dataset, clip, [source, *indices], self.size)
        pose, mouths = dataset.array(clip, "pose"), dataset.array(clip, "mouths")[indices]
        mouths *= self.size
        mouths[..., 2] -= 0.5
        windows = dataset.array(clip, "windows")[span].astype(np.float32)
        return Sequences(images[0], images[1:], windows, pose[span] - pose[source], mouths)
