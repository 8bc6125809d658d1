"""Memory for results that are all kept. Mapping it in small pages costs more than reading does."""

import math
import mmap
import os
import sys

import numpy as np

from feedline.checkpoint.tensors.boxes import Shape
from feedline.spec.dtypes import Array, DType

_PAGE_BYTES = 2 << 20
# Each array takes two or three of the 65,530 mappings that Linux allows a process.
_MOST_ARRAYS = 4096


class HugePages:
    """Allocates arrays in huge pages.

    `np.empty` does not align its memory, and asks for huge pages only from 4 MB on.
    """

    def __init__(self) -> None:
        self._left = 0 if os.environ.get("NUMPY_MADVISE_HUGEPAGE") == "0" else _MOST_ARRAYS

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """Like `np.empty`. The array's tail stays in small pages, so no memory is wasted."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if sys.platform != "linux" or size < _PAGE_BYTES or dtype.hasobject or not self._left:
            return np.empty(shape, dtype)
        try:
            memory = mmap.mmap(-1, size + _PAGE_BYTES, mmap.MAP_PRIVATE)
            start = -np.frombuffer(memory, np.uint8).ctypes.data % _PAGE_BYTES
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory.madvise(mmap.MADV_HUGEPAGE, start, size - size % _PAGE_BYTES)
        except OSError:  # no huge pages, or no memory, which NumPy reports better
            return np.empty(shape, dtype)
        self._left -= 1
        return np.frombuffer(memory, dtype, count, start).reshape(shape)
