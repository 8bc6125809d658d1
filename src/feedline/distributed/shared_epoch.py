"""A small record that a process shares with the workers of its DataLoaders."""

from __future__ import annotations

import contextlib
import copy
import fcntl
import json
import multiprocessing.context
import multiprocessing.reduction
import os
import weakref
from collections.abc import Iterator
from typing import Any

from feedline.io.streams import nameless_file


class SharedEpoch:
    """A JSON record of how the next pass starts, shared by a process and its DataLoader workers.

    The record is kept in a nameless file, which forked and spawned processes inherit. Ranks inherit
    the file too, but must not share a record. So each consuming process has its own, which starts
    as a copy of the record of the process that made the file.
    """

    def __init__(self, record: dict[str, Any]) -> None:
        self._adopt(nameless_file(), os.getpid())
        self._write({self._maker: record})

    @contextlib.contextmanager
    def edit(self, consumer: int) -> Iterator[dict[str, Any]]:
        """Locks the file, yields the record of the process `consumer`, and writes it back."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            text = os.pread(self._file, os.fstat(self._file).st_size, 0).decode()
            records = json.JSONDecoder().raw_decode(text)[0]  # a longer text's end may follow
            if str(consumer) not in records:
                records[str(consumer)] = copy.deepcopy(records[str(self._maker)])
            yield records[str(consumer)]
            self._write(records)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.edit(os.getpid()) as record:
            if multiprocessing.context.get_spawning_popen() is None:
                return SharedEpoch, (record,)  # only a spawned process shares the file
        return _inherit, (multiprocessing.reduction.DupFd(self._file), os.getpid())

    def _adopt(self, file: int, maker: int) -> None:
        self._file, self._maker = file, maker
        weakref.finalize(self, os.close, file).atexit = False

    def _write(self, records: dict[Any, Any]) -> None:
        os.pwrite(self._file, json.dumps(records).encode(), 0)


def _inherit(file: Any, maker: int) -> SharedEpoch:
    board = SharedEpoch.__new__(SharedEpoch)
    board._adopt(file.detach(), maker)
    return board
