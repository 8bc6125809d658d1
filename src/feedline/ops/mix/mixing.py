"""The cursor of `mix`."""

from __future__ import annotations

import math
import numbers
import os
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Picked, ReadingCursor, pick_fully
from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.plan.context import OpenContext, PassBegun, replay_error
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import START, Mark, plain
from feedline.engine.state.past import FOREVER, Era
from feedline.engine.state.progress import Closed, Tallies
from feedline.errors import StateError
from feedline.ops.combine.choosing import in_order
from feedline.ops.mix.place import Choice, Drawn, Place
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.ops.mix.mix import Mix

_MOST_CHOICES = 1 << 16


def empty_source(name: str) -> ValueError:
    return ValueError(
        f"the source {name!r} has no elements, so it cannot have its share. Check its files and "
        "filters, or give it the weight 0"
    )


class _Source:
    """One source: its counts, which are as in `Drawn`, and its cursor once it has a share."""

    def __init__(self, drawn: Drawn) -> None:
        self.name, self.saved, self.elements, self.size, self.passes, self.balance = drawn
        self.share = 0.0
        self.cursor: _SizingCursor | None = None
        # The sizes of the elements at hand, in reverse, without those that have been chosen.
        self.sizes: list[float] = []
        # The places, in the block that is being made, of those that have been chosen.
        self.chosen: list[int] = []

    def drawn(self) -> Drawn:
        mark = self.cursor.mark() if self.cursor else self.saved
        return Drawn(self.name, mark, self.elements, self.size, self.passes, self.balance)


class _SizingCursor(PeekingCursor):
    """A source's cursor, which measures each block that it fetches.

    Attributes:
        sizes: Those of the latest block's elements.
        passes: How many passes the source's `repeat` has finished.
    """

    def __init__(self, mix: Mix, name: str, context: OpenContext, mark: Mark) -> None:
        self._by, self._scope = mix.size_function(), context.scope
        self._label = f"{mix.label}, by= for the source {name!r}"
        self.sizes: list[float] = []
        # The mark from before the source's end was seen, from which a larger count can go on.
        self._last: Mark | None = None
        passes = self.passes = [0]  # a list, so that the listener need not keep this cursor alive
        # The name, and not its place among the others, tells the sources' random draws apart.
        context = context.branch(1 + _kernels.crc32c(os.fsencode(name))).deaf_to(Closed)
        context = context.listening(PassBegun, lambda event: passes.__setitem__(0, event.number))
        super().__init__(context.open(mix.named_inputs()[name], mark))

    def _fill(self, n: int) -> Block | None:
        if (block := super()._fill(n)) is None:
            self._last = self._before
        else:
            self.sizes = [1] * len(block) if self._by is None else self._measure(self._by, block)
        return block

    def _mark_between_blocks(self) -> Mark:
        return super()._mark_between_blocks() if self._last is None else self._last

    def _measure(self, by: Callable[..., Any], block: Block) -> list[float]:
        """The elements' sizes. One that failed, or that `by` fails on, has the size 0."""
        function = _length if by is len else by
        sizes, failures = call_on_each(function, block, self._scope, self._label, adopt=False)
        for at, size in enumerate(sizes):
            if type(size) is not int or size < 0:
                try:
                    sizes[at] = 0 if at in failures else _as_size(size)
                except ValueError as error:
                    sizes[at], failures[at] = 0, ValueError(f"{self._label}: {error}")
        block.failures = failures
        return sizes


def _length(element: Any, *others: Any) -> int:
    if others or isinstance(element, dict):
        raise TypeError(
            "by=len would count the fields of this element. Give a function that picks one, such "
            'as lambda element: len(element["tokens"])'
        )
    return len(element)


def _as_size(value: Any) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"a size must be a finite number that is not negative, not {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


