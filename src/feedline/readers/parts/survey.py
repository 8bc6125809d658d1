"""Looking at a source's files just enough to choose how they are dealt."""

from __future__ import annotations

import contextlib
import itertools
from bisect import bisect_right
from collections.abc import Hashable, Sequence

from feedline.engine.state.marks import START
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions
from feedline.formats.records.text_reader import PlainText, is_named_as_packed
from feedline.io.passes import PassStorage
from feedline.io.storage import threads_for
from feedline.memo import Memo
from feedline.ops.ranks.deals import (
    BalancedDeal,
    CountedDeal,
    CutDeal,
    Deal,
    EvenDeal,
    Piece,
    StretchDeal,
    apportion,
    cut,
)
from feedline.readers.records import RecordFiles
from feedline.runtime.background import concurrently

# The largest size of a compressed file with no record, and of such a file with a header.
_EMPTY_BYTES = 128
_EMPTY_BYTES_WITH_HEADER = 1 << 20

# The deals of the latest files, so that a new epoch need not look into them again.
_deals: Memo[Hashable, Deal] = Memo(32)


def deal_for(files: RecordFiles, storage: PassStorage, count: int) -> Deal:
    """The deal follows from the files' order, sizes and contents, and from their counts."""
    statuses, options = storage.statuses(files.paths), files.for_a_look(storage)

    def by_counts() -> Deal | None:
        if not (counts := files.counts(options)):
            return None
        lengths = [records for records, _ in counts]
        if (cuts := files.cuts(options)) and (deal := CutDeal(lengths, cuts, count)).fills_all:
            return deal
        packed = sum(is_packed and records > 0 for records, is_packed in counts)
        return (CountedDeal if packed >= count else EvenDeal)(lengths, count)

    # An index can come and go while the files stay the same, so its deals are not remembered.
    may_have_index = files.may_have_index()
    if may_have_index and (deal := by_counts()):
        return deal
    if (deal := _deals.get(key := (files.dealing_key(), count, tuple(statuses)))) is None:
        sizes = [status.version.size if status else 1 for status in statuses]
        deal = (None if may_have_index else by_counts()) or _Survey(files, options, sizes).deal(
            count
        )
        _deals[key] = deal
    return deal


