"""Names for the array types that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]


def smoothstep(low: float, high: float, values: Floats | float) -> Floats:
    """0 at `low`, 1 at `high`, and level at both."""
    share = np.clip((values - low) / (high - low), 0, 1)
    return share * share * (3.0 - 2.0 * share)
