"""Finding the NumPy dtype for a name, or for another library's dtype."""

import contextlib
import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
DType: TypeAlias = np.dtype[Any]

STRING: DType = np.dtype(object)


def as_dtype(value: Any) -> DType:
    """The NumPy dtype for a name, or for NumPy's, TensorFlow's or torch's dtype."""
    with contextlib.suppress(TypeError, ValueError):
        return _look_up(value)
    raise TypeError(f"{value!r} is not a dtype; use a name such as 'float32', 'int64' or 'string'")


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


@functools.lru_cache(maxsize=256, typed=True)
def _look_up(value: Any) -> DType:
    if value is None:
        raise TypeError  # NumPy would take it for float64
    library = type(value).__module__.partition(".")[0]
    if library == "tensorflow":
        value = value.name if hasattr(value, "name") else None
        return _look_up(value)
    if library == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes  # slow to import

        value = ml_dtypes.bfloat16
    dtype = STRING if isinstance(value, str) and value == "string" else np.dtype(value)
    return STRING if dtype.kind in "SUT" else dtype