class _Survey:
    """Deals files whose counts are unknown."""

    def __init__(self, files: RecordFiles, options: ReadOptions, sizes: list[int]) -> None:
        self._files, self._options, self._sizes = files, options, sizes
        self._threads = threads_for(files.paths)
        self._texts: dict[int, PlainText | None] = {}

    def deal(self, count: int) -> Deal:
        everything = range(len(self._sizes))
        if all(map(self._may_be_text, everything)):
            with contextlib.suppress(_NoText):
                return StretchDeal(self._sizes, _Cutter(self, everything).stretches(count))
        empty = self._find_empty()
        filled = [number for number in everything if number not in empty]
        shares = self._shares(filled, count)
        weighed = [(Piece(number), 0) for number in sorted(empty)]
        for number, parts in zip(filled, shares, strict=True):
            weight = max(self._sizes[number] // parts, 1)
            weighed += [(piece, weight) for piece in self._split(number, parts)]
        weighed.sort(key=lambda pair: pair[0][:2])
        return BalancedDeal([piece for piece, _ in weighed], [w for _, w in weighed], count)

    def text(self, number: int) -> PlainText | None:
        if number not in self._texts:
            may_be = self._may_be_text(number)
            self._texts[number] = self._files.plain_text(number, self._options) if may_be else None
        return self._texts[number]

    def _may_be_text(self, number: int) -> bool:
        return self._files.may_cut_lines() and not is_named_as_packed(self._files.paths[number])

    def _find_empty(self) -> set[int]:
        """The files with no record. Only the smallest are opened."""
        sizes, has_header = self._sizes, self._files.may_have_header()
        tiny = [number for number, size in enumerate(sizes) if 0 < size <= _EMPTY_BYTES]
        found = concurrently(lambda number: self._count(number, 1), tiny, self._threads)
        empty = {number for number, records in zip(tiny, found, strict=True) if not records}
        larger = sorted((size, number) for number, size in enumerate(sizes) if size > _EMPTY_BYTES)
        for size, number in larger if has_header or empty else ():
            if size > _EMPTY_BYTES_WITH_HEADER or self._count(number, 1):
                break
            empty.add(number)
        return empty | {number for number, size in enumerate(sizes) if not size}

    def _shares(self, filled: list[int], count: int) -> list[int]:
        """Into how many pieces to divide each file. None gets more than it has records."""
        sizes = [self._sizes[number] for number in filled]
        total, limits, enough = max(sum(sizes), 1), dict[int, int](), [1] * len(filled)
        # A large text among compressed files is cut, even if there are files enough.
        least = [
            parts if (parts := size * count // total) > 1 and self.text(number) else 1
            for number, size in zip(filled, sizes, strict=True)
        ]
        while True:
            shares = [min(parts, limits.get(at, count)) for at, parts in enumerate(least)]
            apportion(sizes, shares, count, limits)
            unsure = [(at, parts) for at, parts in enumerate(shares) if parts > enough[at]]
            if not unsure:
                return shares
            found = concurrently(
                lambda of: self._count(filled[of[0]], of[1]), unsure, self._threads
            )
            for (at, parts), records in zip(unsure, found, strict=True):
                enough[at] = max(records, 1)
                if records < parts:
                    limits[at] = enough[at]

    def _split(self, number: int, parts: int) -> list[Piece]:
        if parts == 1:
            return [Piece(number)]
        if not self.text(number):
            return [Piece(number, turn, None, parts) for turn in range(parts)]
        size = self._sizes[number]
        bounds = [*(start for start, _ in _Cutter(self, [number]).stretches(parts)), size]
        spans = itertools.starmap(range, itertools.pairwise(bounds))
        pieces = (piece for span in spans for piece in cut([size], [0], span))
        return [piece._replace(file=number, in_bytes=True) for piece in pieces]

    def _count(self, number: int, most: int) -> int:
        """How many positions a file has, up to `most`."""
        count = 0
        with contextlib.closing(self._files.open_file(number, self._options, START)) as file:
            while count < most and not file.ended:
                count += file.scan(most - count, NO_POSITIONS, 1 << 20).passed
        return count


class _NoText(Exception):
    """A file that would have to be cut is compressed or refused, though its name does not tell."""


class _Cutter:
    """Cuts texts that lie end to end into stretches of about equal size, each with a record."""

    def __init__(self, survey: _Survey, numbers: Sequence[int]) -> None:
        self._survey, self._numbers = survey, numbers
        self._starts = [0, *itertools.accumulate(survey._sizes[number] for number in numbers)]
        self._total = self._starts[-1]
        self._found: dict[int, tuple[int, int] | None] = {}

    def stretches(self, count: int) -> list[tuple[int, int]]:
        """Each stretch's start, and the end of its first record. The last may be empty."""
        if count == 1:
            return [(0, 0)]
        if self._record_from(0) and (threads := self._survey._threads) > 1:
            concurrently(
                self._record_from, [self._total * n // count for n in range(count)], threads
            )
        # Long lines at the end leave the last parts none, so the cuts then move towards the start.
        span, back = self._total, -(-self._total // count)
        while len(found := self._within(span, count)) < count and span:
            span, back = max(span - back, span // 2), 2 * back
        if not found:  # one part still reads the files, in case they grow
            found = [(0, self._total)]
        return found + [(self._total, self._total)] * (count - len(found))

    def _within(self, span: int, count: int) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        for part in range(count):
            offset = max(span * part // count, found[-1][1]) if found else 0
            if not (record := self._record_from(offset)):
                break
            found.append(record if found else (0, record[1]))
        return found

    def _record_from(self, offset: int) -> tuple[int, int] | None:
        """The first line's start from `offset` on, and the end of the first record from there."""
        if offset not in self._found:
            self._found[offset] = self._look(offset)
        return self._found[offset]

    def _look(self, offset: int) -> tuple[int, int] | None:
        start = None
        for at in range(bisect_right(self._starts, offset) - 1, len(self._numbers)):
            first, last = self._starts[at : at + 2]
            if first == last:
                continue
            if not (text := self._survey.text(self._numbers[at])):
                raise _NoText
            line = text.line_at(offset - first) if offset > first else 0
            start = first + line if start is None else start
            if (end := text.after_record(line)) is not None:
                return start, min(first + end, last)
        return None
