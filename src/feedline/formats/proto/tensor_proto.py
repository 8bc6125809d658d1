"""Arrays as serialized TensorProtos, and as raw bytes."""

from typing import Any

import numpy as np

from feedline import _kernels
from feedline.errors import ParseError, add_label
from feedline.formats.implied import MAX_IMPLIED_BYTES, check_implied_limit, over_implied_limit
from feedline.formats.proto.data_types import PROTO_CODES, code_of_dtype, dtype_of_code
from feedline.formats.proto.protobuf import by_number, delimited, number_field, number_in
from feedline.formats.serialized import as_record, as_strings
from feedline.spec.arguments import flag, integer
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import STRING, Array, DType, as_dtype, dtype_name
from feedline.spec.specs import Shape

_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8


def encode_shape(shape: Shape) -> bytes:
    if shape is None:
        return number_field(3, 1)
    return b"".join(delimited(2, number_field(1, -1 if size is None else size)) for size in shape)


def decode_shape(message: memoryview) -> Shape:
    fields = by_number(message)
    if number_in(fields, 3):
        return None
    sizes = (number_in(by_number(axis), 1) for axis in fields[2])
    return tuple(None if size >> 63 else size for size in sizes)


def serialize_tensor(tensor: Any, name: str | None = None) -> bytes:
    """An array, a list or a scalar as a serialized TensorProto, as `tf.io.serialize_tensor` gives.

    Raises:
        TypeError: TensorFlow has no such dtype, or an object is no string.
    """
    array = to_array(tensor)
    code = code_of_dtype(array.dtype)
    pieces = [number_field(_DTYPE, code), delimited(_SHAPE, encode_shape(array.shape))]
    if array.dtype == STRING:
        pieces += [delimited(_STRINGS, as_record(item, "each object")) for item in array.flat]
    elif array.size:
        native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        pieces.append(delimited(_CONTENT, native.tobytes()))
    return b"".join(pieces)


def parse_tensor(
    serialized: Any,
    out_type: Any = None,
    name: str | None = None,
    *,
    max_implied_bytes: int = MAX_IMPLIED_BYTES,
) -> Any:
    """The array or scalar in a serialized TensorProto, as `tf.io.parse_tensor` gives it.

    Args:
        serialized: One `bytes`.
        out_type: The dtype that it must have. None takes any.
        name: A name for this call, for errors.
        max_implied_bytes: A tensor may list fewer values than its shape has, and the last one
            then fills the rest. This limits how many bytes of the array are filled so.

    Raises:
        ParseError: The bytes are no TensorProto, it has another dtype, or it is over the limit.
    """
    data = as_record(serialized, "a serialized tensor")
    wanted = None if out_type is None else as_dtype(out_type)
    limit = check_implied_limit(max_implied_bytes)
    try:
        code = number_in(by_number(memoryview(data)), _DTYPE)
        dtype = dtype_of_code(code)
        if wanted is None or dtype == wanted:
            return _kernels.decode_tensor(data, (code, dtype, None, False), limit)
    except OverflowError as claim:
        error = ParseError(over_implied_limit(str(claim), limit))
    except ValueError as reason:
        error = ParseError(f"the bytes are not a tensor that serialize_tensor could give: {reason}")
    else:
        found = dtype_name(dtype)
        error = ParseError(
            f"the tensor holds {found} values, but out_type is {dtype_name(wanted)}; pass {found!r}"
        )
    add_label(error, name)
    raise error


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: str | None = None,
) -> Array:
    """The bytes of strings as numbers, along a new last axis, as `tf.io.decode_raw` gives them.

    Args:
        input_bytes: A `bytes`, or a list or array of them.
        out_type: The numbers' dtype.
        little_endian: The byte order of the input.
        fixed_length: How many bytes each string is cut to, or padded to with zeros. Without it, all
            must be equally long.
        name: A name for this call, for errors.

    Raises:
        ParseError: The lengths differ, or are no multiple of the dtype's size.
    """
    strings, shape = as_strings(input_bytes, "each input")
    dtype = as_dtype(out_type)
    if dtype == STRING or dtype_name(dtype) not in PROTO_CODES:
        raise TypeError(f"out_type must be a dtype of numbers, not {dtype_name(dtype)}")
    if fixed_length is not None:
        size = integer(fixed_length, "fixed_length", 1)
    else:
        size = len(strings[0]) if strings else 0
    if problem := _why_not_raw(strings if fixed_length is None else (), size, dtype):
        error = ParseError(problem)
        add_label(error, name)
        raise error
    data = bytearray().join(strings) if fixed_length is None else _join_fitted(strings, size)
    array = _from_raw(data, dtype)
    if not flag(little_endian, "little_endian"):
        array.view(dtype if dtype.kind == "c" else f"u{dtype.itemsize}").byteswap(inplace=True)
    return array.reshape(*shape, size // dtype.itemsize)


def _why_not_raw(strings: tuple[bytes, ...], size: int, dtype: DType) -> str | None:
    if len(set(map(len, strings))) > 1:
        at = next(at for at, string in enumerate(strings) if len(string) != size)
        return (
            f"string {at} has {len(strings[at])} bytes, but the first has {size}; pass "
            "fixed_length, or decode them one by one"
        )
    if size % dtype.itemsize:
        return f"{size} bytes are no multiple of {dtype.itemsize}, the size of {dtype.name}"
    return None


def _join_fitted(strings: tuple[bytes, ...], size: int) -> bytearray | memoryview:
    """Joins the strings, each cut or padded to `size` bytes."""
    if size <= 4096:
        return bytearray().join([string[:size].ljust(size, b"\0") for string in strings])
    # The system gives no memory to pages of zeros that nothing writes to.
    data = np.zeros(len(strings) * size, np.uint8).data
    for at, string in enumerate(strings):
        kept = memoryview(string)[:size]
        data[at * size : at * size + len(kept)] = kept
    return data


def _from_raw(data: bytearray | memoryview, dtype: DType) -> Array:
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
