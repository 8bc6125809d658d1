"""Which pieces of which files each part gets. It is all integers, so every machine agrees.

States depend on these deals, so they never change.
"""

from __future__ import annotations

import heapq
import itertools
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline import _kernels
from feedline.engine.state.seeds import derive_key

# Lanes are at different passes, and all of them ask for the same few deals.
_REMEMBERED_DEALS = 16
# With a seed, a stretch of text is dealt in so many runs, each of which costs a seek.
_FEWEST_RUNS, _MOST_RUNS = 2, 4
_RUN_BYTES = 256 << 10


class Piece(NamedTuple):
    """The records of one file at the positions `range(start, stop, step)`.

    With `in_bytes`, it is the lines that start in that range of bytes. The piece that ends a file
    has no `stop`, so nothing is lost if the file has more than was thought.
    """

    file: int
    start: int = 0
    stop: int | None = None
    step: int = 1
    in_bytes: bool = False

    @property
    def is_whole(self) -> bool:
        return (self.start, self.stop, self.step) == (0, None, 1)


class Deal(ABC):
    """A division of some files into `count` parts.

    Attributes:
        by_records: Whether it rests on the files' counts of records, and not on their sizes.
    """

    by_records = False

    @abstractmethod
    def pieces(self, index: int, key: int | None) -> list[Piece]:
        """One part, in its order. Each key gives another deal, and None the fixed one."""

    def length(self, index: int, is_seeded: bool) -> int | None:
        """How many records the part has in every deal, if that is known."""
        return None


def share_of(total: int, count: int, index: int) -> range:
    """One of `count` consecutive ranges of `range(total)`. The first are one longer if need be."""
    size, longer = divmod(total, count)
    start = index * size + min(index, longer)
    return range(start, start + size + (index < longer))


def permuted(length: int, key: int | None, use: int) -> list[int]:
    """An order of `range(length)`, which is another for each `use` of the key."""
    if key is None or length < 2:
        return list(range(length))
    order: list[int] = _kernels.permute(derive_key(key, use), length, np.arange(length)).tolist()
    return order


def cut(sizes: Sequence[int], starts: Sequence[int], span: range) -> Iterator[Piece]:
    """The pieces in a span of files that lie end to end. `starts` are their running total."""
    number = bisect_right(starts, span.start) - 1
    while span and number < len(sizes) and (first := starts[number]) < span.stop:
        if size := sizes[number]:
            stop = span.stop - first
            yield Piece(number, max(span.start - first, 0), stop if stop < size else None)
        number += 1


