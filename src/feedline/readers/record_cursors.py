"""The cursors that read files of records: in the consumer's thread, and ahead of it."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING

from feedline._kernels import Stopwatch
from feedline.engine.cursors.cursor import Cursor, Picked, pick_from
from feedline.engine.cursors.meters import current_meter
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.prefetcher import Prefetcher
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.state.marks import START, Mark
from feedline.formats.records.record_file import NO_POSITIONS, OpenRecords
from feedline.io.passes import PassStorage
from feedline.runtime.threads import TaskQueue
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.readers.records import RecordFiles

_LARGEST_COUNT = 1 << 62
# Reading ahead begins once so much has been read in a row, so a peek starts no thread.
_WARM_UP_BYTES = 1 << 20
# It also waits until reading has taken this share of the time. Before a slow consumer, such as
# one that decodes images, threads would gain nothing and still cost memory.
_LEAST_BUSY_SHARE = 0.15
# How many blocks of a plain file are read ahead. A shorter window would need smaller blocks,
# which cost more than the threads save.
_BLOCKS_AHEAD = 3
_MOST_FILES_AHEAD = 8
# A block that is read ahead may have so many rows, since each column costs Python for each block.
_MOST_ROWS = 1 << 14
_MOST_URLS_AHEAD = 16
# A request for so many records, as a shuffle makes, is no peek: fetching ahead begins at once.
_STEADY_COUNT = 4096
# How much of remote files is fetched ahead, once the default buffer has not kept up.
_WIDE_WINDOW_BYTES = 64 << 20
# How much one of very many open files reads at a time, and asks a store for.
_CROWDED_READ_BYTES = 32 << 10
_CROWDED_RANGE_BYTES = 256 << 10


class RecordCursor(Cursor):
    """Reads one file after another.

    Attributes:
        number: The index of the current file.
        stop: The index of the file before which the cursor ends.
        file: The current file, if it has been opened.
        max_bytes: About how much of a file one block may hold.
    """

    def __init__(self, plan: RecordFiles, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._context = context
        self.number: int = mark.get("file", 0)
        self.stop = len(plan.paths)
        self._first = self.number
        self._window_bytes = context.buffer_bytes
        self.max_bytes = plan.block_bytes()
        # With these options, each file is as this pass first saw it.
        self._storage = PassStorage(plan.storage, context.files, context.scope.check)
        buffer_size = plan.options.buffer_size
        if plan.purpose.is_crowded:
            self._storage = self._storage.lightly(plan.options.range_bytes or _CROWDED_RANGE_BYTES)
            buffer_size = buffer_size if buffer_size > 0 else _CROWDED_READ_BYTES
        self._options = replace(plan.options, storage=self._storage, buffer_size=buffer_size)
        self._cold_bytes = _WARM_UP_BYTES
        self.file = plan.open_file(self.number, self._options, mark) if mark.get("offset") else None

    def read(self, n: int) -> Block | None:
        return self._scan(n, None)[0]

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (count := self._scan(n - passed, NO_POSITIONS)[1]):
            passed += count
        return passed

    def pick(self, positions: Indices) -> Picked:
        return self._scan(int(positions[-1]) + 1, positions)

    def mark(self) -> Mark:
        return {"file": self.number, **(self.file.place() if self.file else {})}

    def close(self) -> None:
        if self.file:
            self.file.close()
        self._storage.close()

    def _scan(self, count: int, positions: Indices | None) -> Picked:
        plan, context = self._plan, self._context
        while self.number < self.stop:
            context.scope.check()
            file = self.file = self.file or plan.open_file(self.number, self._options, START)
            if file.is_remote and (self._cold_bytes <= 0 or count >= _STEADY_COUNT):
                self._fetch_ahead(file)
            scan = file.scan(min(count, _LARGEST_COUNT), positions, self.max_bytes)
            if file.early_end or (file.window and file.window.is_cut_short):
                context.report(Loss())
            may_go_unseen = plan.purpose.shard_follows or not scan.errors
            if file.early_end and may_go_unseen and not context.status.restoring:
                plan.warn_of_loss(str(file.early_end))
            if self._cold_bytes > 0 and file.is_remote:
                self._cold_bytes -= _WARM_UP_BYTES // 2 if file.ended else scan.records.nbytes
            if file.ended:
                file.close()
                self.file = None
                self.number += 1
            if scan.passed:
                return (plan.to_block(file, scan) if scan.records else None), scan.passed
        return None, 0

    def _fetch_ahead(self, file: OpenRecords) -> None:
        """Keeps several requests under way, for this file and the next, to hide their latency."""
        plan, context = self._plan, self._context
        if context.status.restoring or not plan.purpose.may_read_ahead:
            return
        # The more files have been read, the more are likely to be wanted.
        count = min(1 + self.number - self._first, _MOST_URLS_AHEAD)
        if file.gains_from_a_thread and plan.reads_ahead():
            count = 0  # `FilesAheadCursor` opens the next files itself
        if self._storage.has_waited and not context.options.buffer_bytes:
            self._window_bytes = _WIDE_WINDOW_BYTES
        following = plan.whole_files(self.number + 1, min(self.number + 1 + count, self.stop))
        self._storage.fetch_ahead(following, self._window_bytes, self._options.range_bytes)


class FilesAheadCursor(Cursor):
    """Reads files with the help of the runtime's threads, once reading goes on steadily.

    The threads read and check the next stretches of a plain TFRecord file. A compressed file, or
    a `FileReader`'s, can only be read in order, so they read it and the next few into buffers.
    """

    def __init__(self, plan: RecordFiles, context: OpenContext, cursor: RecordCursor) -> None:
        self._plan = plan
        self._context = context
        self._direct = cursor
        self._cold_bytes = _WARM_UP_BYTES
        self._opened_at = perf_counter()
        self._reading_seconds = 0.0
        self._needs_help = False
        # A cursor for each file that threads are reading. They take the place of `_direct`.
        self._ahead: deque[Prefetcher] = deque()
        self._next_file = 0

    def read(self, n: int) -> Block | None:
        while self._ahead:
            if block := self._ahead[0].read(n):
                return block
            self._next()
        block = self._direct.read(n) if self._needs_help else self._read_and_judge(n)
        if self._cold_bytes > 0:
            self._cold_bytes -= block.nbytes() if block else 0
        elif (
            self._needs_help and (file := self._direct.file) and not self._context.status.restoring
        ):
            self._start_next_files() if file.gains_from_a_thread else self._read_stretches(file)
        return block

    def skip(self, n: int) -> int:
        passed = 0
        self._cold_bytes = _WARM_UP_BYTES
        while self._ahead:
            passed += self._ahead[0].skip(n - passed)
            if passed == n:
                return n
            self._next()
        return passed + self._direct.skip(n - passed)

    def pick(self, positions: Indices) -> Picked:
        self._cold_bytes = _WARM_UP_BYTES
        if self._ahead:
            return pick_from(self.read(int(positions[-1]) + 1), positions)
        return self._direct.pick(positions)

    def mark(self) -> Mark:
        return (self._ahead[0] if self._ahead else self._direct).mark()

    def close(self) -> None:
        for cursor in self._ahead or [self._direct]:
            cursor.close()

    def _read_and_judge(self, n: int) -> Block | None:
        start = perf_counter()
        block = self._direct.read(n)
        end = perf_counter()
        self._reading_seconds += end - start
        is_busy = self._reading_seconds >= _LEAST_BUSY_SHARE * (end - self._opened_at)
        self._needs_help = is_busy and self._cold_bytes <= 0
        return block

    @cached_property
    def _cores(self) -> int:
        return self._context.scope.runtime.cpu.size

    @cached_property
    def _queue(self) -> TaskQueue:
        runtime = self._context.scope.runtime
        return runtime.queue(self._cores, runtime.storage)

    def _read_stretches(self, file: OpenRecords) -> None:
        window = min(_BLOCKS_AHEAD * self._plan.block_bytes(), self._context.buffer_bytes)
        # A larger block would overtake the threads.
        self._direct.max_bytes = max(1, window // _BLOCKS_AHEAD)
        # Each task goes on while stretches are waiting, and this thread reads those that are left.
        for task in file.read_ahead(window)[: self._cores]:
            if self._queue.has_waiting or not self._queue.submit(partial(self._watch.call, task)):
                break

    @cached_property
    def _watch(self) -> Stopwatch:
        return current_meter().pool

    def _start_next_files(self) -> None:
        self._next_file = self._direct.number + 1
        self._add(self._direct)
        self._top_up()

    def _next(self) -> None:
        """Goes on from a file that has ended. After a skip, no further one is read ahead."""
        self._ahead.popleft().close()
        if self._cold_bytes <= 0:
            self._top_up()
        if not self._ahead:
            self._direct = RecordCursor(self._plan, self._context, {"file": self._next_file})

    def _top_up(self) -> None:
        while len(self._ahead) < self._files_ahead and self._next_file < len(self._plan.paths):
            self._add(RecordCursor(self._plan, self._context, {"file": self._next_file}))
            self._next_file += 1

    @property
    def _files_ahead(self) -> int:
        return min(self._cores, _MOST_FILES_AHEAD)

    @property
    def _bytes_for_a_file(self) -> int:
        """Each file gets the default buffer, but a buffer that the user chose is for them all."""
        context = self._context
        return context.buffer_bytes // (self._files_ahead if context.options.buffer_bytes else 1)

    @cached_property
    def _sizer(self) -> BlockSizer:
        """The files share one sizer, or each would start again with blocks of one element."""
        return BlockSizer.for_buffer(self._bytes_for_a_file, is_native=True, largest=_MOST_ROWS)

    def _add(self, cursor: RecordCursor) -> None:
        cursor.stop = cursor.number + 1
        timed, max_bytes = self._watch.watch(cursor), self._bytes_for_a_file
        prefetcher = Prefetcher(
            lambda _: timed, self._context, sys.maxsize, max_bytes, self._queue, self._sizer
        )
        self._ahead.append(prefetcher)
        prefetcher.start()
