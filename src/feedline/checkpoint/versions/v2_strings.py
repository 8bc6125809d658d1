"""Reads V2's strings, which are stored as their lengths, a checksum of those, and their bytes."""

import numpy as np

from feedline import _kernels
from feedline.checkpoint.tensors.boxes import index_of, shape_of
from feedline.checkpoint.tensors.scattered import gather
from feedline.checkpoint.tensors.values import Destination, Varints
from feedline.formats.proto.protobuf import varint
from feedline.io.file import File
from feedline.io.ranges import CheckedRange
from feedline.spec.dtypes import Array

_CHECKSUM_BYTES = 4


def sum_lengths(lengths: Array, is_big_endian: bool = False) -> int:
    """Returns the CRC of strings' lengths, each as four bytes, or as eight if it needs them."""
    order = ">" if is_big_endian else "<"
    if lengths.max(initial=0) < 2**32:
        return _kernels.crc32c(lengths.astype(f"{order}u4").view(np.uint8).data)
    spelled = (np.array(n, f"{order}u{4 if n < 2**32 else 8}").tobytes() for n in lengths)
    return _kernels.crc32c(b"".join(spelled))


def read_strings(
    span: CheckedRange, destination: Destination, threads: int, is_big_endian: bool
) -> None:
    if destination.needed != destination.stored and isinstance(span.source, File):
        _read_needed(span.source, span, destination, threads)
        return
    data, lengths = span.peek(span.size), np.zeros(destination.count, np.int64)
    start, found = _kernels.unpack_integers(data, lengths)
    if found < len(lengths) or len(data) - start < _CHECKSUM_BYTES:
        raise ValueError("its strings' lengths are cut off")
    if destination.verifies:
        span.check(_kernels.crc32c(data[start:], sum_lengths(lengths, is_big_endian)))
    strings = _kernels.cut_strings(data[start + _CHECKSUM_BYTES :], lengths)
    destination.put(destination.stored, strings)


def _read_needed(file: File, span: CheckedRange, destination: Destination, threads: int) -> None:
    """Reads all the lengths, which say where each string is, and then only the needed strings."""
    lengths = np.zeros(destination.count, np.int64)
    longest = len(varint(span.size))
    varints = Varints(span._replace(size=min(span.size, longest * len(lengths))))
    varints.read(lengths)
    start, ends = varints.used + _CHECKSUM_BYTES, np.cumsum(lengths)
    # An end is negative once the sum has overflowed.
    if min(lengths.min(), ends.min()) < 0 or start + int(ends[-1]) != span.size:
        raise ValueError("its strings' lengths do not add up")
    shape, index = shape_of(destination.stored), index_of(destination.needed, destination.stored)
    sizes, ends = (each.reshape(shape)[index].flatten() for each in (lengths, ends))
    data, has_bytes = np.empty(sizes.sum(), np.uint8).data, sizes > 0
    gather(file, (span.start + start + ends - sizes)[has_bytes], sizes[has_bytes], data, threads)
    destination.put(destination.needed, _kernels.cut_strings(data, sizes))