def apportion(sizes: Sequence[int], shares: list[int], count: int, limits: dict[int, int]) -> None:
    """Raises `shares` until they add up to `count`, always where a share is largest."""
    heap = [(-(size << 32) // shares[at], at) for at, size in enumerate(sizes)]
    heapq.heapify(heap)
    missing = count - sum(shares)
    while missing > 0 and heap:
        _, at = heapq.heappop(heap)
        if shares[at] < limits.get(at, count):
            shares[at] += 1
            missing -= 1
            heapq.heappush(heap, (-(sizes[at] << 32) // shares[at], at))


class EvenDeal(Deal):
    """Consecutive ranges of records, whose lengths differ by at most one."""

    by_records = True

    def __init__(self, counts: Sequence[int], count: int) -> None:
        self._counts, self._count, self._total = counts, count, sum(counts)
        self._empty = [number for number, records in enumerate(counts) if not records]
        self._line_up = lru_cache(_REMEMBERED_DEALS)(self._lined_up)

    def pieces(self, index: int, key: int | None) -> list[Piece]:
        order, counts, starts = self._line_up(key)
        own, total = share_of(self._total, self._count, index), self._total
        # The files form a ring, which a key turns, so that even one file is cut in new places.
        turn = derive_key(key, 1) % total if key is not None and total and self._count > 1 else 0
        start, stop = own.start + turn, own.stop + turn
        spans = range(start, min(stop, total)), range(max(start - total, 0), stop - total)
        pieces = [piece for span in spans for piece in cut(counts, starts, span)]
        empty = map(Piece, self._empty[index :: self._count])
        return [*(piece._replace(file=order[piece.file]) for piece in pieces), *empty]

    def length(self, index: int, is_seeded: bool) -> int:
        return len(share_of(self._total, self._count, index))

    def _lined_up(self, key: int | None) -> tuple[list[int], list[int], list[int]]:
        order = permuted(len(self._counts), key, 0)
        counts = [self._counts[number] for number in order]
        return order, counts, [0, *itertools.accumulate(counts)]


class StretchDeal(Deal):
    """A stretch of consecutive bytes of text for each part.

    A key deals the stretches' first runs, then their second, and so on. A first run holds a record,
    so no part is empty.
    """

    def __init__(self, sizes: Sequence[int], stretches: Sequence[tuple[int, int]]) -> None:
        """Each stretch is its start and the end of its first record, in all files end to end."""
        self._sizes, self._starts = sizes, [0, *itertools.accumulate(sizes)]
        self._stretches = [*stretches, (self._starts[-1], self._starts[-1])]
        self._count = len(stretches)
        self._empty = [number for number, size in enumerate(sizes) if not size]
        runs = self._starts[-1] // self._count // _RUN_BYTES
        self._runs = min(max(runs, _FEWEST_RUNS), _MOST_RUNS) if self._count > 1 else 1

    def pieces(self, index: int, key: int | None) -> list[Piece]:
        if key is None:
            spans = [self._run(index, 0, 1)]
        else:
            owners = (permuted(self._count, key, run)[index] for run in range(self._runs))
            spans = [self._run(owner, run, self._runs) for run, owner in enumerate(owners)]
        pieces = [piece for span in spans for piece in cut(self._sizes, self._starts, span)]
        pieces = [pieces[at]._replace(in_bytes=True) for at in permuted(len(pieces), key, -1)]
        return [*pieces, *map(Piece, self._empty[index :: self._count])]

    def _run(self, stretch: int, run: int, runs: int) -> range:
        (start, first_end), (stop, _) = self._stretches[stretch : stretch + 2]
        low, high = (max(start + (stop - start) * at // runs, first_end) for at in (run, run + 1))
        return range(low if run else start, high)


class BalancedDeal(Deal):
    """Pieces that cannot be cut further. The heaviest goes first, to the part that has least.

    A piece of no weight holds no record, so no part is empty while there are enough others.
    """

    def __init__(
        self, units: Sequence[Piece], weights: Sequence[int], count: int, as_many: bool = False
    ) -> None:
        """With `as_many`, the parts' numbers of pieces differ by at most one."""
        self._units, self._weights, self._count, self._as_many = units, weights, count, as_many
        self._hands = lru_cache(_REMEMBERED_DEALS)(self._dealt)

    def pieces(self, index: int, key: int | None) -> list[Piece]:
        return [self._units[at] for at in self._hands(key)[index]]

    def _dealt(self, key: int | None) -> list[list[int]]:
        weights, order = self._weights, permuted(len(self._units), key, 0)
        urgency = weights
        if key is not None:
            # Weights are blurred by up to a half, or the same files would always stay together.
            noise = _kernels.random_at_each(derive_key(key, 1), np.arange(len(weights))).tolist()
            urgency = [each * (2048 + n % 1024) for each, n in zip(weights, noise, strict=True)]
        heap = [(0, 0, rank, part) for rank, part in enumerate(permuted(self._count, key, 2))]
        hands: list[list[int]] = [[] for _ in heap]
        for place in sorted(range(len(order)), key=lambda place: -urgency[order[place]]):
            load, held, rank, part = heapq.heappop(heap)
            while self._as_many and held == len(share_of(len(order), self._count, part)):
                load, held, rank, part = heapq.heappop(heap)
            hands[part].append(place)
            heapq.heappush(heap, (load + weights[order[place]], held + 1, rank, part))
        return [[order[place] for place in sorted(hand)] for hand in hands]


class CountedDeal(BalancedDeal):
    """Whole files whose counts are known.

    If most files have as many records as some other, a key only swaps such files, which keeps each
    part's length.
    """

    by_records = True

    def __init__(self, counts: Sequence[int], count: int) -> None:
        super().__init__(list(map(Piece, range(len(counts)))), counts, count)
        self._swaps = 2 * len(set(counts)) <= len(counts)

    def length(self, index: int, is_seeded: bool) -> int | None:
        if is_seeded and not self._swaps and self._count > 1:
            return None
        return sum(self._weights[at] for at in self._hands(None)[index])

    def _dealt(self, key: int | None) -> list[list[int]]:
        if key is None or not self._swaps:
            return super()._dealt(key)
        alike: dict[int, list[int]] = {}
        for at in permuted(len(self._units), key, 0):
            alike.setdefault(self._weights[at], []).append(at)
        return [[alike[self._weights[at]].pop() for at in hand] for hand in self._hands(None)]


class CutDeal(CountedDeal):
    """The runs of records between files' cuts, such as row groups, each dealt like a whole file.

    Attributes:
        fills_all: Whether there are runs enough for every part to get a record.
    """

    def __init__(self, counts: Sequence[int], cuts: Sequence[Sequence[int]], count: int) -> None:
        runs, lengths = [], []
        for file, (total, starts) in enumerate(zip(counts, cuts, strict=True)):
            inner = sorted({at for at in starts if 0 < at < total})
            for start, stop in itertools.pairwise([0, *inner, total]):
                runs.append(Piece(file, start, stop if stop < total else None))
                lengths.append(stop - start)
        super().__init__(lengths, count)
        self._units = runs
        self.fills_all = sum(map(bool, lengths)) >= count
