"""Reads V1: a table with a list of its tensors, and a message for each slice."""

import contextlib
import math
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.checkpoint.errors import damage
from feedline.checkpoint.table.reader import TRAILER_BYTES, SortedTable
from feedline.checkpoint.tensors.boxes import Shape, volume
from feedline.checkpoint.tensors.slices import Extents, as_text
from feedline.checkpoint.tensors.stored import (
    SMALL_BYTES,
    Listing,
    Piece,
    StoredTensor,
    WholeTensors,
)
from feedline.checkpoint.tensors.values import Destination, as_integers, read_packed, read_raw
from feedline.checkpoint.versions.messages import check_version, decode_name, slice_key
from feedline.formats.proto.data_types import dtype_for, type_name
from feedline.formats.proto.protobuf import by_number, bytes_in, find_final
from feedline.io.ranges import Source
from feedline.spec.dtypes import STRING, Array, DType

META, DATA = 1, 2
META_TENSORS, META_VERSION = 1, 2
SLICE_NAME, SLICE_EXTENTS, SLICE_VALUES = 1, 2, 3

_HEAD_BYTES = 4 << 10


def is_listed_raw(dtype: DType) -> bool:
    """Whether a TensorProto lists such values as they lie in memory, and not as varints."""
    return dtype.kind in "fc" and dtype.itemsize >= 4


def list_v1(table: SortedTable, header: memoryview) -> Listing:
    path = table.file.path
    whole, others, version = _kernels.list_v1(bytes_in(by_number(header), META))
    check_version(memoryview(version), path)
    tensors = []
    for message in others:
        try:
            code, shape, slices, name = _kernels.parse_v1_entry(message)
        except ValueError as error:
            raise damage(path, error.args[0], decode_name(error.args[1])) from None
        text = decode_name(name)
        pieces: list[Piece] = [_V1Piece(table, text, extents, shape) for extents in slices]
        tensors.append(StoredTensor(text, code, shape, pieces, path))
    return Listing(table.file, tensors, "v1", whole=_V1WholeTensors(table, whole))


class _V1WholeTensors(WholeTensors):
    def __init__(self, table: SortedTable, descriptions: dict[str, tuple[Any, ...]]) -> None:
        super().__init__(descriptions)
        self._table = table

    def tensor(self, name: str) -> StoredTensor:
        code, shape = self.descriptions[name]
        piece = _V1Piece(self._table, name, (None,) * len(shape), shape)
        return StoredTensor(name, code, shape, [piece], self._table.file.path)

    def read_small(self, name: str) -> Array | None:
        array = None if self._table.file.is_remote else self._read(name)
        return None if array is None or self._table.file.has_changed() else array

    def load_small(self) -> dict[str, Array]:
        if self._table.file.is_remote:  # an `Assembly` needs fewer requests
            return {}
        names = sorted(self.descriptions)  # as in the blocks that they share
        arrays = {name: array for name in names if (array := self._read(name)) is not None}
        return {} if not arrays or self._table.file.has_changed() else arrays

    def _read(self, name: str) -> Array | None:
        code, shape = self.descriptions[name]
        dtype, count = dtype_for(code), math.prod(shape)
        if dtype is None or dtype.hasobject or not 0 < count * dtype.itemsize < SMALL_BYTES:
            return None
        with contextlib.suppress(ValueError, FileNotFoundError):
            if span := self._table.find(slice_key(name, (None,) * len(shape))):
                message, array = span.read(), np.empty(shape, dtype)
                if _fill(array.reshape(-1), code, message):
                    return array
        return None


def _fill(vector: Array, code: int, message: memoryview) -> bool:
    """Decodes a slice's message. False unless it has one packed run of just so many values."""
    field = _kernels.listing_field(code)
    if not field or not (start := find_final(message, len(message), (DATA, SLICE_VALUES, field))):
        return False
    values = message[start:]
    if not is_listed_raw(vector.dtype):
        return _kernels.unpack_integers(values, as_integers(vector)) == (len(values), len(vector))
    if len(values) != vector.nbytes:
        return False
    vector.view(np.uint8).data[:] = values
    return True


class _V1Piece(Piece):
    def __init__(self, table: SortedTable, name: str, extents: Extents, shape: Shape) -> None:
        super().__init__(table.file, extents, shape)
        self._table, self._key = table, slice_key(name, extents)

    @property
    def span(self) -> tuple[int, int] | None:
        block = self._table.block_of(self._key)
        return None if block is None else (block.offset, block.size + TRAILER_BYTES)

    def is_divisible(self, tensor: StoredTensor) -> bool:
        return (dtype := dtype_for(tensor.code)) is not None and is_listed_raw(dtype)

    def check_size(self, tensor: StoredTensor) -> None:
        if not _kernels.listing_field(tensor.code):
            raise ValueError(f"V1 has no way to store {type_name(tensor.code)}")
        if (block := self._table.block_of(self._key)) is None:
            raise self._absent()
        dtype, count = dtype_for(tensor.code), volume(self.box)
        least = dtype.itemsize if dtype is not None and is_listed_raw(dtype) else 1
        if not self._table.can_hold(block, count * least):
            raise ValueError(f"it claims {count} values in a block of {block.size} bytes")

    def read(
        self, tensor: StoredTensor, destination: Destination, threads: int, fetched: Source | None
    ) -> None:
        if (span := self._table.find(self._key, fetched)) is None:
            raise self._absent()
        head = span.peek(len(self._key) + _HEAD_BYTES)
        path = DATA, SLICE_VALUES, _kernels.listing_field(tensor.code)
        start = None if destination.dtype == STRING else find_final(head, span.size, path)
        if start is None:  # strings, or numbers that are not in one packed run
            values = bytes_in(by_number(bytes_in(by_number(span.read()), DATA)), SLICE_VALUES)
            vector = _kernels.decode_values(
                values, tensor.code, destination.dtype, destination.count
            )
            destination.put(self.box, vector)
        elif is_listed_raw(destination.dtype):
            read_raw(span.after(head[:start]), destination, threads)
        else:
            read_packed(span.after(head[:start]), destination)

    def _absent(self) -> ValueError:
        return ValueError(f"it lists the slice {as_text(self.extents)!r}, but has no data for it")
