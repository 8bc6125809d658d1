"""The safetensors format.

The safetensors library does the writing. It reads only mapped local files or whole buffers, so
feedline parses the header itself, into pieces like those of the other formats.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.checkpoint.errors import blaming
from feedline.checkpoint.tensors.boxes import Shape, is_too_large
from feedline.checkpoint.tensors.slices import as_shape
from feedline.checkpoint.tensors.stored import Listing, Piece, StoredTensor
from feedline.checkpoint.tensors.values import Destination, check_raw_size, read_raw
from feedline.formats.proto.data_types import DATA_TYPES, code_for, dtype_for, type_name
from feedline.io.atomic import AtomicFile
from feedline.io.file import File
from feedline.io.ranges import CheckedRange, Source
from feedline.spec.dtypes import Array

SUFFIX = ".safetensors"

_SIZE_BYTES = 8
_LARGEST_HEADER = 100_000_000  # the format's own limit
_METADATA = "__metadata__"
_CODES = {kind.safetensors: code for code, kind in DATA_TYPES.items() if kind.safetensors}


def is_safetensors(head: bytes) -> bool:
    size = int.from_bytes(head[:_SIZE_BYTES], "little")
    return size <= _LARGEST_HEADER and head[_SIZE_BYTES:].startswith(b"{")


def list_safetensors(file: File) -> Listing:
    start = _SIZE_BYTES + int.from_bytes(file.read(0, _SIZE_BYTES), "little")
    if start > file.size:
        raise ValueError("it is cut short, in its header")
    try:
        header = json.loads(str(file.read(_SIZE_BYTES, start - _SIZE_BYTES), "utf-8"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its header is no JSON ({error})") from None
    header.pop(_METADATA, None)
    tensors = []
    for name, entry in header.items():
        with blaming(file.path, name):
            tensors.append(_tensor(file, start, name, entry))
    return Listing(file, tensors, "safetensors")


def check_storable(name: str, array: Array) -> None:
    if name == _METADATA:
        raise ValueError("safetensors keeps that name for itself")
    code = code_for(array.dtype)
    if code not in _CODES.values() and array.dtype.kind not in "iu":  # quantized ones become plain
        raise TypeError(f"safetensors cannot hold {type_name(code)}; leave it out, or save as 'v2'")


def write_safetensors(file: AtomicFile, arrays: Mapping[str, Array]) -> None:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(
            "writing safetensors needs that library: pip install safetensors"
        ) from error
    # The library takes an array's memory as it lies, whatever the strides.
    plain = {
        name: np.asarray(array, array.dtype.newbyteorder("="), order="C")
        for name, array in arrays.items()
    }
    try:
        file.fill(lambda path: safetensors.numpy.save_file(plain, path))
    except safetensors.SafetensorError as error:
        raise OSError(f"safetensors could not write the file: {error}") from error


def _tensor(file: File, data_start: int, name: str, entry: Any) -> StoredTensor:
    try:
        shape, code = as_shape(entry["shape"]), _CODES.get(entry["dtype"], 0)
        start, end = as_shape(entry["data_offsets"])
    except (KeyError, TypeError, ValueError):
        raise ValueError("its entry needs a dtype, a shape and two offsets") from None
    if is_too_large(shape):
        raise ValueError("its shape is too large")
    if data_start + end > file.size:
        raise ValueError(f"it is cut short, at {file.size} bytes of {data_start + end}")
    if (dtype := dtype_for(code)) is not None:
        check_raw_size(end - start, math.prod(shape), dtype)
    piece = _WholePiece(file, shape, data_start + start, end - start)
    return StoredTensor(name, code, shape, [piece], file.path)


class _WholePiece(Piece):
    has_checksum = False

    def __init__(self, file: File, shape: Shape, start: int, size: int) -> None:
        super().__init__(file, (None,) * len(shape), shape)
        self._start, self._size = start, size

    @property
    def span(self) -> tuple[int, int]:
        return self._start, self._size

    def check_size(self, tensor: StoredTensor) -> None:
        """Does nothing, since the sizes were checked on opening."""

    def read(
        self, tensor: StoredTensor, destination: Destination, threads: int, fetched: Source | None
    ) -> None:
        read_raw(CheckedRange(fetched or self.listed_in, *self.span), destination, threads)
