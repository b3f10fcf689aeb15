"""Tracing an edge across an image."""

import numpy as np

from ..arrays import Floats, Ints


def best_path(reward: Floats, bend: float) -> Ints:
    """Each column's row on the path with the most reward. A step up or down costs `bend`."""
    height, width = reward.shape
    total = np.full((width, height + 2), -np.inf)
    total[0, 1:-1] = reward[:, 0]
    for column in range(1, width):
        before = total[column - 1]
        best = np.maximum(before[1:-1], np.maximum(before[:-2], before[2:]) - bend)
        total[column, 1:-1] = best + reward[:, column]
    path = [int(total[-1].argmax())]
    for before in total[-2::-1]:
        row = path[-1]
        path.append(row - 1 + int((before[row - 1 : row + 2] - [bend, 0, bend]).argmax()))
    return np.array(path[::-1]) - 1
