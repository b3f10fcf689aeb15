"""Choosing takes at random."""

from collections import Counter

import numpy as np

from .dataset import Take


class TakeDrawer:
    """With an `evenness` of 0 every frame has the same chance, and with 1 every group has."""

    def __init__(self, takes: list[Take], evenness: float = 0.5) -> None:
        lengths = Counter[str]()
        for take in takes:
            lengths[take.group] += take.frames
        self.takes = takes
        self._edges = np.cumsum([take.frames / lengths[take.group] ** evenness for take in takes])

    def draw(self, rng: np.random.Generator) -> Take:
        return self.takes[np.searchsorted(self._edges, rng.random() * self._edges[-1])]
