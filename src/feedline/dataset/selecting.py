"""The methods that choose which elements come, and in what order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.dataset.arguments import (
    as_count,
    as_seed,
    optional_flag,
)
from feedline.dataset.base import DatasetBase, wrap
from feedline.engine.plan.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, label_of
from feedline.ops.combine.chain import Repeat
from feedline.ops.ranks.shard import Shard
from feedline.ops.select.counting import AssertCardinality, Skip, Take
from feedline.ops.select.filter import Filter, IgnoreErrors, TakeWhile
from feedline.ops.select.global_shuffle import GlobalShuffle
from feedline.ops.select.shuffle import Shuffle
from feedline.ops.select.unique import Unique
from feedline.readers.parts.part import part_of
from feedline.spec.arguments import checking, flag, function, integer

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Selecting(DatasetBase):
    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draws each element at random from a buffer of the next `buffer_size`.

        Args:
            buffer_size: One as large as the dataset, or `UNKNOWN_CARDINALITY`, shuffles it fully.
            seed: With the epoch, it fixes the order. None draws one, which states keep.
            reshuffle_each_iteration: Whether each epoch, and each pass of a later `repeat`, gets
                an order of its own.
        """
        with checking(label_of("shuffle", name)):
            whole = integer(buffer_size, "buffer_size") == UNKNOWN_CARDINALITY
            size = 1 << 53 if whole else integer(buffer_size, "buffer_size", 1)
            reshuffle = optional_flag(reshuffle_each_iteration, "reshuffle_each_iteration", True)
            return wrap(Shuffle(self._plan, size, as_seed(seed), reshuffle, name=name))

    def global_shuffle(
        self,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Shuffles all elements by a computed permutation: no buffer, and a restore reads nothing.

        The input must have its elements by index, as arrays, ranges, sequences, ArrayRecord files,
        and uncompressed TFRecord, fixed-length and indexed tar files do. It may have gone through
        `map`, `parse_example`, `take`, `skip`, `shard`, `part`, `zip`, `concatenate`, `batch` and
        `repeat`. Any input will do after `cache`, which is then filled first.

        TFRecords' offsets come from their index (`write_index`); without one, they are found on
        first use and kept in the user's cache folder. The arguments are `shuffle`'s.

        Raises:
            ValueError: The input can only be read in order; the message says why.
        """
        with checking(label_of("global_shuffle", name)):
            reshuffle = optional_flag(reshuffle_each_iteration, "reshuffle_each_iteration", True)
            return wrap(GlobalShuffle(self._plan, as_seed(seed), reshuffle, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The elements `count` times over; for ever if it is None or -1, unless there are none."""
        with checking(label_of("repeat", name)):
            return wrap(Repeat(self._plan, -1 if count is None else as_count(count), name=name))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements; all if it is -1."""
        with checking(label_of("take", name)):
            return wrap(Take(self._plan, as_count(count), name=name))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements; none if it is -1.

        Skipped elements are not mapped or parsed, and their errors are skipped with them.
        """
        with checking(label_of("skip", name)):
            return wrap(Skip(self._plan, as_count(count), name=name))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, from the one at `index`. The others are skipped.

        Raises:
            ValueError: A random order before it has no seed, so that shards would overlap.
        """
        with checking(label_of("shard", name)):
            count = integer(num_shards, "num_shards", 1)
            return wrap(Shard(self._plan, count, integer(index, "index", 0), name=name))

    def part(
        self, count: int, index: int, seed: int | None = None, name: str | None = None
    ) -> Dataset:
        """One of `count` disjoint parts, which reads only its own share of the data.

        The input is a source of files, or has its elements by index as for `global_shuffle`. It may
        have passed through one-to-one operators such as `map`. Plain lines, fixed records and
        TFRecords with an index (`write_index`) are cut evenly. Other files are dealt whole, by
        size; only if there are fewer than parts do some parts share a file, by turns.

        Args:
            count: How many parts there are.
            index: Which of them this is, from 0.
            seed: With one, each epoch and each pass of a later `repeat` deals anew. All parts need
                the same. None gives a fixed deal, which is not random.

        Raises:
            ValueError: The input cannot be divided without reading it all; the message says why.
        """
        with checking(label_of("part", name)):
            place = integer(count, "count", 1), integer(index, "index", 0)
            return wrap(part_of(self._plan, *place, None if seed is None else as_seed(seed), name))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which `predicate` returns True. A tuple is unpacked into its arguments.

        To resume exactly, it must decide the same way each time it sees an element.
        """
        with checking(label_of("filter", name)):
            return wrap(Filter(self._plan, function(predicate, "predicate"), name=name))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` returns False."""
        with checking(label_of("take_while", name)):
            return wrap(TakeWhile(self._plan, function(predicate, "predicate"), name=name))

    def unique(self, name: str | None = None) -> Dataset:
        """Drops each element that equals an earlier one. States grow with the distinct elements."""
        with checking(label_of("unique", name)):
            return wrap(Unique(self._plan, name=name))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drops the elements that failed: damaged records, parse errors and functions' errors.

        They are counted in `Iterator.errors_ignored`. The first five are logged to the `feedline`
        logger, or all with `log_warning`. I/O failures are never dropped.
        """
        with checking(label_of("ignore_errors", name)):
            return wrap(IgnoreErrors(self._plan, flag(log_warning, "log_warning"), name=name))

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """Declares the number of elements, which makes `len()` work, and checks it.

        Where the input turns out shorter or longer, a `ValueError` takes the place of the rest.
        """
        with checking(label_of("assert_cardinality", name)):
            count = integer(expected_cardinality, "expected_cardinality", INFINITE_CARDINALITY)
            return wrap(AssertCardinality(self._plan, count, name=name))
