"""`cache`: a pass reads what an earlier pass kept, or else reads the input and keeps it.

Both ways give the same elements, so a mark from one opens in the other by its index. To give its
elements by index, a cache is filled first.
"""

from __future__ import annotations

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.data.block import Block
from feedline.engine.execute.cursor_tree import blocks_of
from feedline.engine.lower import lower
from feedline.engine.plan.capabilities import (
    KeepsElements,
    OutsideSource,
    Probeable,
    RandomAccess,
    Rows,
    TakesPurpose,
)
from feedline.engine.plan.context import CacheIndexed, OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    NOT_STORED,
    CountOf,
    Plan,
    Unary,
    node,
    set_by_lowering,
)
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import cardinality_of, nodes_of, own_seed, seeds_of, walk
from feedline.engine.state.marks import START, Mark, advanced
from feedline.engine.state.seeds import Seed, SeedAndEpoch
from feedline.errors import DataLossError, StateError, add_label, explanation_of
from feedline.io.errors import own_failure
from feedline.io.passes import PassFiles
from feedline.ops.scheduling import WithOptions
from feedline.spec.dtypes import Indices

# The logical caches whose latest `fill` did not finish, and so may have left a source in mid-pass.
_unfinished: weakref.WeakSet[Plan] = weakref.WeakSet()


class Contents(NamedTuple):
    """What a whole pass has kept."""

    plan: Plan
    seeds: list[int]  # those that the cache's input had drawn
    identity: int | None = None  # if set, the plan's marks hold in contents of equal identity
    cure: str | None = None  # a label for errors in reading the contents


class Filling(ABC):
    """One pass's writing to a cache. Subclasses write `add` and `commit`."""

    @abstractmethod
    def add(self, block: Block) -> None:
        """Keeps a copy of the block."""

    @abstractmethod
    def commit(self) -> None: ...

    def watching(self, context: OpenContext) -> OpenContext:
        """The context to open the cache's input in."""
        return context

    def close(self) -> None:  # noqa: B027
        """Drops what was not committed."""


@node(
    op="cache",
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    traits=Trait.COMMITS_AT_END,
    work=Work.CACHING,
)
class Cache(Unary, TakesPurpose, Probeable, KeepsElements):
    """The base of the caches.

    Subclasses write `find`, `new_filling`, `store_key` and `filled` for their store. They get the
    cursors, the marks, the handling of seeds, and access by index.
    """

    version: str | int | None
    fills: bool = set_by_lowering(default=True)

    @abstractmethod
    def find(self, context: OpenContext) -> Contents | None: ...

    @abstractmethod
    def new_filling(self, seeds: list[int]) -> Filling: ...

    @abstractmethod
    def store_key(self) -> Hashable:
        """A value that is equal for the nodes that have the same contents."""

    @abstractmethod
    def filled(self, context: OpenContext) -> Contents | None:
        """`find`, after a call of `fill` if there were no contents."""

    def fill(self, context: OpenContext, count: Callable[[int], None]) -> Contents | None:
        """Reads the whole input, and tells `count` of each block. None if it had no element."""
        plan, is_empty = _Filler(self.logical, context.options), True
        draws = [SeedAndEpoch(seed.given or 0, 0) for seed in seeds_of(plan)]
        goes_back = self.logical in _unfinished
        _unfinished.add(self.logical)
        with contextlib.closing(blocks_of(plan, draws, goes_back)) as blocks:
            for block in blocks:
                if block.failures:
                    error = block.failures[min(block.failures)]
                    error.add_note(
                        f"{self.label} could not be filled. To leave out the elements that fail, "
                        "put ignore_errors() before it"
                    )
                    raise own_failure(error)
                context.scope.check()
                count(len(block))
                is_empty = False
        _unfinished.discard(self.logical)
        if not (contents := self.find(context)) and not is_empty:
            raise own_failure(
                OSError(f"{self.label}: its input's files changed while it was filled; try again")
            )
        return contents

    def rows(self, context: OpenContext) -> Rows:
        interruptions: list[BaseException] = []

        def rows_or_failure() -> Rows | Exception:
            try:
                contents = self.filled(context)
            except BaseException as error:
                if not list(nodes_of(self.source, OutsideSource)):
                    raise
                # The failure is for good, since a retry could find the source partly used up.
                if isinstance(error, Exception):
                    return error
                interruptions.append(error)
                return StateError(
                    f"{self.label} was interrupted while it was being filled, so its source may be "
                    "partly used up. Call reset() to fill it from the start"
                )
            return self._rows_of(contents, context)

        # Once for all the lanes and passes of an iteration, which then share one table of offsets.
        found = context.status.files.share((self.op, self.store_key()), rows_or_failure)
        if isinstance(found, Exception):
            raise interruptions.pop() if interruptions else found
        context.report(CacheIndexed(found.length))
        return found

    def _rows_of(self, contents: Contents | None, context: OpenContext) -> Rows:
        if not contents or not cardinality_of(contents.plan):
            return Rows(0, lambda _: Block.of([]))
        plan = lower(contents.plan, self.purpose.in_fixed_order())
        assert isinstance(plan, RandomAccess)
        try:
            # A table keeps its view of the files, so the view that shares it would never be freed.
            rows = plan.rows(context._replace(files=PassFiles()))
        except DataLossError as error:
            problem = explanation_of(error).problem  # without its advice to ignore errors
            raise DataLossError(f"{contents.cure}: {problem}.", error.path) from None

        def make(indices: Indices) -> Block:
            try:
                return _labelled(rows.make(indices), contents)
            except FileNotFoundError as error:
                raise own_failure(
                    FileNotFoundError(
                        f"{self.label}: {error.filename!r} is gone, so the cache was removed, or "
                        "filled again from another pipeline or other files. Give each of those a "
                        "path of its own. To go on, load this iterator's state into a new one"
                    )
                ) from None

        return rows._replace(make=make)

    def keeps_other_order(self) -> bool:
        """Whether contents that were filled with other seeds stay, unused by this pass."""
        return False

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        index: int = mark.get("index", 0)
        seeds = [context.draws[seed].seed for seed in self.unseeded()]
        found = self.find(context)
        if found and found.seeds == seeds:
            is_same = "at" in mark and mark["contents"] == found.identity
            cursor = context.open(
                lower(found.plan, self.purpose.in_fixed_order()),
                mark["at"] if is_same else advanced(START, index),
            )
            return _CacheCursor(cursor, index, found)
        context = self._context_for_input(context)
        if index or not self.fills or (found and self.keeps_other_order()):
            cursor = context.open(self.source, mark.get("input", advanced(START, index)))
            return _CacheCursor(cursor, index, None)
        filling = self.new_filling(seeds)
        cursor = filling.watching(context).open(self.source, mark.get("input", START))
        return _FillingCursor(cursor, filling, cardinality_of(self.source))

    def for_probe(self) -> Plan:
        return self.rewritten(fills=False)

    def ordering(self) -> dict[str, Any]:
        return {"version": self.version}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def why_not_indexed(self) -> str | None:
        if cardinality_of(self.source) == INFINITE_CARDINALITY:
            return f"the input of {self.label} is endless, so it cannot be filled. Repeat after it"
        unseeded = self.unseeded()
        for each in walk(self.logical.source) if unseeded else ():
            if own_seed(each) in unseeded:
                return (
                    f"{each.label} before {self.label} has no seed, so each process could fill it "
                    "differently. Give it a seed"
                )
        return None

    def unseeded(self) -> list[Seed]:
        """The unseeded operators' seeds, whose draws decide the contents.

        The seeds for functions' datasets are left out. Few datasets use theirs, so they stand at 0,
        as before a `shard`, and processes that drew others can still share the contents.
        """
        source = self.logical.source
        unused = [own_seed(each) for each in walk(source) if each.traits() & Trait.SEEDS_CHILDREN]
        return [seed for seed in seeds_of(source) if seed.given is None and seed not in unused]

    def _context_for_input(self, context: OpenContext) -> OpenContext:
        """The context of epoch 0, with nothing in it that tells which pass, branch or lane asks."""
        draws = {seed: SeedAndEpoch(seed.given or 0, 0) for seed in seeds_of(self.logical.source)}
        draws |= {seed: SeedAndEpoch(context.draws[seed].seed, 0) for seed in self.unseeded()}
        return context._replace(draws=draws, key=0, salts=(), lane=0, pass_key=0)


