"""The two ways to take rows by index from a `FileReader`'s files."""

from __future__ import annotations

import contextlib
import resource
from dataclasses import replace
from typing import TYPE_CHECKING

from feedline.engine.data.block import Block, concatenate
from feedline.engine.state.marks import START
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.records.record_index import Index, stale_index
from feedline.io.names import is_url
from feedline.io.passes import PassStorage
from feedline.readers.custom.custom_file import CustomFile
from feedline.runtime.background import concurrently
from feedline.runtime.scope import Scope
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.readers.custom.files import CustomFiles

# The readers that stay open may use this part of the process's descriptors, at two for each.
_DESCRIPTORS_FOR_A_READER = 8
_MOST_KEPT = 4096
# A reader may look a little past a row, to see that it has ended.
_LOOK_AHEAD_BYTES = 16 << 10


class OpenReaders:
    """Takes rows with the reader's own `take`. Readers stay open, since opening may be slow."""

    def __init__(self, plan: CustomFiles, options: ReadOptions, scope: Scope) -> None:
        self._plan, self._options, self._scope = plan, options, scope
        self._kept: dict[int, CustomFile] = {}
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = min(limit // _DESCRIPTORS_FOR_A_READER, _MOST_KEPT) if limit > 0 else _MOST_KEPT
        self._most = max(1, most // plan.purpose.side_by_side)
        # A file closes with its last reference, so one that is being read is not closed under it.
        scope.on_stop(self._kept.clear)

    def take(self, number: int, rows: Indices, threads: int) -> Block:
        self._scope.check()
        file = self._kept.get(number) or self._plan.open_file(number, self._options, START)
        file.contents.threads = threads
        block = self._plan.to_block(file, file.take(rows))
        # Requests visit the files in turn, so dropping the oldest would keep none long enough.
        if (len(self._kept) < self._most or file.contents.has_copy) and not self._scope.stopped:
            self._kept[number] = file
        return block


class RowsAtOffsets:
    """Takes each row by opening a reader at the position that the index has for it."""

    def __init__(self, plan: CustomFiles, storage: PassStorage, index: Index) -> None:
        self._plan, self._storage, self._index = plan, storage, index
        self._offsets: dict[int, Indices] = {}

    def take(self, number: int, rows: Indices, threads: int) -> Block:
        plan, path = self._plan, self._plan.paths[number]
        if (known := self._offsets.get(number)) is None:
            if (known := self._index.offsets(path)) is None:
                raise stale_index(path)
            self._offsets[number] = known
        offsets, usual = known, replace(plan.options, storage=self._storage)

        def read(row: int) -> Block:
            start, end = offsets[row : row + 2].tolist()
            options = usual
            if is_url(path):  # so that one request fetches the row, and little else
                light = self._storage.lightly(max(end - start, 0) + _LOOK_AHEAD_BYTES)
                options = replace(usual, storage=light)
            place = {"offset": row, "position": start if row else None, "plain": True}
            with contextlib.closing(plan.open_file(number, options, place)) as file:
                scan = file.scan(1, None, 1)
                if not file.early_end and file.position != end:
                    raise stale_index(path)
                return plan.to_block(file, scan)

        return concatenate(concurrently(read, rows.tolist(), threads))
