"""The array types that cross module borders, and smoothstep."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]


def smoothstep(low: float, high: float, values: Floats | float) -> Floats:
    """Hermite interpolation: 0 at `low` and 1 at `high`, with zero slope at both."""
    fraction = np.clip((values - low) / (high - low), 0, 1)
    return fraction * fraction * (3.0 - 2.0 * fraction)