class MixingCursor(ReadingCursor):
    """Chooses sources one element at a time, and fetches from them a block at a time.

    The shares are those of the first era that the position lies in, or else the plan's. Whenever
    they change the balances start from 0, so that a new source need not catch up.
    """

    def __init__(self, plan: Mix, context: OpenContext, mark: Mark) -> None:
        self._plan, self._context, self._pass = plan, context, context.place
        saved = plain(mark.get("mixed", {}))
        self._position: int = saved.get("position", 0)
        self._total: float = saved.get("total", 0)
        self._eras: list[Era] = context.past.get(plan.logical, [])
        self._is_live = has(plan, Trait.LIVE)
        self._nested = {
            name for name, each in plan.named_inputs().items() if has(each, Trait.MIXES)
        }
        self._pick_limit = ByteLimit()
        self._place: Place | None = None
        self._has_looked = False  # whether the sources are known not to be empty
        ahead = [era for era in self._eras if era.end_in(self._pass) > self._position]
        needed = {name for shares in (plan.shares, *(e.shares for e in ahead)) for name in shares}
        drawn = {each[0]: each for each in saved.get("sources", ())}
        self._sources = {
            name: _Source(Drawn(*drawn.get(name, [name])))
            for name in sorted({*plan.names, *needed})
        }
        try:
            for name, source in self._sources.items():
                if name not in plan.names:
                    source.saved = None
                elif name in needed or context.status.watcher:
                    source.cursor = _SizingCursor(plan, name, context, source.saved or START)
        except BaseException:
            self.close()
            raise
        self._enter_era()

    def read(self, n: int) -> Block | None:
        if not self._has_looked:
            self._require_elements()
        n = min(n, self._era_end - self._position)
        choices: list[Choice] = []
        parts: list[tuple[Block, Indices]] = []
        held_bytes = 0
        for at in range(n):
            source = self._furthest_behind()
            if not source.sizes:
                # An inner mixture's marks are exact only within one of its blocks.
                if source.chosen and source.name in self._nested:
                    break
                if part := self._take_chosen(source):
                    parts.append(part)
                    held_bytes += part[0].nbytes()
                is_full = held_bytes > BLOCK_BYTES
                if (at and (self._is_live or is_full)) or not self._stock(source, n - at):
                    break
            source.chosen.append(at)
            choices.append((source.name, size := source.sizes.pop(), source.passes))
            self._count(source, size)
        parts += filter(None, map(self._take_chosen, self._weighted))
        if choices and self._place:
            self._place.choices += choices
        self._move(len(choices))
        return in_order(parts)

    def skip(self, n: int) -> int:
        if not self._plan.can_jump:
            return super().skip(n)
        left = n
        while left:
            left -= self._jump(np.arange(0), left)[1]
        return n

    def pick(self, positions: Indices) -> Picked:
        if not self._plan.can_jump:
            return super().pick(positions)
        positions = positions[: self._pick_limit.most]
        block, passed = self._jump(positions, int(positions[-1]) + 1)
        self._pick_limit.record(block)
        return block, passed

    def mark(self) -> Mark:
        if self._place is None:
            sources = [source.drawn() for source in self._sources.values()]
            data = {"position": self._position, "total": self._total, "sources": sources}
            for era in self._eras:
                side = "after" if era.is_over(self._pass, self._position) else "before"
                data[side] = [*data.get(side, []), era.id]  # type: ignore[misc]
            self._place = Place(data, [])
        return {"mixed": self._place}

    def close(self) -> None:
        sources = self._sources.values()
        tallies = [(s.name, s.elements, s.size, s.passes) for s in sources if s.saved is not None]
        self._context.report(Closed(Tallies({"drawn": tallies})))
        for source in sources:
            if source.cursor:
                source.cursor.close()

    def _furthest_behind(self) -> _Source:
        total, most = self._total + 1, -math.inf
        for source in self._weighted:
            if (behind := source.share * total - source.balance) > most:
                most, furthest = behind, source
        return furthest

    def _count(self, source: _Source, size: float) -> None:
        source.elements += 1
        source.size += size
        source.balance += size
        self._total += size

    def _move(self, count: int) -> None:
        if count:
            self._position += count
            self._place = None
            if self._position == self._era_end:
                self._enter_era()

    def _enter_era(self) -> None:
        ends = [era.end_in(self._pass) for era in self._eras]
        if self._position in ends:
            self._total = 0
            for source in self._sources.values():
                source.balance = 0
        current = [
            (era.shares, end)
            for era, end in zip(self._eras, ends, strict=True)
            if end > self._position
        ]
        shares, self._era_end = current[0] if current else (self._plan.shares, FOREVER)
        for name, source in self._sources.items():
            source.share = shares.get(name, 0)
        # Of two that are equally far behind, the one with the larger share goes first.
        self._weighted = sorted(
            map(self._sources.__getitem__, sorted(shares)), key=lambda s: -s.share
        )
        self._has_looked = False

    def _require_elements(self) -> None:
        """Looks at each source that has given nothing yet, which a small share could put off."""
        for source in self._weighted:
            if source.cursor and not (source.elements or source.sizes or self._stock(source, 1)):
                raise self._plan.label_error(empty_source(source.name))
        self._has_looked = True

    def _stock(self, source: _Source, wanted: int) -> bool:
        """Fetches about the source's part of `wanted` elements. Returns False at its end."""
        self._context.scope.check()
        cursor = self._cursor_of(source)
        is_known = self._plan.size_function() and self._position
        part = source.elements / self._position if is_known else source.share
        if not (count := cursor.stock(min(wanted, max(1, math.ceil(wanted * part))))):
            return False
        source.sizes = cursor.sizes[: -count - 1 : -1]
        source.passes = max(source.passes, cursor.passes[0])
        return True

    def _take_chosen(self, source: _Source) -> tuple[Block, Indices] | None:
        """Reads the source's chosen elements, if it has any, and gives them with their places."""
        if not (source.chosen and (block := self._cursor_of(source).read(len(source.chosen)))):
            return None
        places, source.chosen = np.array(source.chosen), []
        return block, places

    def _jump(self, positions: Indices, most: int) -> Picked:
        """Passes 1 to `most` elements of endless sources, and fetches only those at `positions`."""
        self._context.scope.check()
        count = min(most, _MOST_CHOICES, self._era_end - self._position)
        chosen = defaultdict(list)
        for at in range(count):
            chosen[source := self._furthest_behind()].append(at)
            self._count(source, 1)
        is_wanted = np.zeros(count, bool)
        is_wanted[positions[positions < count]] = True
        parts = []
        for source, own in chosen.items():
            places = np.array(own)
            ranks = np.flatnonzero(is_wanted[places])
            if source.cursor or len(ranks):
                cursor = self._cursor_of(source)
                part, passed = pick_fully(cursor, ranks, len(places))
                if passed < len(places):
                    raise self._early_end(source, was_new=source.elements == len(places))
                source.sizes, source.passes = [], max(source.passes, cursor.passes[0])
                parts += [(part, places[ranks])] if part else []
        self._move(count)
        return in_order(parts), count

    def _early_end(self, source: _Source, was_new: bool) -> Exception:
        """The error for an endless source that has ended, as `repeat` of nothing does."""
        if was_new:
            return self._plan.label_error(empty_source(source.name))
        return replay_error(self._plan, f"found its source {source.name!r} empty")

    def _cursor_of(self, source: _Source) -> _SizingCursor:
        if source.cursor is None:
            raise StateError(
                f"cannot resume: {self._plan.label} no longer has the source {source.name!r}, but "
                "still needs it, to rebuild what later operators hold. Keep it with the weight 0 "
                "for now, and remove it at a later restart."
            )
        return source.cursor
