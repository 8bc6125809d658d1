"""Moves a piece's values from a file into a result, and from an array into bytes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from feedline import _kernels
from feedline.checkpoint.tensors.boxes import (
    Box,
    index_of,
    overlap,
    run_length,
    run_starts,
    runs_of,
    shape_of,
    volume,
    whole,
    without_small_gaps,
)
from feedline.checkpoint.tensors.scattered import gather
from feedline.formats.serialized import as_record
from feedline.io.file import File
from feedline.io.ranges import CheckedRange
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Array, DType

# Ctrl-C waits for a call of this size.
_LARGEST_CALL_BYTES = 32 << 20
_COPIED_BYTES = 1 << 20
_LONGEST_VARINT = 10
_BYTES_TO_PLACE_A_RUN = 16
# Values this close are quicker for NumPy to pick out than to gather as runs.
_CLOSE_BYTES = 64

_Result = TypeVar("_Result")


class Destination:
    """Where the values of the `stored` box go: into `out`, which holds the `wanted` box."""

    def __init__(
        self, stored: Box, dtype: DType, wanted: Box, out: Array, is_lent: bool, verifies: bool
    ) -> None:
        self.is_lent = is_lent  # `out` is the caller's: no thread may write to it after the call
        self.stored, self.dtype, self.count = stored, dtype, volume(stored)
        self._wanted, self._out = wanted, out
        self.verifies = verifies
        # What must be read of the piece. One checksum covers all of it.
        self.needed = stored if verifies else overlap(stored, wanted) or stored

    def in_place(self, run: Box) -> Array | None:
        """Returns a flat view of `out` into which `run` can be read directly, if there is one."""
        if run == self._wanted:
            view = self._out
        elif overlap(run, self._wanted) == run:
            view = self._out[index_of(run, self._wanted)]
        else:
            return None
        return view.reshape(-1) if view.flags.c_contiguous and view.dtype == self.dtype else None

    def fill(self, run: Box, read: Callable[[Array], _Result]) -> _Result:
        """Has `read` fill a vector with the values of `run`, and puts the wanted ones in `out`."""
        if (vector := self.in_place(run)) is not None:
            return read(vector)
        vector = np.empty(volume(run), self.dtype)
        result = read(vector)
        self.put(run, vector)
        return result

    def put(self, run: Box, vector: Array) -> None:
        if (common := overlap(run, self._wanted)) is not None:
            values = vector.reshape(shape_of(run))[index_of(common, run)]
            self._out[index_of(common, self._wanted)] = values


def check_raw_size(size: int, count: int, dtype: DType) -> None:
    if size != count * dtype.itemsize:
        raise ValueError(f"it has {size} bytes for {count} value(s) of {dtype.itemsize} each")


def read_raw(
    span: CheckedRange, destination: Destination, threads: int, swapped: bool = False
) -> None:
    """Reads values that are stored as they lie in memory, or with `swapped` bytes."""
    itemsize = destination.dtype.itemsize
    check_raw_size(span.size, destination.count, destination.dtype)
    if destination.needed != destination.stored and isinstance(span.source, File):
        return _read_needed(span.source, span.start, destination, threads, swapped)

    def read(place: int, vector: Array) -> int:
        crc = span.source.read_into(span.start + place * itemsize, _bytes_of(vector))
        if swapped:
            _swap(vector)
        return crc

    run_bytes = span.source.chunk_bytes
    check = span.check if destination.verifies else lambda crc: None
    if span.size <= run_bytes:
        return check(destination.fill(destination.stored, partial(read, 0)))
    if destination.in_place(destination.stored) is not None:
        run_bytes = min(max(run_bytes, span.size // threads + itemsize), _LARGEST_CALL_BYTES)
    runs, total = runs_of(destination.stored, run_bytes // itemsize), 0
    crcs = concurrently(
        lambda run: destination.fill(run[1], partial(read, run[0])),
        runs,
        threads,
        destination.is_lent,
    )
    for (_, run), crc in zip(runs, crcs, strict=True):
        total = _kernels.join_crc32c(total, crc, volume(run) * itemsize)
    return check(total)


def _read_needed(
    file: File, start: int, destination: Destination, threads: int, swapped: bool
) -> None:
    """Reads only the needed values of a raw piece that begins at `start`."""
    stored, itemsize = destination.stored, destination.dtype.itemsize
    needed = without_small_gaps(destination.needed, stored, _CLOSE_BYTES // itemsize)
    length = run_length(needed, stored)
    most = file.chunk_bytes * length // max(length * itemsize, _BYTES_TO_PLACE_A_RUN)
    parts = [part for _, part in runs_of(needed, most)]

    def read(part: Box, vector: Array) -> None:
        places = run_starts(part, stored)
        sizes = np.full(len(places), vector.nbytes // len(places))
        each = max(1, threads // len(parts))
        gather(file, start + places * itemsize, sizes, _bytes_of(vector), each)
        if swapped:
            _swap(vector)

    concurrently(
        lambda part: destination.fill(part, partial(read, part)),
        parts,
        threads,
        destination.is_lent,
    )


def _swap(vector: Array) -> None:
    (vector if vector.dtype.kind == "c" else as_integers(vector)).byteswap(inplace=True)


def read_packed(span: CheckedRange, destination: Destination) -> None:
    """Reads integers, or the bits of small floats, that are stored as varints."""
    varints, last = Varints(span), [axis[-1] for axis in destination.needed if axis]
    for _, run in runs_of(destination.stored, _COPIED_BYTES // destination.dtype.itemsize):
        # A varint is found only by reading those before it, but those after it can be left.
        if destination.needed != destination.stored and [axis.start for axis in run] > last:
            return
        destination.fill(run, varints.read)
    varints.finish(destination.verifies)


class Varints:
    """Decodes the varints at the start of a range, a chunk at a time."""

    def __init__(self, span: CheckedRange) -> None:
        self._span = span
        size = min(span.size, span.source.chunk_bytes) + _LONGEST_VARINT
        self._buffer = np.empty(size, np.uint8).data
        self._waiting = self._buffer[:0]
        self._fetched = self._crc = 0

    @property
    def used(self) -> int:
        """How many bytes have been decoded."""
        return self._fetched - len(self._waiting)

    def read(self, vector: Array) -> None:
        integers = as_integers(vector)
        while len(integers):
            size, count = _kernels.unpack_integers(self._waiting, integers)
            self._waiting, integers = self._waiting[size:], integers[count:]
            if len(integers):
                self._fetch()

    def finish(self, verifies: bool) -> None:
        if self._waiting or self._fetched < self._span.size:
            raise ValueError("it has more values than its shape")
        if verifies:
            self._span.check(self._crc)

    def _fetch(self) -> None:
        kept = len(self._waiting)
        size = min(len(self._buffer) - _LONGEST_VARINT, self._span.size - self._fetched)
        if not size:
            raise ValueError("it has fewer values than its shape")
        self._buffer[:kept] = self._waiting
        self._waiting = self._buffer[: kept + size]
        offset = self._span.start + self._fetched
        self._crc = self._span.source.read_into(offset, self._waiting[kept:], self._crc)
        self._fetched += size


def as_integers(vector: Array) -> Array:
    return vector if vector.dtype.kind in "iu" else vector.view(f"u{vector.dtype.itemsize}")


def vectors_of(array: Array, most_bytes: int = _LARGEST_CALL_BYTES) -> Iterator[Array]:
    """The numbers in row-major order and the machine's byte order, copied only if they must be."""
    dtype, box = array.dtype, whole(array.shape)
    if not _is_as_stored(array):
        most_bytes = min(most_bytes, _COPIED_BYTES)
    for _, run in runs_of(box, most_bytes // dtype.itemsize):
        part = array if run is box else array[index_of(run, box)]
        native = dtype if dtype.isnative else dtype.newbyteorder()
        vector = np.ascontiguousarray(part, native).reshape(-1)
        yield vector.view(np.uint8) != 0 if dtype.kind == "b" else vector


def raw_bytes_of(array: Array) -> Iterable[memoryview]:
    if array.nbytes <= _COPIED_BYTES and _is_as_stored(array):
        return [_bytes_of(array.reshape(-1))]
    return map(_bytes_of, vectors_of(array))


def strings_of(array: Array) -> tuple[list[bytes], Array]:
    """Returns an array's strings, with `str` as UTF-8, and their lengths."""
    strings = array.ravel().tolist()
    if set(map(type, strings)) != {bytes}:
        for item in strings:
            if not isinstance(item, bytes | bytearray | str):
                raise TypeError(
                    f"NumPy has no dtype for this {type(item).__name__}; a checkpoint holds "
                    "numbers and strings, so save its parts as a dict of arrays"
                )
        strings = list(map(as_record, strings))
    return strings, np.fromiter(map(len, strings), np.int64, len(strings))


def _is_as_stored(array: Array) -> bool:
    # A view can make any byte a bool.
    return array.flags.c_contiguous and array.dtype.isnative and array.dtype.kind != "b"


def _bytes_of(vector: Array) -> memoryview:
    return vector.view(np.uint8).data
