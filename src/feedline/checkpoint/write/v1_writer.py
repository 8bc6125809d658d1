"""Writes V1."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from feedline import _kernels
from feedline.checkpoint.table.writer import TableWriter
from feedline.checkpoint.tensors.slices import Extents, as_text
from feedline.checkpoint.tensors.values import as_integers, raw_bytes_of, strings_of, vectors_of
from feedline.checkpoint.versions import v1
from feedline.checkpoint.versions.messages import (
    HEADER_KEY,
    WRITTEN_VERSION,
    encode_name,
    encode_slice,
    slice_key,
)
from feedline.checkpoint.write.bundle_files import remove_bundle
from feedline.checkpoint.write.writer import SliceWriter, WrittenTensor, path_to_write
from feedline.formats.proto.data_types import type_name
from feedline.formats.proto.protobuf import delimited, delimiter, number_field
from feedline.formats.proto.tensor_proto import encode_shape
from feedline.io.atomic import AtomicFile, create_atomic
from feedline.io.names import Path
from feedline.io.storage import Storage
from feedline.io.streams import Bytes
from feedline.spec.dtypes import STRING, Array

# Protobuf's limit, less the margin that TensorFlow leaves.
_LARGEST_MESSAGE = 2**31 - 1024
_PACKED_AT_ONCE = 128 << 10


class TensorSliceWriter(SliceWriter):
    """Writes slices of tensors to one V1 file, which appears whole on `finish`, or not at all.

    Use it in a `with` block. If the block raises, or a write fails, nothing appears, and what was
    at `path` stays as it was. A slice can take up to 2 GiB on disk.

    Args:
        path: The file. A V2 checkpoint with this prefix is replaced too.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(self, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__(path_to_write(path), Storage(storage_options))
        self._table = TableWriter(self._check_open())
        self._small_fields: list[bytes] = []  # of the list of tensors

    def _create(self, path: str) -> AtomicFile:
        return create_atomic(path, self._storage)

    def _prepare(self, tensor: WrittenTensor, extents: Extents, data: Array) -> Callable[[], None]:
        if not (field := _kernels.listing_field(tensor.code)):
            raise TypeError(f"V1 cannot hold {type_name(tensor.code)}, but V2 can")
        size, chunks = _listed(data, field)
        head = (
            delimited(v1.SLICE_NAME, encode_name(tensor.name))
            + delimited(v1.SLICE_EXTENTS, encode_slice(extents))
            + delimiter(v1.SLICE_VALUES, size)
        )
        head = delimiter(v1.DATA, len(head) + size) + head
        size += len(head)
        if size > _LARGEST_MESSAGE:
            raise ValueError(
                f"the slice {as_text(extents)!r} is too large for V1: it takes {size} bytes, and "
                f"the limit is {_LARGEST_MESSAGE}; add it in smaller slices, or write V2"
            )
        key = slice_key(tensor.name, extents)
        return lambda: self._table.add(key, size, chain([head], chunks))

    def _add_small(self, name: str, code: int, array: Array) -> bool:
        if not _kernels.listing_field(code):
            return False
        is_raw = v1.is_listed_raw(array.dtype)
        value, field = _kernels.encode_v1_tensor(name.encode(), code, array, is_raw)
        self._table.add_small(slice_key(name, (None,) * array.ndim), value)
        self._small_fields.append(field)
        return True

    def _complete(self, file: AtomicFile) -> None:
        meta = b"".join(delimited(v1.META_TENSORS, _describe(t)) for t in self._tensors.values())
        meta += b"".join(self._small_fields)
        header = delimited(v1.META, meta + delimited(v1.META_VERSION, WRITTEN_VERSION))
        self._table.add(HEADER_KEY, len(header), [header])
        self._table.finish()
        file.commit()
        remove_bundle(self._path, self._storage)


def _describe(tensor: WrittenTensor) -> bytes:
    return b"".join(
        [
            delimited(1, encode_name(tensor.name)),
            delimited(2, encode_shape(tensor.shape)),
            number_field(3, tensor.code),
            *(delimited(4, encode_slice(extents)) for extents in tensor.slices),
        ]
    )


def _listed(data: Array, field: int) -> tuple[int, Iterable[Bytes]]:
    """Returns the size of a TensorProto with only these values, and its bytes, made lazily."""
    if not data.size:
        return 0, []
    if data.dtype == STRING:
        strings, lengths = strings_of(data)
        size = len(strings) + _kernels.packed_size(lengths) + int(lengths.sum())
        return size, _list_strings(strings, field)
    chunks: Iterable[Bytes]
    if v1.is_listed_raw(data.dtype):
        size, chunks = data.nbytes, raw_bytes_of(data)
    else:
        size = sum(_kernels.packed_size(as_integers(vector)) for vector in vectors_of(data))
        vectors = vectors_of(data, _PACKED_AT_ONCE * data.itemsize)
        chunks = (_kernels.pack_integers(as_integers(vector)).data for vector in vectors)
    head = delimiter(field, size)
    return len(head) + size, chain([head], chunks)


def _list_strings(strings: list[bytes], field: int) -> Iterator[bytes]:
    for string in strings:
        yield delimiter(field, len(string))
        yield string
