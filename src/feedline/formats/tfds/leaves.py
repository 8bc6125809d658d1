"""Decodes the values that an Example stores for a TFDS feature."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from feedline.formats.example.features import Feature, FixedLenFeature, RaggedFeature
from feedline.formats.records.record_file import MAX_RECORD_BYTES
from feedline.formats.tfds.features import FLAT_VALUES, ROW_LENGTHS, Codec, Leaf, Shape
from feedline.formats.tfds.pixels import decode_pixels, fits
from feedline.io.signatures import zlib_ng
from feedline.spec.arrays import object_array
from feedline.spec.dtypes import STRING, Array, DType
from feedline.spec.specs import ArraySpec, RaggedTensorSpec, TensorSpec
from feedline.spec.values import RaggedTensor, rows_of, splits_of

# What one record holds under a key.
Stored: TypeAlias = Callable[[str], Array]

_INT64 = np.dtype(np.int64)


def as_encoded(leaf: Leaf) -> Leaf:
    """The leaf with an image's bytes in place of its pixels."""
    is_image = leaf.codec is Codec.IMAGE
    return replace(leaf, dtype=STRING, shape=(), codec=Codec.NONE) if is_image else leaf


class LeafDecoder:
    """Decodes one feature. Its methods raise ValueError, worded to follow the feature's name."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self._has_own_shapes = (
            leaf.codec in (Codec.BYTES, Codec.ZLIB) and leaf.shape.count(None) > 1
        )
        self._key = f"{leaf.key}/value" if self._has_own_shapes else leaf.key
        self._is_nested = len(leaf.lengths) > 1
        self.values_key = self._flat(self._key)
        is_plain = leaf.codec is Codec.NONE and not leaf.is_optional and not self._is_nested
        # Whether a whole column of the feature needs only parsing and a cast.
        self.is_fixed = is_plain and None not in (*leaf.lengths, *leaf.shape)

    def features(self) -> dict[str, Feature]:
        leaf = self.leaf
        stored = _stored_dtype(leaf.dtype) if leaf.codec is Codec.NONE else STRING
        if self.is_fixed:
            return {leaf.key: FixedLenFeature((*leaf.lengths, *leaf.shape), stored)}
        dtypes = {self.values_key: stored}
        dtypes |= {f"{self._key}{ROW_LENGTHS}{at}": _INT64 for at in range(len(leaf.lengths) - 1)}
        if self._has_own_shapes:
            dtypes[self._flat(f"{leaf.key}/shape")] = _INT64
        return {key: RaggedFeature(dtype) for key, dtype in dtypes.items()}

    def spec(self) -> ArraySpec:
        leaf = self.leaf
        shape = (*leaf.lengths, *leaf.shape)
        rank = max((at for at, length in enumerate(leaf.lengths) if length is None), default=0)
        if not rank:
            return TensorSpec(shape, leaf.dtype)
        return RaggedTensorSpec((None,) * (rank + 1) + shape[rank + 1 :], leaf.dtype, rank)

    def cast(self, stored: Array) -> Array:
        return stored.astype(self.leaf.dtype, copy=False)

    def decode(self, stored: Stored, by_step: bool = False) -> Any:
        """One record's value, from what it holds under the keys of `features`.

        With `by_step` its rows will be taken one at a time, so their shapes may differ.
        """
        leaf, values = self.leaf, stored(self.values_key)
        if self.is_fixed:
            return self.cast(values)
        if leaf.is_optional and not len(values) and not leaf.lengths:
            return _unwrapped(_absent(leaf))
        if leaf.codec is Codec.NONE and not self._is_nested:
            return _unwrapped(_reshaped(self.cast(values), (*leaf.lengths, *leaf.shape)))
        if leaf.codec is Codec.NONE:
            items = _reshaped(self.cast(values), (None, *leaf.shape))
        else:
            shapes = self._shapes(stored, len(values))
            decoded = [self.decode_item(*item) for item in zip(values, shapes, strict=True)]
            if not leaf.lengths and len(decoded) == 1:
                return _unwrapped(decoded[0])
            if by_step and len({item.shape for item in decoded}) > 1:
                steps = self._nest(object_array(decoded), stored)
                rows = rows_of(steps) if isinstance(steps, RaggedTensor) else steps
                return object_array([*map(self._stack_within, rows)]) if self._is_nested else steps
            items = self._stack(decoded)
        return self._nest(items, stored)

    def decode_item(self, encoded: bytes, shape: Shape) -> Array:
        leaf = self.leaf
        if leaf.codec is Codec.IMAGE:
            return decode_pixels(encoded, leaf)
        data = _inflate(encoded) if leaf.codec is Codec.ZLIB else encoded
        if leaf.dtype == STRING or len(data) % leaf.dtype.itemsize:
            raise ValueError(f"has {len(data)} bytes, which are no values of {leaf.dtype}")
        return _reshaped(np.frombuffer(bytearray(data), leaf.dtype), shape)

    def _flat(self, key: str) -> str:
        return key + FLAT_VALUES if self._is_nested else key

    def _shapes(self, stored: Stored, count: int) -> list[Shape]:
        if not self._has_own_shapes:
            return [self.leaf.shape] * count
        sizes = stored(self._flat(f"{self.leaf.key}/shape"))
        declared = self.leaf.shape
        shapes: list[Shape] = list(map(tuple, _reshaped(sizes, (count, len(declared))).tolist()))
        for shape in shapes:
            if not fits(shape, declared):
                raise ValueError(f"has the shape {list(shape)}, but should have {list(declared)}")
        return shapes

    def _stack(self, items: list[Array]) -> Array:
        if not items:
            return np.empty((0, *[size or 0 for size in self.leaf.shape]), self.leaf.dtype)
        if len(shapes := list(dict.fromkeys(item.shape for item in items))) > 1:
            way_out = (
                "pass decode_images=False, and decode each yourself"
                if self.leaf.codec is Codec.IMAGE
                else "read the shards with TFRecordDataset, and decode each yourself"
            )
            raise ValueError(
                f"has items of the shapes {list(shapes[0])} and {list(shapes[1])}, which make no "
                f"one array; {way_out}. With steps='dataset', an episode's steps may differ"
            )
        return np.stack(items)

    def _stack_within(self, step: Array | RaggedTensor) -> Array | RaggedTensor:
        """Turns one step's items, which are held as objects, into axes."""
        if isinstance(step, RaggedTensor):
            return RaggedTensor(self._stack_within(step.values), step.row_splits)
        items = self._stack(list(step.flat))
        return items.reshape(*step.shape, *items.shape[1:])

    def _nest(self, items: Array, stored: Stored) -> Any:
        """Nests the items: inner sequences of a fixed length become axes, and others are ragged."""
        lengths = self.leaf.lengths
        value: Array | RaggedTensor = items
        for at in reversed(range(1, len(lengths))):
            rows = stored(f"{self._key}{ROW_LENGTHS}{at - 1}")
            is_outside = (rows < 0) | (rows > len(value))
            if is_outside.any() or rows.sum() != len(value):
                raise ValueError(f"has {len(value)} item(s), but the row lengths {rows}")
            if (length := lengths[at]) is not None and (rows != length).any():
                raise ValueError(f"should have rows of {length}, but has the row lengths {rows}")
            if length is not None and isinstance(value, np.ndarray):
                value = value.reshape(len(rows), length, *value.shape[1:])
            else:
                value = RaggedTensor(value, splits_of(rows))
        if (wanted := lengths[0] if lengths else 1) not in (None, len(value)):
            raise ValueError(f"has {len(value)} item(s), but should have {wanted}")
        return value


