"""What the sources of files share that can give any record from its index."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, TypeAlias

import numpy as np

from feedline.engine.data.block import Block, concatenate
from feedline.engine.plan.capabilities import RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, node
from feedline.engine.state.marks import START
from feedline.formats.records.record_file import ReadOptions
from feedline.io.names import is_url
from feedline.io.passes import in_current_pass, once_for_all
from feedline.io.storage import threads_for
from feedline.readers.records import RecordFiles
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices

# Each file that a request touches costs some Python, which so many rows from it repay.
_ROWS_FROM_A_FILE = 64
_MOST_ROWS_AHEAD = 1 << 14

# From a file's number, some of its rows in rising order, and how many threads may fetch them.
TakeFromFile: TypeAlias = Callable[[int, Indices, int], Block]


@node()
class IndexedFiles(RecordFiles, RandomAccess):
    """The base of the file sources that `global_shuffle` can follow, also after `part`.

    Subclasses write `rows` and `file_bounds`. They get a length from their `counts`, and a
    `why_not_indexed` that refuses compressed files.
    """

    @abstractmethod
    def file_bounds(self, context: OpenContext) -> Indices:
        """The index in `rows` of each file's first element, and last the count of all."""

    def cardinality(self, of: CountOf) -> int:
        if not self.may_have_counts() or "_has_no_index" in vars(self.logical):
            return UNKNOWN_CARDINALITY

        def count() -> int:
            counts = self.counts(replace(self.options, storage=in_current_pass(self.storage)))
            return sum(records for records, _ in counts) if counts else UNKNOWN_CARDINALITY

        try:
            total = once_for_all(("count", self.dealing_key()), self.storage, count)
        except OSError:  # `list` asks for a length, and reading will raise this if it matters
            return UNKNOWN_CARDINALITY
        if total < 0 and any(map(is_url, self.paths)):
            vars(self.logical)["_has_no_index"] = True  # so that a store is asked only once
        return total

    def only(self, numbers: Sequence[int]) -> Self:
        """A source of just these files."""
        return replace(self, paths=tuple(self.paths[number] for number in numbers))

    def why_not_indexed(self) -> str | None:
        return once_for_all(("index", self.dealing_key()), self.storage, self._find_packed) or None

    def compression_of(self, number: int, options: ReadOptions) -> str | None:
        with contextlib.closing(self.open_file(number, options, START)) as file:
            return file.compression

    def _find_packed(self) -> str:
        options = replace(self.options.for_a_look(), storage=in_current_pass(self.storage))
        options.storage.statuses(self.paths)  # all at once, which takes one listing

        def reason_for(number: int) -> str | None:
            compression = self.compression_of(number, options)
            return compression and (
                f"{redact_path(self.paths[number])!r} is {compression}-compressed, so it can only "
                "be read from its start. Store it uncompressed"
            )

        reasons = concurrently(reason_for, range(len(self.paths)), threads_for(self.paths))
        return next(filter(None, reasons), "")


def rows_across_files(
    paths: Sequence[str], bounds: Indices, total_bytes: int, take: TakeFromFile
) -> Rows:
    """The rows of files that lie end to end at `bounds`. A request visits each file once."""
    threads, length = threads_for(paths), int(bounds[-1])

    def make(indices: Indices) -> Block:
        distinct, places = np.unique(indices, return_inverse=True)
        cuts = np.searchsorted(distinct, bounds)
        touched = np.flatnonzero(np.diff(cuts)).tolist()
        each = max(1, threads // len(touched))
        blocks = concurrently(
            lambda at: take(at, distinct[cuts[at] : cuts[at + 1]] - bounds[at], each),
            touched,
            threads,
        )
        return concatenate(blocks).take(places)

    ahead = min(_ROWS_FROM_A_FILE * (len(paths) - 1), _MOST_ROWS_AHEAD)
    return Rows(length, make, total_bytes // max(length, 1), max(ahead, 4 * (threads - 1), 1))
