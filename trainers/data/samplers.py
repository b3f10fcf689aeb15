"""Batches for the papers' networks: pairs of one shot's faces, and runs of frames with sound.

A batch depends only on the generator that draws it, so it can be drawn ahead, in any thread.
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

Pair = tuple[Clip, int, int]  # a shot, and which of its frames are the source and the driving one


class Pairs(NamedTuple):
    source: Pixels  # (batch, size, size, 3)
    driving: Pixels
    source_marks: Pixels  # their landmark images
    driving_marks: Pixels
    mask: Pixels  # (batch, size, size): the driving face's loss mask
    source_points: Floats  # (batch, 60, 2), pixels
    driving_points: Floats


class PairSampler:
    """Every character has the same chance, and then every pair within one of its shots.

    `fold` is held out too, besides the shots that the dataset holds out; 0 is no fold.
    """

    def __init__(self, dataset: Dataset, size: int, fold: int = 0, held_out: bool = False) -> None:
        if not 0 <= fold <= FOLDS:
            raise InputError(f"fold {fold}: use 1 to {FOLDS}, or 0 for none")
        shots = [clip for clip in dataset.clips if clip.kind == "shot"]
        if not shots:
            raise InputError(
                f"{dataset.folder}: has no pairs of faces, which the landmark presets need; "
                "make it again with `lipflap prepare`"
            )
        if fold and not any(shot.fold == fold or shot.held_out for shot in shots):
            raise InputError(
                f"{dataset.folder}: fold {fold} is empty, as {FOLDS} folds need as many "
                "characters; give each character a folder of its own"
            )
        self.dataset, self.size = dataset, size
        self.clips = [
            shot for shot in shots if (shot.held_out or 0 < fold == shot.fold) == held_out
        ]
        if not self.clips and not held_out:
            raise InputError(
                f"{dataset.folder}: every character is held out; none is left to train"
            )
        characters = defaultdict[str, list[Clip]](list)
        for shot in self.clips:
            characters[shot.group].append(shot)
        self._characters = [
            (shots, np.cumsum([shot.frames * (shot.frames - 1) for shot in shots]))
            for shots in characters.values()
        ]

    def __len__(self) -> int:
        return sum(int(edges[-1]) for _, edges in self._characters)

    def draw(self, rng: np.random.Generator, count: int) -> Pairs:
        """Half of the pairs are seen in a mirror."""
        pairs = [
            self._pair(character, int(rng.integers(self._characters[character][1][-1])))
            for character in rng.integers(len(self._characters), size=count)
        ]
        return self.load(pairs, (rng.random(count) < 0.5).tolist())

    def fixed(self, count: int) -> Pairs:
        return self.load(self.listed(count))

    def listed(self, count: int) -> list[Pair]:
        """At most `count` different pairs, always the same: one of each character, in rounds."""
        rng, most = np.random.default_rng(0), min(count, len(self))
        orders = [
            (int(character), rng.choice(total, min(total, most), replace=False))
            for character in rng.permutation(len(self._characters))
            for total in [int(self._characters[character][1][-1])]
        ]
        rounds = (
            self._pair(character, int(order[turn]))
            for turn in range(most)
            for character, order in orders
            if turn < len(order)
        )
        return list(islice(rounds, most))

    def load(self, pairs: Sequence[Pair], mirrored: Sequence[bool] = ()) -> Pairs:
        size = self.size
        pictures = np.empty((2, len(pairs), size, size, 3), np.uint8)
        points = np.empty((2, len(pairs), len(layout.LANDMARKS), 2), np.float32)
        for row, (shot, *frames) in enumerate(pairs):
            seen = read_frames(self.dataset, shot, frames, size)
            shares = self.dataset.array(shot, "landmarks")[frames]
            if mirrored and mirrored[row]:
                seen, shares = (
                    np.take(seen, np.arange(size)[::-1], axis=2),
                    _mirror_landmarks(shares),
                )
            pictures[:, row], points[:, row] = seen, to_pixel_coords(shares, size)
        marks, masks = np.empty_like(pictures), np.empty(pictures.shape[1:4], np.uint8)
        for side, row in np.ndindex(2, len(pairs)):
            marks[side, row] = landmark_image(points[side, row], size)
        for row, driving in enumerate(points[1]):
            masks[row] = loss_mask(driving, size)
        return Pairs(pictures[0], pictures[1], marks[0], marks[1], masks, points[0], points[1])

    def _pair(self, character: int, number: int) -> Pair:
        shots, edges = self._characters[character]
        index = int(np.searchsorted(edges, number, side="right"))
        shot = shots[index]
        source, other = divmod(int(edges[index]) - 1 - number, shot.frames - 1)
        return shot, source, other + (other >= source)


def _mirror_landmarks(shares: Floats) -> Floats:
    mirrored = shares[:, layout.LANDMARK_MIRROR]
    mirrored[..., 0] = 1 - mirrored[..., 0]
    return mirrored


class Sequences(NamedTuple):
    source: Pixels  # (batch, size, size, 3): any frame of the run's clip
    frames: Pixels  # (batch, shown, size, size, 3): the run's last frames
    windows: Floats  # (batch, frames, 28, 12): MFCCs
    pose: Floats  # (batch, frames, 6), less the source's
    mouths: (
        Floats  # (batch, shown, 2, 3): the maps from the mouth tile's texels to a frame's pixels
    )


class SequenceSampler:
    """Runs of `frames` consecutive frames, or of as many as the shortest clip has."""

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
        self._drawer = WeightedClipSampler(self.clips)

    def __len__(self) -> int:
        return sum(clip.frames - self.frames + 1 for clip in self.clips)

    def draw(self, rng: np.random.Generator, count: int, shown: int | None = None) -> Sequences:
        """Only each run's last `shown` frames are decoded; by default all are."""
        shown = self.frames if shown is None else min(shown, self.frames)
        sequences = [self._sequence(rng, shown) for _ in range(count)]
        return Sequences(*(np.stack(part) for part in zip(*sequences, strict=True)))

    def fixed(self, count: int, shown: int | None = None) -> Sequences:
        return self.draw(np.random.default_rng(0), count, shown)

    def _sequence(self, rng: np.random.Generator, shown: int) -> Sequences:
        dataset, clip = self.dataset, self._drawer.draw(rng)
        source, stop = (
            int(rng.integers(clip.frames)),
            int(rng.integers(self.frames, clip.frames + 1)),
        )
        run, seen = slice(stop - self.frames, stop), range(stop - shown, stop)
        pictures = read_frames(dataset, clip, [source, *seen], self.size)
        pose, mouths = dataset.array(clip, "pose"), dataset.array(clip, "mouths")[seen]
        mouths *= self.size
        mouths[..., 2] -= 0.5
        windows = dataset.array(clip, "windows")[run].astype(np.float32)
        return Sequences(pictures[0], pictures[1:], windows, pose[run] - pose[source], mouths)
