"""`choose_from_datasets`, and `sample_from_datasets`, which makes the choices at random."""

from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import Lookahead
from feedline.engine.cursors.cursor import Cursor, LotCursor
from feedline.engine.data.block import Block, Failures, concatenate
from feedline.engine.data.columns import Dense
from feedline.engine.execute.calls import as_integer, call_on_each
from feedline.engine.execute.specs import common_spec_of
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed
from feedline.ops.combine.zip import Zip
from feedline.runtime.workers import Scope
from feedline.sources.numbers import Random
from feedline.spec.dtypes import Array, Indices

_MOST_CHOICES = 1 << 16


@plan_node
class Choose(Plan):
    """A choice that failed, or names no input, fills one position."""

    op = "choose_from_datasets"

    sources: tuple[Plan, ...]
    choices: Plan
    stop_on_empty: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ChooseCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {"inputs": len(self.sources), "stop_on_empty_dataset": self.stop_on_empty}

    def spec(self, of: SpecOf) -> Any:
        return common_spec_of(self.sources, of)


@plan_node
class Sample(Choose):
    op = "sample_from_datasets"

    weights: str | None  # as text, which no way of storing a state rounds

    def ordering(self) -> dict[str, Any]:
        return {**super().ordering(), "weights": self.weights}


def sample(
    sources: tuple[Plan, ...],
    weights: Any,
    seed: Seed,
    each_epoch: bool,
    stop_on_empty: bool,
    name: str | None,
) -> Plan:
    """`weights` is None, a weight for each source, or a plan of those."""
    numbers = _Numbers(seed, each_epoch, name=name)
    if isinstance(weights, Plan):
        choices: Plan = _ByVaryingWeights(Zip.pair(numbers, weights), None, len(sources), name=name)
        return Sample(sources, choices, stop_on_empty, None, name=name)
    weights = _check_weights([1] * len(sources) if weights is None else weights, len(sources))
    # An input that is never chosen would never be seen to end.
    sources = tuple(source for source, weight in zip(sources, weights, strict=True) if weight)
    if len(sources) == 1:
        return sources[0]
    choices = _ByWeights(numbers, None, weights[weights > 0], name=name)
    return Sample(sources, choices, stop_on_empty, str(weights.tolist()), name=name)


class _Numbers(Random):
    op = Sample.op


@plan_node
class _ByWeights(Transform):
    op = Sample.op

    weights: Array

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block([Dense(_draw(block.stack(0, len(block)), self.weights))], len(block))


@plan_node
class _ByVaryingWeights(Transform):
    op = Sample.op

    count: int

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block.of(*call_on_each(self._choose, block, scope, self.label, adopt=True))

    def _choose(self, number: Any, weights: Any) -> Any:
        return _draw(number, _check_weights(weights, self.count))


def _draw(numbers: Any, weights: Array) -> Any:
    bounds = weights.cumsum()
    return np.searchsorted(bounds / bounds[-1], numbers / Random.LIMIT, side="right")


def _check_weights(given: Any, count: int) -> Array:
    weights = np.asarray(given)
    if weights.dtype.kind not in "iuf":
        raise TypeError(f"weights must be numbers, not {given!r}")
    if weights.shape != (count,):
        raise ValueError(
            f"weights must hold one number for each of {count} datasets, not {given!r}"
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(
            f"weights must be finite, not negative and not all zero, but are {given!r}"
        )
    return weights.astype(np.float64)


class _ChooseCursor(LotCursor):
    """Moves as many choices at once as the inputs have elements for."""

    def __init__(self, plan: Choose, context: OpenContext, mark: Mark) -> None:
        super().__init__()
        self._plan = plan
        self._scope = context.scope
        self._ended: bool = mark.get("ended", False)
        self._choices = Lookahead(context.open(plan.choices, mark.get("choices", START)))
        # None for an input that has been found empty.
        marks = mark.get("inputs", [START] * len(plan.sources))
        self._inputs = [
            None if at is None else Lookahead(context.branch(number).open(plan.sources[number], at))
            for number, at in enumerate(marks)
        ]
        self._last_count = 0
        self._last_was_empty = False

    def close(self) -> None:
        for cursor in filter(None, [self._choices, *self._inputs]):
            cursor.close()

    def _make_lot(self, n: int) -> Block | None:
        self._scope.check()
        # Few while the inputs give short blocks, and ever more while only empty ones are chosen.
        reach = min(2 * self._last_count + 8, _MOST_CHOICES)
        if self._ended or not (
            choices := self._choices.peek(reach if self._last_was_empty else min(n, reach))
        ):
            return None
        chosen, failures = self._interpret(choices)
        count = self._count_servable(chosen)
        if not count:
            self._retire(int(chosen[0]))
            return Block.of([])
        self._choices.skip(count)
        lot = self._serve(chosen[:count], failures)
        self._last_count, self._last_was_empty = count, not lot
        return lot

    def _mark_between_lots(self) -> Mark:
        if self._ended:
            return {"ended": True}
        inputs = [cursor and cursor.mark() for cursor in self._inputs]
        return {"choices": self._choices.mark(), "inputs": inputs}

    def _interpret(self, choices: Block) -> tuple[Indices, Failures]:
        """The chosen inputs, with -1 at each failure."""
        column = choices.loaded().sole_column()
        if not choices.failures and type(column) is Dense and column.array.ndim == 1:
            array = column.array
            if array.dtype.kind in "iu" and array.min() >= 0 and array.max() < len(self._inputs):
                return array.astype(np.int64, copy=False), {}
        chosen, failures = call_on_each(
            self._check_choice, choices, self._scope, self._plan.label, adopt=False, unpack=False
        )
        return np.array([-1 if number is None else number for number in chosen]), failures

    def _check_choice(self, choice: Any) -> int:
        number = as_integer(choice, "a choice")
        if not 0 <= number < len(self._inputs):
            raise ValueError(f"the choice {number} names none of the {len(self._inputs)} datasets")
        return number

    def _count_servable(self, chosen: Indices) -> int:
        count = len(chosen)
        for number in dict.fromkeys(chosen.tolist()):
            if number >= 0 and (cursor := self._inputs[number]):
                places = np.flatnonzero(chosen[:count] == number)
                if len(places) and (at_hand := cursor.stock(len(places))) < len(places):
                    count = int(places[at_hand])
        return count

    def _serve(self, chosen: Indices, failures: Failures) -> Block:
        parts, places = [], []
        for number in np.unique(chosen).tolist():
            wanted = np.flatnonzero(chosen == number)
            if number < 0:
                part: Block | None = Block.of_outcomes([failures[at] for at in wanted.tolist()])
            else:
                cursor = self._inputs[number]
                part = cursor.read(len(wanted)) if cursor else None
            if part:
                parts.append(part)
                places.append(wanted)
        if len(parts) <= 1:
            return parts[0] if parts else Block.of([])
        return concatenate(parts).take(np.argsort(np.concatenate(places)))

    def _retire(self, number: int) -> None:
        if cursor := self._inputs[number]:
            cursor.close()
        self._inputs[number] = None
        self._ended = self._plan.stop_on_empty or not any(self._inputs)
        if self._ended:
            self.close()
