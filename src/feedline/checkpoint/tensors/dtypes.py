"""The types of a checkpoint's tensors, by TensorFlow's DataType."""

import functools
from typing import Any

import numpy as np

from feedline.formats.proto.tensor_proto import VARIANT, code_of_dtype, dtype_of_code
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array, DType, dtype_name

_QUANTIZED = {11: "qint8", 12: "quint8", 13: "qint32", 15: "qint16", 16: "quint16"}
# The one-byte types that ml_dtypes provides, with their names there.
_NARROW = {
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    27: "float8_e4m3b11fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}
_OPAQUE = {20: "resource", VARIANT: "variant"}
_CODES = {name: code for code, name in (_QUANTIZED | _NARROW).items()}
# The key in a dtype's metadata by which loaded integers are saved as quantized again.
_QUANTIZED_AS = "quantized"


@functools.lru_cache(maxsize=64)
def dtype_for(code: int) -> DType | None:
    """Returns the dtype of a DataType, or None if that is neither numbers nor strings."""
    if code in _NARROW:
        return _machine_learning_dtype(_NARROW[code])
    try:
        dtype = dtype_of_code(code)
    except ValueError:
        return None
    if code in _QUANTIZED:
        return np.dtype(dtype, metadata={_QUANTIZED_AS: _QUANTIZED[code]})
    return dtype


def type_name(code: int) -> str:
    if name := (_QUANTIZED | _NARROW | _OPAQUE).get(code):
        return name
    dtype = dtype_for(code)
    return f"DataType {code}" if dtype is None else dtype_name(dtype)


def code_for(dtype: DType) -> int:
    if dtype.metadata and (code := _CODES.get(dtype.metadata.get(_QUANTIZED_AS, ""))):
        return code if dtype == dtype_for(code) else _plain_code_for(dtype)
    return _plain_code_for(dtype)


@functools.lru_cache(maxsize=64)  # NumPy works out a dtype's name anew each time
def _plain_code_for(dtype: DType) -> int:
    if code := _CODES.get(dtype.name):
        return code
    try:
        return code_of_dtype(dtype)
    except TypeError:
        raise TypeError(f"a checkpoint cannot hold the dtype {dtype}") from None


def as_tensor(data: Any) -> Array:
    """Any library's tensor, a list or a scalar as an array, without a copy where that can be."""
    if type(data) is np.ndarray and data.dtype.kind in "biufc":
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
    if name in _QUANTIZED.values():
        plain, dtype = array[name] if array.dtype.names else array, dtype_for(_CODES[name])
        if dtype is not None and plain.dtype == dtype:
            return plain.view(dtype)
    return array


def _from_torch(tensor: Any) -> Array:
    import torch

    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name == "bfloat16" or name in _NARROW.values():  # which torch cannot hand to NumPy
        bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
        return to_array(bits).view(_machine_learning_dtype(name))
    return to_array(tensor)


def _machine_learning_dtype(name: str) -> DType:
    import ml_dtypes  # slow to import

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype
