"""Operators that carry a user's state from element to element: `scan` and `reduce`."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import adopted, call_on_each
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, plan_node
from feedline.engine.state.marks import START, Mark, recall, snapshot
from feedline.errors import add_label
from feedline.spec import nest
from feedline.spec.conform import conform
from feedline.spec.convert import describe_values
from feedline.spec.specs import without_sizes


class Accumulator:
    """A state that may change its shapes, but not its dtypes, kinds or nesting."""

    __slots__ = ("_spec", "state")

    def __init__(self, initial: Any) -> None:
        self.state = nest.map_leaves(_private_copy, adopted(initial))
        self._spec = without_sizes(describe_values(self.state, _refuse_dataset), keep_rank=False)

    def update(self, new: Any) -> None:
        if type(new) is type(self.state) and isinstance(new, np.number):
            self.state = new
            return
        try:
            self.state = conform(self._spec, new)
        except TypeError as error:
            add_label(error, "the new state must be like the initial one")
            raise

    def leaves(self) -> list[Any]:
        """The state without its nesting, whose types no stored state could name."""
        return [leaf for _, leaf in nest.leaves_of(self.state)]

    def restore(self, leaves: list[Any]) -> None:
        remaining = iter(leaves)
        self.state = nest.map_leaves(lambda *_: next(remaining), self._spec)


def _private_copy(_: nest.Path, leaf: Any) -> Any:
    """Functions may change their state in place, so even a foreign object is copied."""
    try:
        return copy.deepcopy(leaf)
    except (TypeError, copy.Error):
        return leaf


def _refuse_dataset(_: Any) -> None:
    raise TypeError("a state cannot hold a dataset")


@plan_node
class Scan(Plan):
    """A failed step's result is not taken for the new state."""

    op = "scan"

    source: Plan
    initial: Any
    function: Callable[[Any, Any], Any]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ScanCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


class _ScanCursor(ReadingCursor):
    def __init__(self, plan: Scan, context: OpenContext, mark: Mark) -> None:
        super().__init__()
        self._plan = plan
        self._scope = context.scope
        self._accumulator = Accumulator(plan.initial)
        if "state" in mark:
            self._accumulator.restore(recall(mark["state"]))
        self._source = context.open(plan.source, mark.get("source", START))

    def read(self, n: int) -> Block | None:
        block, label = self._source.read(n), self._plan.label
        return block and Block.of(
            *call_on_each(self._step, block, self._scope, label, adopt=True, unpack=False)
        )

    def mark(self) -> Mark:
        state = snapshot(self._plan.label, self._accumulator.leaves())
        return {"source": self._source.mark(), "state": state}

    def close(self) -> None:
        self._source.close()

    def _step(self, element: Any) -> Any:
        result = self._plan.function(self._accumulator.state, element)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"the function must return a pair of the new state and the output, not "
                f"{nest.describe(result)}"
            )
        self._accumulator.update(result[0])
        return result[1]


def reduce(elements: Iterable[Any], initial: Any, function: Callable[[Any, Any], Any]) -> Any:
    accumulator = Accumulator(initial)
    for element in elements:
        accumulator.update(function(accumulator.state, element))
    return accumulator.state
