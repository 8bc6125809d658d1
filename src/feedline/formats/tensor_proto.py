"""Arrays as serialized TensorProtos, and as raw bytes."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.errors import ParseError, add_label
from feedline.formats.protobuf import delimited, fields_of, number_field, read_varint
from feedline.formats.record_file import MAX_RECORD_BYTES
from feedline.formats.serialized import as_record, as_strings
from feedline.spec.arguments import flag, integer
from feedline.spec.arrays import object_array, to_array
from feedline.spec.dtypes import STRING, Array, DType, as_dtype, dtype_name


class _Type(NamedTuple):
    name: str
    field: int  # of the TensorProto, for its values one by one


_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8
_RAW_FIELDS = {5, 6, 9, 12}  # the others hold varints
# By TensorFlow's DataType. A name's first entry is the one that is written.
_TYPES = {
    1: _Type("float32", 5),
    2: _Type("float64", 6),
    3: _Type("int32", 7),
    4: _Type("uint8", 7),
    5: _Type("int16", 7),
    6: _Type("int8", 7),
    7: _Type("string", _STRINGS),
    8: _Type("complex64", 9),
    9: _Type("int64", 10),
    10: _Type("bool", 11),
    14: _Type("bfloat16", 13),
    17: _Type("uint16", 7),
    18: _Type("complex128", 12),
    19: _Type("float16", 13),
    22: _Type("uint32", 16),
    23: _Type("uint64", 17),
    # Quantized.
    11: _Type("int8", 7),
    12: _Type("uint8", 7),
    13: _Type("int32", 7),
    15: _Type("int16", 7),
    16: _Type("uint16", 7),
}
_CODES = {kind.name: code for code, kind in reversed(_TYPES.items())}


def serialize_tensor(tensor: Any, name: str | None = None) -> bytes:
    """An array, a list or a scalar as a serialized TensorProto, as `tf.io.serialize_tensor` gives.

    Raises:
        TypeError: TensorFlow has no such dtype, or an object is no string.
    """
    array = to_array(tensor)
    if (code := _CODES.get(dtype_name(array.dtype))) is None:
        raise TypeError(f"a TensorProto cannot hold the dtype {array.dtype}")
    shape = b"".join(delimited(2, number_field(1, size)) for size in array.shape)
    pieces = [number_field(_DTYPE, code), delimited(_SHAPE, shape)]
    if array.dtype == STRING:
        pieces += [delimited(_STRINGS, as_record(item, "each object")) for item in array.flat]
    elif array.size:
        native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        pieces.append(delimited(_CONTENT, native.tobytes()))
    return b"".join(pieces)


def parse_tensor(serialized: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The array or scalar in a serialized TensorProto, as `tf.io.parse_tensor` gives it.

    Args:
        serialized: One `bytes`.
        out_type: The dtype that it must have. None takes any.
        name: A name for this call, for errors.

    Raises:
        ParseError: The bytes are no TensorProto, or it has another dtype.
    """
    data = memoryview(as_record(serialized, "a serialized tensor"))
    wanted = None if out_type is None else as_dtype(out_type)
    try:
        array = _read_tensor(data)
    except ValueError as reason:
        error = ParseError(f"the bytes are not a tensor that serialize_tensor could give: {reason}")
    else:
        if wanted is None or array.dtype == wanted:
            return array[()] if not array.ndim else array
        found = dtype_name(array.dtype)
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
    if dtype == STRING or dtype_name(dtype) not in _CODES:
        raise TypeError(f"out_type must be a dtype of numbers, not {dtype_name(dtype)}")
    if fixed_length is not None:
        size = integer(fixed_length, "fixed_length", 1)
        strings = tuple(string[:size].ljust(size, b"\0") for string in strings)
    else:
        size = len(strings[0]) if strings else 0
    if problem := _why_not_raw(strings, size, dtype):
        error = ParseError(problem)
        add_label(error, name)
        raise error
    array = _from_raw(bytearray().join(strings), dtype)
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


def _from_raw(data: bytearray, dtype: DType) -> Array:
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def _read_tensor(data: memoryview) -> Array:
    fields: defaultdict[int, list[memoryview]] = defaultdict(list)
    for number, contents in fields_of(data):
        fields[number].append(contents)
    code = read_varint(fields[_DTYPE][-1])[0] if fields[_DTYPE] else 0
    if code not in _TYPES:
        raise ValueError(f"its DataType is {code}, which is none of numbers or strings")
    dtype, shape = as_dtype(_TYPES[code].name), _read_shape(memoryview(b"".join(fields[_SHAPE])))
    count = math.prod(shape)
    if fields[_CONTENT] and (content := fields[_CONTENT][-1]):
        if dtype == STRING:
            return _split_strings(content, count).reshape(shape)
        if len(content) != count * dtype.itemsize:
            raise ValueError(f"it has {len(content)} bytes for {dtype.name} of the shape {shape}")
        return _from_raw(bytearray(content), dtype).reshape(shape)
    values = _read_listed(fields[_TYPES[code].field], _TYPES[code].field, dtype)
    if len(values) > count or max(count - len(values), 0) * dtype.itemsize > MAX_RECORD_BYTES:
        raise ValueError(f"it has {len(values)} value(s) for the shape {shape}")
    if len(values) < count:  # the last value stands for the rest
        last = values[-1:] if len(values) else np.full(1, b"" if dtype == STRING else 0, dtype)
        values = np.concatenate([values, np.broadcast_to(last, count - len(values))])
    return values.reshape(shape)


def _read_shape(message: memoryview) -> tuple[int, ...]:
    shape = []
    for number, contents in fields_of(message):
        sizes = [0]
        if number == 2:
            sizes += [read_varint(size)[0] for field, size in fields_of(contents) if field == 1]
            shape.append(sizes[-1])
        if sizes[-1] >> 63 or (number == 3 and read_varint(contents)[0]):
            raise ValueError("its shape is not fully known")
    return tuple(shape)


def _read_listed(runs: list[memoryview], field: int, dtype: DType) -> Array:
    if field == _STRINGS:
        return object_array(list(map(bytes, runs)))
    packed = bytearray().join(runs)
    if field in _RAW_FIELDS:
        return np.frombuffer(packed, dtype)
    if (numbers := _kernels.decode_varints(packed)) is None:
        raise ValueError("a number is cut off")
    return numbers.astype(dtype) if dtype.kind in "biu" else numbers.astype(np.uint16).view(dtype)


def _split_strings(content: memoryview, count: int) -> Array:
    """All the lengths come first, and then all the bytes."""
    lengths, at = [], 0
    for _ in range(count):
        length, at = read_varint(content, at)
        lengths.append(length)
    if at + sum(lengths) != len(content):
        raise ValueError("its strings' lengths do not add up")
    return object_array([bytes(content[at : (at := at + length)]) for length in lengths])
