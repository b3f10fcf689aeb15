"""Choosing takes at random."""

from collections import Counter

import numpy as np

from .dataset import Take


class TakeDrawer:
    """A group's chance follows the square root of its length, so no one speaker or corpus rules."""

    def __init__(self, takes: list[Take]) -> None:
        lengths = Counter[str]()
        for take in takes:
            lengths[take.group] += take.frames
        self.takes = takes
        self._edges = np.cumsum([take.frames / lengths[take.group] ** 0.5 for take in takes])

    def draw(self, rng: np.random.Generator) -> Take:
        return self.takes[np.searchsorted(self._edges, rng.random() * self._edges[-1])]
