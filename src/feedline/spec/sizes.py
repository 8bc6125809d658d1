"""How much memory an element takes, for byte budgets."""

from typing import Any

import numpy as np

from feedline.spec.values import RaggedTensor, SparseTensor

# Roughly what a Python object costs beside its data.
OBJECT_BYTES = 48


def size_of(value: Any) -> int:
    """An estimate, which takes an object array's first item for typical."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O" and value.size:
            return size_of(value.item(0)) * value.size
        return value.nbytes
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, tuple):
        return sum(map(size_of, value))
    if isinstance(value, (bytes, str)):
        return OBJECT_BYTES + len(value)
    if isinstance(value, (SparseTensor, RaggedTensor)):
        return sum(size_of(getattr(value, part)) for part in value.__slots__)
    nbytes = getattr(value, "nbytes", 0)  # NumPy's scalars, and other libraries' tensors
    return OBJECT_BYTES + (nbytes if isinstance(nbytes, int) else 0)
