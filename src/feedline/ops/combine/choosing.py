"""The cursor of `choose_from_datasets` and `sample_from_datasets`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor, PeekingCursor
from feedline.engine.cursors.cursor import Picked, pick_from, pick_fully
from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.data.block import Block, Failures, concatenate
from feedline.engine.data.columns import Dense
from feedline.engine.execute.calls import as_integer, call_on_each
from feedline.engine.execute.epochs import warn_user
from feedline.engine.plan.context import OpenContext
from feedline.engine.state.marks import ENDED, START, Mark
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.ops.combine.choose import Choose

_MOST_CHOICES = 1 << 16
_FAILED = -1


class ChoosingCursor(BufferedCursor):
    """Serves choices in bulk: as many at once as the inputs have elements at hand for.

    With `ends_on_last_input`, the last input that is left is read without any choices.
    """

    def __init__(
        self, plan: Choose, context: OpenContext, mark: Mark, ends_on_last_input: bool
    ) -> None:
        self._plan = plan
        self._context = context
        self._ends_on_last_input = ends_on_last_input
        self._can_jump = plan.has_endless_inputs
        self._pick_limit = ByteLimit()
        # How many choices the last block used up, and how many of them made one element.
        self._last_count, self._choices_per_element = 0, 1
        # The inputs that have given this cursor nothing.
        self._unused = set(range(len(plan.sources)))
        if mark:
            self._settle_all()
        self._open(mark)

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and self._can_jump:
            if not (step := self._pick_among(np.arange(0), n - passed)[1]):
                return passed
            passed += step
        return passed + super().skip(n - passed)

    def pick(self, positions: Indices) -> Picked:
        if not self._can_jump:
            return super().pick(positions)
        positions = positions[: self._pick_limit.most]
        block, passed = self._pick_among(positions, int(positions[-1]) + 1)
        self._pick_limit.record(block)
        return block, passed

    def _pick_among(self, positions: Indices, most: int) -> Picked:
        """Passes 1 to `most` elements, and fetches only those at `positions` if it can."""
        self._begin_step()
        before = self.mark()
        is_clear = not self._block and len(self._inputs) == len(self._marks)
        if is_clear and (choices := self._choices.peek(min(most, _MOST_CHOICES))):
            chosen, failures = self._interpret(choices)
            if not failures:
                if picked := self._jump(chosen, positions[positions < len(chosen)]):
                    return picked
                # An input has ended after all, as `repeat` of an empty dataset does.
                self.close()
                self._open(before)
        self._can_jump = bool(self._block)  # after that block, it may
        return pick_from(self.read(min(most, _MOST_CHOICES)), positions)

    def close(self) -> None:
        for cursor in (self._choices, *self._inputs.values()):
            cursor.close()

    def _open(self, mark: Mark) -> None:
        plan, context = self._plan, self._context
        self._choices = PeekingCursor(context.open_input(plan.choices, mark, "choices"))
        # Each input's mark, or None once it has ended. Those of `_moved` are out of date.
        self._marks: list[Mark | None] = list(
            mark.get("inputs", [None if mark.get("ended") else START] * len(plan.sources))
        )
        self._inputs = {
            number: PeekingCursor(context.branch(number).open(plan.sources[number], at))
            for number, at in enumerate(self._marks)
            if at is not None
        }
        self._moved = set(self._inputs)
        # The last entry is for `_FAILED`, since a failed choice fills a position too.
        self._is_live = np.array([at is not None for at in self._marks] + [True])

    def _mark_between_blocks(self) -> Mark:
        if not self._inputs:
            return ENDED
        while self._moved:
            cursor = self._inputs.get(number := self._moved.pop())
            self._marks[number] = cursor.mark() if cursor else None
        return {"choices": self._choices.mark(), "inputs": self._marks.copy()}

    def _fill(self, n: int) -> Block | None:
        self._begin_step()
        if len(self._inputs) == 1 and self._ends_on_last_input:
            [(number, cursor)] = self._inputs.items()
            self._moved.add(number)
            if (block := cursor.read(n)) is None:
                self._warn_if_empty(number)
            self._unused.discard(number)
            return block
        # Few while the inputs give short blocks, and ever more while ended ones are chosen.
        reach = min(n * self._choices_per_element, 2 * self._last_count + 8, _MOST_CHOICES)
        if not (self._inputs and (choices := self._choices.peek(reach))):
            return None
        chosen, failures = self._interpret(choices)
        groups = _by_input(chosen, np.flatnonzero(self._is_live[chosen]))
        count = self._count_servable(groups, len(chosen), may_retire=not failures)
        if not count:
            self._retire(int(chosen[0]))
            return Block.of([])
        self._choices.skip(count)
        block = self._serve(groups, count, failures)
        self._last_count = count
        self._choices_per_element = count // len(block) if block else _MOST_CHOICES
        return block

    def _interpret(self, choices: Block) -> tuple[Indices, Failures]:
        """The chosen inputs, with `_FAILED` at each failure."""
        column = choices.loaded().sole_column()
        if not choices.failures and type(column) is Dense and column.array.ndim == 1:
            array = column.array
            if array.dtype.kind in "iu" and array.min() >= 0 and array.max() < len(self._marks):
                return array.astype(np.int64, copy=False), {}
        scope, label = self._context.scope, self._plan.label
        chosen, failures = call_on_each(self._check, choices, scope, label, False, unpack=False)
        return np.array([_FAILED if number is None else number for number in chosen]), failures

    def _check(self, choice: Any) -> int:
        number = as_integer(choice, "a choice")
        if not 0 <= number < len(self._marks):
            raise ValueError(f"the choice {number} names none of the {len(self._marks)} datasets")
        return number

    def _count_servable(
        self, groups: list[tuple[int, Indices]], count: int, may_retire: bool
    ) -> int:
        """How many of the first choices the inputs have elements at hand for."""
        for number, places in groups:
            if places[0] >= count:
                break
            if number == _FAILED:
                continue
            wanted = int(places.searchsorted(count))
            at_hand = self._inputs[number].stock(wanted)
            if not at_hand and may_retire and not self._plan.stop_on_empty:
                self._retire(number)
            elif at_hand < wanted:
                count = int(places[at_hand])
        return count

    def _serve(self, groups: list[tuple[int, Indices]], count: int, failures: Failures) -> Block:
        parts = []
        for number, places in groups:
            if places[0] >= count:
                break
            places = places[: places.searchsorted(count)]
            if number == _FAILED:
                parts.append((Block.of_outcomes([failures[at] for at in places.tolist()]), places))
            elif (cursor := self._inputs.get(number)) and (part := cursor.read(len(places))):
                self._moved.add(number)
                self._unused.discard(number)
                parts.append((part, places))
        return in_order(parts) or Block.of([])

    def _jump(self, chosen: Indices, positions: Indices) -> Picked | None:
        """Passes all these choices, with each input picking its own; None if an input ends."""
        is_wanted = np.zeros(len(chosen), bool)
        is_wanted[positions] = True
        parts = []
        for number, places in _by_input(chosen, np.arange(len(chosen))):
            ranks = np.flatnonzero(is_wanted[places])
            part, passed = pick_fully(self._inputs[number], ranks, len(places))
            if passed < len(places):
                return None
            self._moved.add(number)
            self._unused.discard(number)
            parts += [(part, places[ranks])] if part else []
        self._choices.skip(len(chosen))
        return in_order(parts), len(chosen)

    def _begin_step(self) -> None:
        self._context.scope.check()
        if self._unused and self._context.status.restoring:
            self._settle_all()

    def _settle_all(self) -> None:
        """Ends the warnings in a restored iterator, since the run that it continues gave them."""
        self._settled_inputs().update(range(len(self._plan.sources)))
        self._unused.clear()

    def _settled_inputs(self) -> set[int]:
        # A function makes a new plan at each call, so mixtures are told apart by their arguments.
        key = f"{self._plan.label} {self._plan.ordering()}"
        return self._context.status.warned.setdefault(key, set())

    def _warn_if_empty(self, number: int) -> None:
        """Warns if an input that has ended gave nothing, once for each iterator."""
        if number in self._unused and number not in (settled := self._settled_inputs()):
            settled.add(number)
            if message := self._plan.warning_if_empty(number):
                warn_user(message)

    def _retire(self, number: int) -> None:
        self._warn_if_empty(number)
        self._inputs.pop(number).close()
        self._is_live[number] = False
        self._moved.add(number)
        if self._plan.stop_on_empty or not self._inputs:
            self.close()
            self._inputs.clear()


def _by_input(chosen: Indices, places: Indices) -> list[tuple[int, Indices]]:
    """Each input that is chosen at some of `places`, with those places; the earliest first."""
    if not len(places):
        return []
    places = places[np.argsort(chosen[places], kind="stable")]
    numbers = chosen[places]
    starts = np.flatnonzero(np.diff(numbers, prepend=_FAILED - 1))
    stops = np.append(starts[1:], len(places))
    order = np.argsort(places[starts])
    bounds = zip(starts[order].tolist(), stops[order].tolist(), strict=True)
    return [(numbers.item(start), places[start:stop]) for start, stop in bounds]


def in_order(parts: list[tuple[Block, Indices]]) -> Block | None:
    """One block of several, each of which comes with the places of its elements."""
    if len(parts) <= 1:
        return parts[0][0] if parts else None
    blocks, places = zip(*parts, strict=True)
    return concatenate(blocks).take(np.argsort(np.concatenate(places)))
