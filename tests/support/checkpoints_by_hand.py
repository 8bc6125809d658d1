"""Spells checkpoints byte by byte, in the ways that no writer would, and compares arrays."""

import struct

import cramjam
import ml_dtypes
import numpy as np
from common import masked
from protobuf_by_hand import field, varint

import feedline as fl

# By TensorFlow's names.
V1_TYPES = [
    *("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
]
# A TensorProto can list these, but TensorFlow's V1 does not.
LISTED_TYPES = ["bfloat16", "uint32", "uint64", "qint16", "quint16"]
NARROW_TYPES = [
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"),
    *("int4", "uint4", "int2", "uint2", "float4_e2m1fn"),
]
V2_TYPES = V1_TYPES + LISTED_TYPES + NARROW_TYPES


def sample(kind, shape, seed=0):
    """Random bits, so NaNs and extremes too. A quantized type comes as its plain integers."""
    rng, count = np.random.default_rng(seed), int(np.prod(shape, dtype=int))
    if kind == "string":
        strings = [rng.bytes(size) for size in rng.choice([0, 1, 5, 200], count)]
        return np.array(strings, object).reshape(shape)
    dtype = np.dtype(getattr(ml_dtypes, kind, kind.removeprefix("q")))
    if kind == "bool" or kind in NARROW_TYPES:
        return np.asarray(rng.integers(0, 2, shape).astype(dtype))
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).copy()
    if dtype.kind in "iu":  # varints of every length
        values >>= rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    return values.reshape(shape)


def as_given(kind, array):
    """As TensorFlow spells a quantized array."""
    return array.view([(kind, array.dtype)]) if kind.startswith("q") else array


def same(found, expected):
    if isinstance(expected, dict):
        return list(found) == sorted(expected) and all(same(found[n], expected[n]) for n in found)
    expected = np.asarray(expected)
    if (type(found), found.dtype, found.shape) != (np.ndarray, expected.dtype, expected.shape):
        return False
    if found.dtype == object:
        return found.tolist() == expected.tolist()
    return found.tobytes() == expected.tobytes()


def number(key, value):
    return varint(key << 3) + varint(value)


def shape_field(shape):
    return field(2, *(field(2, number(1, size)) for size in shape))


def slice_field(key, extents):
    axes = (number(1, pair[0]) + number(2, pair[1]) if pair else b"" for pair in extents)
    return field(key, *(field(1, axis) for axis in axes))


def key_of(name, extents):
    """For a plain name, and numbers under 64."""
    numbers = [(0x80 + n) % 256 for pair in extents for n in pair or (0, -1)]
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + name.encode() + b"\0\1" + rank + bytes(numbers)


def block(entries):
    parts = (b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries)
    return b"".join(parts) + struct.pack("<II", 0, 1)


def table(*blocks, snappy=False, edit=lambda contents: contents):
    """Each block is a sorted list of keys and values. `edit` alters one before its checksum."""
    data, index = bytearray(), []

    def append(contents):
        stored = bytes(cramjam.snappy.compress_raw(contents)) if snappy else contents
        stored = edit(stored) + bytes([snappy])
        handle = varint(len(data)) + varint(len(stored) - 1)
        data.extend(stored + masked(stored))
        return handle

    for entries in blocks:
        index.append((entries[-1][0], append(block(entries))))
    handles = append(block([])) + append(block(index))
    return bytes(data) + handles.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def v1_entries(*tensors, version=b"\x08\x01"):
    """Each tensor is a name, a DataType, a shape, and each slice's TensorProto by its extents."""
    meta = [
        field(1, field(1, name.encode()), shape_field(shape), number(3, code), *slices)
        for name, code, shape, pieces in tensors
        for slices in [[slice_field(4, extents) for extents in pieces]]
    ]
    saved = [
        (key_of(name, at), field(2, field(1, name.encode()), slice_field(2, at), field(3, values)))
        for name, _, _, pieces in tensors
        for at, values in pieces.items()
        if values is not None
    ]
    return [(b"", field(1, *meta, field(2, version) if version else b"")), *sorted(saved)]


def v2_header(shards=1, is_big_endian=0, version=b"\x08\x01"):
    return b"", number(1, shards) + number(2, is_big_endian) + field(3, version)


def v2_entry(code, shape, data, offset=0, shard=0, summed=None, size=None):
    place = number(3, shard) + number(4, offset) + number(5, len(data) if size is None else size)
    return number(1, code) + shape_field(shape) + place + b"\x35" + masked(summed or data)


def write_bundle(prefix, entries, data, **how):
    prefix.with_name(prefix.name + ".index").write_bytes(table(entries, **how))
    prefix.with_name(prefix.name + ".data-00000-of-00001").write_bytes(data)
    return prefix


def rows_on_a_url(folder, server, kind, array):
    """A reader of `array` as "w", stored a row to a piece, whose requests `server` sees."""
    with kind(folder / "c") as writer:
        for row in range(len(array)):
            writer.add("w", array.shape, row, array[row])
    return fl.checkpoint.open(f"watched://{folder}/c", storage_options={"server": server})
