"""Reads many short runs of a file, those that lie close together with one call or request."""

import itertools

import numpy as np

from feedline import _kernels
from feedline.io.file import File
from feedline.io.ranges import Source
from feedline.io.stores.local import read_through
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices

# Reading over a gap of this size costs less than another system call, or another request.
_LOCAL_GAP_BYTES = 1 << 10
_REMOTE_GAP_BYTES = 64 << 10


class Window(Source):
    """A range of a file that was fetched at once. It is read by the file's own offsets."""

    def __init__(self, file: File, start: int, size: int) -> None:
        self._start, self._data = start, file.read(start, size)

    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        buffer[:] = self._data[offset - self._start :][: len(buffer)]
        return _kernels.crc32c(buffer, crc)


def clusters(file: File, starts: Indices, sizes: Indices) -> list[slice]:
    """Divides runs, in the order of their starts, into those that are best fetched together.

    A cluster reaches from its first run's start to its last run's end.
    """
    if not len(starts):
        return []
    gaps = starts[1:] - starts[:-1] - sizes[:-1]
    chunks = (starts - starts[0]) // file.chunk_bytes
    most = _REMOTE_GAP_BYTES if file.is_remote else _LOCAL_GAP_BYTES
    cuts = np.flatnonzero((gaps < 0) | (gaps > most) | (chunks[1:] != chunks[:-1])) + 1
    return [slice(*pair) for pair in itertools.pairwise([0, *cuts.tolist(), len(starts)])]


def gather(file: File, starts: Indices, sizes: Indices, buffer: memoryview, threads: int) -> None:
    """Fills the buffer with the runs. Raises ValueError if the file is too short."""
    if len(starts) == 1:
        file.read_into(int(starts[0]), buffer)
    elif file.is_remote:
        _fetch_runs(file, starts, sizes, buffer, threads)
    elif len(starts):
        _read_runs(file, starts, sizes, buffer)


def _fetch_runs(
    file: File, starts: Indices, sizes: Indices, buffer: memoryview, threads: int
) -> None:
    ends = np.cumsum(sizes)

    def fetch(runs: slice) -> None:
        first, last = runs.start, runs.stop - 1
        data = file.read(int(starts[first]), int(starts[last] + sizes[last] - starts[first]))
        part = buffer[ends[first] - sizes[first] : ends[last]]
        _kernels.copy_runs(data, starts[runs] - starts[first], sizes[runs], part)

    # The buffer may be the caller's `out`, which no thread may write to after the call.
    concurrently(fetch, clusters(file, starts, sizes), threads, patient=True)


def _read_runs(file: File, starts: Indices, sizes: Indices, buffer: memoryview) -> None:
    if not read_through(file.path, _kernels.read_runs, starts, sizes, buffer, _LOCAL_GAP_BYTES):
        raise ValueError(f"it is cut short, before byte {starts[-1] + sizes[-1]}")