def _stored_dtype(dtype: DType) -> DType:
    if dtype == STRING:
        return STRING
    return _INT64 if dtype.kind in "biu" else np.dtype(np.float32)


def _unwrapped(array: Array) -> Any:
    return array if array.ndim else array[()]


def _absent(leaf: Leaf) -> Array:
    """What TFDS gives for an optional feature that is not there."""
    dtype = leaf.dtype
    if dtype.kind in "Ob":
        filler: Any = b"" if dtype == STRING else False
    elif dtype.kind in "iu":
        filler = np.iinfo(dtype).min
    elif dtype == np.float64 and leaf.codec is Codec.NONE:
        filler = -np.inf  # TFDS parses it as a float32, in which the lowest float64 overflows
    else:
        import ml_dtypes  # which knows bfloat16 too

        filler = ml_dtypes.finfo(dtype).min  # type: ignore[no-untyped-call]
    shape = [size or 0 for size in leaf.shape]
    if math.prod(shape) * dtype.itemsize > MAX_RECORD_BYTES:
        raise ValueError(f"is missing, and filling in its shape {shape} would take over 2 GiB")
    return np.full(shape, filler, dtype)


def _reshaped(values: Array, shape: Shape) -> Array:
    known = math.prod(size for size in shape if size is not None)
    if None in shape and not len(values):
        return values.reshape([size or 0 for size in shape])
    if shape.count(None) > 1:
        raise ValueError(
            f"has {len(values)} value(s), but no record of how they fill the shape {list(shape)}, "
            "so TFDS cannot read it either; read the shards with TFRecordDataset, and parse it as "
            "a VarLenFeature"
        )
    is_whole = len(values) == known if None not in shape else known and not len(values) % known
    if not is_whole or any(size and size < 0 for size in shape):
        raise ValueError(f"has {len(values)} value(s), which do not make the shape {list(shape)}")
    return values.reshape([-1 if size is None else size for size in shape])


def _inflate(encoded: bytes) -> bytes:
    inflater = zlib_ng.decompressobj()
    try:
        data: bytes = inflater.decompress(encoded, MAX_RECORD_BYTES)
    except zlib_ng.error as error:
        raise ValueError(f"is not zlib data ({error})") from None
    if not inflater.eof:
        raise ValueError("has zlib data that is cut short, or inflates to over 2 GiB")
    return data
