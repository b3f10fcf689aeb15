"""Pinned memory that frames are handed out in, so that a large batch needs no second copy."""

import weakref

import numpy as np
from numpy.typing import NDArray

from .device import Gpu, blocks

_PAGE, _PAGES = 2**18, 256


class PinnedPool:
    """One thread at a time may borrow."""

    def __init__(self, gpu: Gpu) -> None:
        self._memory, self._lent = gpu.pinned((_PAGES * _PAGE,), np.uint8), bytearray(_PAGES)

    def borrow(self, size: int) -> NDArray[np.uint8] | None:
        """Bytes that come back when their last view is gone, or None if too many are still out."""
        free = bytes(blocks(size, _PAGE))
        if (first := self._lent.find(free)) < 0:
            return None
        pages = slice(first, first + len(free))
        self._lent[pages] = b"\1" * len(free)
        # Made from a memoryview, it is the base of its own views, and not the whole memory.
        loan = np.frombuffer(self._memory.data, np.uint8, size, first * _PAGE)
        weakref.finalize(loan, self._lent.__setitem__, pages, free)
        return loan
