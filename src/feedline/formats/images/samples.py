"""Changes the dtype of decoded pixels, as `tf.io.decode_image` does."""

from typing import Any

import numpy as np

from feedline.spec.dtypes import Array, DType, as_dtype, dtype_name

UINT8, UINT16, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32)


def as_sample_dtype(value: Any) -> DType:
    dtype = as_dtype(value)
    if dtype.kind not in "uif" and dtype_name(dtype) != "bfloat16":
        raise TypeError(f"dtype must be one of integers or floats, not {dtype_name(dtype)}")
    return dtype


def convert_samples(pixels: Array, dtype: DType | None) -> Array:
    """Scales pixels of uint8 or uint16 to the range of `dtype`, which is 0 to 1 for floats."""
    if dtype is None or dtype == pixels.dtype:
        return pixels
    bits = 8 * pixels.itemsize
    if dtype.kind in "ui":
        shift = np.iinfo(dtype).max.bit_length() - bits
        return pixels.astype(dtype) << shift if shift > 0 else (pixels >> -shift).astype(dtype)
    if bits == 8 and dtype != _FLOAT32:  # TensorFlow makes the rarer dtypes from uint16
        return convert_samples(convert_samples(pixels, UINT16), dtype)
    exact = np.float64 if dtype.itemsize > 4 else np.float32
    scaled: Array = pixels * exact(1 / (2**bits - 1))
    return scaled.astype(dtype, copy=False)
