"""The ways in which a feature can say how another one's values form rows.

A partition works on a whole batch: `numbers[splits[i]:splits[i + 1]]` is what Example i holds
under the partition's key, and `counts[i]` is how many items those numbers must cover.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.spec.arguments import integer
from feedline.spec.dtypes import Array, Indices
from feedline.spec.values import splits_of

_MAX_ROW_ID = 1 << 24


class RowFaults(Exception):
    """Some Examples of a batch do not fit their description. It never reaches a user."""

    def __init__(self, problems: dict[int, str]) -> None:
        self.problems = problems


class Partition:
    """The immutable base of the partitions.

    A subclass sets its arguments through `vars(self)`, and gets equality, a hash and a repr.
    """

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one")


class UniformRowLength(Partition):
    """Every row has `length` items."""

    length: int

    def __init__(self, length: int) -> None:
        vars(self)["length"] = integer(length, "length", 1)

    def count_rows(self, counts: Indices) -> Indices:
        if len(bad := np.flatnonzero(counts % self.length)):
            raise RowFaults(
                {
                    row: f"has {counts[row]} item(s), which make no whole rows of {self.length}"
                    for row in bad.tolist()
                }
            )
        return counts // self.length


class StoredPartition(Partition):
    """A partition whose numbers are stored in the feature `key`.

    A subclass writes `_lengths`, and may override `_largest`, `_is_well_formed` and `_cure`. It
    gets `row_lengths`, which checks that the rows cover the items. `owners` holds each number's
    Example.
    """

    key: str

    def __init__(self, key: str) -> None:
        if not isinstance(key, str):
            raise TypeError(f"a partition's key must be a str, not {key!r}")
        vars(self)["key"] = key

    def row_lengths(
        self, numbers: Indices, splits: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        """The length of every row, and how many rows each Example has."""
        owners = np.repeat(np.arange(len(counts)), np.diff(splits))

        def require(is_sound: Array) -> None:
            problems = {
                row: f"has {counts[row]} item(s), which {self!r} does not cut into rows: that is "
                f"{np.array2string(numbers[splits[row] : splits[row + 1]], threshold=12)}"
                f"{self._cure(numbers[splits[row] : splits[row + 1]])}"
                for row in np.flatnonzero(~is_sound).tolist()
            }
            if problems:
                raise RowFaults(problems)

        # The bounds are checked first, so that no sum can overflow.
        is_outside = (numbers < 0) | (numbers > self._largest(counts)[owners])
        require(~_any_by(owners, is_outside, len(counts)))
        require(self._is_well_formed(numbers, splits, owners, counts))
        lengths, rows = self._lengths(numbers, splits, owners, counts)
        covered = np.diff(splits_of(lengths)[splits_of(rows)])
        row_owners = np.repeat(np.arange(len(counts)), rows)
        require((covered == counts) & ~_any_by(row_owners, lengths < 0, len(counts)))
        return lengths, rows

    def _largest(self, counts: Indices) -> Indices:
        return counts

    def _cure(self, numbers: Indices) -> str:
        """What to add to the error of an Example that holds these numbers."""
        return ""

    def _is_well_formed(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> Array:
        return np.ones(len(counts), bool)

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        raise NotImplementedError


class RowLengths(StoredPartition):
    """The feature `key` holds each row's length."""

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        return numbers, np.diff(splits)


class RowLimits(StoredPartition):
    """The feature `key` holds where each row ends."""

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        return np.where(_is_first(owners), numbers, np.diff(numbers, prepend=0)), np.diff(splits)


class RowStarts(StoredPartition):
    """The feature `key` holds where each row starts."""

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        ends = np.where(_is_last(owners), counts[owners], np.roll(numbers, -1))
        return ends - numbers, np.diff(splits)


class RowSplits(StoredPartition):
    """The feature `key` holds where each row starts, and where the last ends."""

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        return np.diff(numbers, prepend=0)[~_is_first(owners)], np.maximum(np.diff(splits) - 1, 0)


class ValueRowIds(StoredPartition):
    """The feature `key` holds the row of each item, in rising order.

    Args:
        max_row_id: An id above this, and above the number of items, is a `ParseError`. An id
            implies all the rows before it, so one number could claim any amount of memory.
    """

    max_row_id = _MAX_ROW_ID

    def __init__(self, key: str, *, max_row_id: int = _MAX_ROW_ID) -> None:
        super().__init__(key)
        # The default is left out, so that digests and older pickles stay equal to it.
        if (largest := integer(max_row_id, "max_row_id", 0)) != _MAX_ROW_ID:
            vars(self)["max_row_id"] = largest

    def _largest(self, counts: Indices) -> Indices:
        return np.maximum(counts, min(self.max_row_id, 1 << 40))  # so that no sum overflows

    def _cure(self, numbers: Indices) -> str:
        if numbers.max(initial=0) <= self.max_row_id:
            return ""
        return f"; if it has so many rows, raise max_row_id from {self.max_row_id}"

    def _is_well_formed(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> Array:
        falls = (np.diff(numbers, prepend=0) < 0) & ~_is_first(owners)
        is_sound: Array = (np.diff(splits) == counts) & ~_any_by(owners, falls, len(counts))
        return is_sound

    def _lengths(
        self, numbers: Indices, splits: Indices, owners: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        rows, is_last = np.zeros_like(counts), _is_last(owners)
        rows[owners[is_last]] = numbers[is_last] + 1
        firsts = splits_of(rows)
        return np.bincount(firsts[owners] + numbers, minlength=firsts[-1]), rows


def _is_first(owners: Indices) -> Array:
    return np.diff(owners, prepend=-1).astype(bool)


def _is_last(owners: Indices) -> Array:
    return np.diff(owners, append=-1).astype(bool)


def _any_by(owners: Indices, flags: Array, count: int) -> Array:
    return np.bincount(owners[flags], minlength=count).astype(bool)
