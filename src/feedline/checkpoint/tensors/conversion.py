"""Takes any library's tensor as an array that a checkpoint can hold."""

from typing import Any, TypeGuard

import numpy as np

from feedline.formats.proto.data_types import CODES, FIRST_NARROW, dtype_for
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array


def is_plain_array(data: Any) -> TypeGuard[Array]:
    return type(data) is np.ndarray and data.dtype.kind in "biufc"


def as_tensor(data: Any) -> Array:
    """Any library's tensor, a list or a scalar as an array, without a copy where that can be."""
    if is_plain_array(data):
        return data
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise TypeError("a checkpoint has no masks; save its `filled()` values, and its `mask`")
    if isinstance(data, list) and data and hasattr(data[0], "detach"):
        return to_array([as_tensor(item) for item in data])
    if hasattr(data, "detach") and hasattr(data, "cpu"):
        return _from_torch(data)
    if type(data).__module__.startswith("tensorflow") and hasattr(data, "numpy"):
        array, name = to_array(data.numpy()), data.dtype.name
    else:  # TensorFlow's quantized arrays have one field, with the type's name
        array = to_array(data)
        name = ",".join(array.dtype.names or ())
    if name.startswith("q") and name in CODES:
        plain, dtype = array[name] if array.dtype.names else array, dtype_for(CODES[name])
        if dtype is not None and plain.dtype == dtype:
            return plain.view(dtype)
    return array


def _from_torch(tensor: Any) -> Array:
    import torch

    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    code = CODES.get(name, 0)
    dtype = dtype_for(code)
    # These are the types that torch cannot hand to NumPy.
    if dtype is not None and (name == "bfloat16" or code >= FIRST_NARROW):
        bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
        return to_array(bits).view(dtype)
    return to_array(tensor)