@node(NOT_STORED, work=Work.BOOKKEEPING)
class _Filler(WithOptions):
    """The root of the pass that fills a cache. In `stats`, it leaves the cache one row."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return self.source.open(context, mark)


class _CacheCursor(Cursor):
    """Reads a cache's contents, or the cache's input if `contents` is None."""

    def __init__(self, source: Cursor, index: int, contents: Contents | None) -> None:
        self._source = source
        self._index = index
        self._contents = contents

    def read(self, n: int) -> Block | None:
        block = self._source.read(n)
        self._index += len(block or ())
        return self._labelled(block)

    def skip(self, n: int) -> int:
        passed = self._source.skip(n)
        self._index += passed
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self._source.pick(positions)
        self._index += passed
        return self._labelled(block), passed

    def mark(self) -> Mark:
        mark: Mark = {"index": self._index}
        if self._contents is None:
            mark["input"] = self._source.mark()
        elif self._contents.identity is not None:
            mark |= {"contents": self._contents.identity, "at": self._source.mark()}
        return mark

    def close(self) -> None:
        self._source.close()

    def _labelled(self, block: Block | None) -> Block | None:
        return _labelled(block, self._contents) if block and self._contents else block


def _labelled(block: Block, contents: Contents) -> Block:
    for error in block.failures.values():
        add_label(error, contents.cure)
    return block


class _FillingCursor(_CacheCursor):
    """Fills a cache as it reads. It commits at the end, if nothing was skipped or failed."""

    def __init__(self, source: Cursor, filling: Filling, length: int) -> None:
        super().__init__(source, 0, None)
        self._filling: Filling | None = filling
        self._length = length

    def read(self, n: int) -> Block | None:
        if self._filling is None:
            return super().read(n)
        # A consumer that knows the length may never ask for more, so the last element commits. It
        # is read alone, so that a request which only grew that far commits nothing.
        left = self._length - self._index
        block = super().read(min(n, left - 1) if left > 1 else n)
        if block and not block.failures:
            self._filling.add(block)
        if not block or block.failures or self._index == self._length:
            self._stop_filling(is_whole=not block or (not block.failures and self._is_at_end()))
        return block

    def skip(self, n: int) -> int:
        passed = super().skip(n)
        if n:
            self._stop_filling(is_whole=not passed)
        return passed

    def pick(self, positions: Indices) -> Picked:
        if self._filling and positions[-1] == len(positions) - 1:
            block = self.read(len(positions))
            return block, len(block or ())
        block, passed = super().pick(positions)
        self._stop_filling(is_whole=not passed)
        return block, passed

    def close(self) -> None:
        self._stop_filling(is_whole=False)
        super().close()

    def _is_at_end(self) -> bool:
        """Whether the input has ended. An error of `assert_cardinality` may follow its length."""
        self._source = peeking = PeekingCursor(self._source)
        return not peeking.stock(1)

    def _stop_filling(self, is_whole: bool) -> None:
        filling, self._filling = self._filling, None
        if filling:
            with contextlib.closing(filling):
                if is_whole:
                    filling.commit()
