"""TensorFlow's DataTypes: their codes, and their names in TensorFlow, NumPy and safetensors."""

import functools
from typing import NamedTuple

import numpy as np

from feedline.spec.dtypes import DType, as_dtype, dtype_name


class DataType(NamedTuple):
    name: str  # which is NumPy's or ml_dtypes' too, but for a quantized type's leading "q"
    safetensors: str | None = None


VARIANT, _RESOURCE = 21, 20
DATA_TYPES = {
    1: DataType("float32", "F32"),
    2: DataType("float64", "F64"),
    3: DataType("int32", "I32"),
    4: DataType("uint8", "U8"),
    5: DataType("int16", "I16"),
    6: DataType("int8", "I8"),
    7: DataType("string"),
    8: DataType("complex64", "C64"),
    9: DataType("int64", "I64"),
    10: DataType("bool", "BOOL"),
    11: DataType("qint8"),
    12: DataType("quint8"),
    13: DataType("qint32"),
    14: DataType("bfloat16", "BF16"),
    15: DataType("qint16"),
    16: DataType("quint16"),
    17: DataType("uint16", "U16"),
    18: DataType("complex128"),
    19: DataType("float16", "F16"),
    _RESOURCE: DataType("resource"),
    VARIANT: DataType("variant"),
    22: DataType("uint32", "U32"),
    23: DataType("uint64", "U64"),
    24: DataType("float8_e5m2", "F8_E5M2"),
    25: DataType("float8_e4m3fn", "F8_E4M3"),
    26: DataType("float8_e4m3fnuz", "F8_E4M3FNUZ"),
    27: DataType("float8_e4m3b11fnuz"),
    28: DataType("float8_e5m2fnuz", "F8_E5M2FNUZ"),
    29: DataType("int4"),
    30: DataType("uint4"),
    31: DataType("int2"),
    32: DataType("uint2"),
    33: DataType("float4_e2m1fn"),
}
# The types that hold numbers or strings.
CODES = {kind.name: code for code, kind in DATA_TYPES.items() if code not in (_RESOURCE, VARIANT)}
# The types from this code on come from ml_dtypes, take one byte, and are only in checkpoints.
FIRST_NARROW = 24
PROTO_CODES = {name: code for name, code in CODES.items() if code < FIRST_NARROW}
# The key in a dtype's metadata by which loaded integers are saved as quantized again.
_QUANTIZED_AS = "quantized"


def type_name(code: int) -> str:
    return DATA_TYPES[code].name if code in DATA_TYPES else f"DataType {code}"


def code_of_dtype(dtype: DType) -> int:
    """Returns the DataType with which a TensorProto holds the dtype."""
    if (code := PROTO_CODES.get(dtype_name(dtype))) is None:
        raise TypeError(f"a TensorProto cannot hold the dtype {dtype}")
    return code


@functools.cache
def dtype_of_code(code: int) -> DType:
    """Returns the dtype of a TensorProto's values. Quantized ones are plain integers."""
    if (name := type_name(code)) not in PROTO_CODES:
        raise ValueError(f"its DataType is {code}, which is none of numbers or strings")
    return as_dtype(name.removeprefix("q"))


@functools.lru_cache(maxsize=64)
def dtype_for(code: int) -> DType | None:
    """Returns the dtype of a checkpoint's tensor, or None if it has neither numbers nor strings."""
    if (name := type_name(code)) not in CODES:
        return None
    if code >= FIRST_NARROW:
        import ml_dtypes  # slow to import

        return as_dtype(getattr(ml_dtypes, name))
    dtype = dtype_of_code(code)
    return np.dtype(dtype, metadata={_QUANTIZED_AS: name}) if name.startswith("q") else dtype


def code_for(dtype: DType) -> int:
    """Returns the DataType with which a checkpoint holds the dtype."""
    code = dtype.metadata and CODES.get(dtype.metadata.get(_QUANTIZED_AS, ""))
    return code if code and dtype == dtype_for(code) else _plain_code_for(dtype)


@functools.lru_cache(maxsize=64)  # NumPy works out a dtype's name anew each time
def _plain_code_for(dtype: DType) -> int:
    if (code := CODES.get(dtype_name(dtype))) is None:
        raise TypeError(f"a checkpoint cannot hold the dtype {dtype}")
    return code
