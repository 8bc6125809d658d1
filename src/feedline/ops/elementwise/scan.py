"""Operators that carry a user's state from element to element: `scan` and `reduce`."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.cursors.unary import UnaryCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import adopted, call_on_each
from feedline.engine.plan.capabilities import ChecksRanks
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, node
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import Mark, recall, snapshot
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


@node(
    "Scan",
    op="scan",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source",),
    work=Work.SERIAL_FUNCTION,
    traits=Trait.CALLS_USER | Trait.READS_SKIPPED,
)
class Scan(ChecksRanks):
    """Carries a state from element to element. A step that fails leaves the state as it was."""

    source: Plan
    initial: Any
    function: Callable[[Any, Any], Any]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ScanCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}

    def why_out_of_step(self) -> str:
        return "each rank would have a state of its own. Put it before sharded_batch"

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


class _ScanCursor(UnaryCursor, ReadingCursor):
    def __init__(self, plan: Scan, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._scope = context.scope
        self._limit = ByteLimit()
        self._accumulator = Accumulator(plan.initial)
        if "state" in mark:
            self._accumulator.restore(recall(mark["state"]))
        super().__init__(context.open_input(plan.source, mark))

    def read(self, n: int) -> Block | None:
        block, label = self.source.read(min(n, self._limit.most)), self._plan.label
        block = block and Block.of(
            *call_on_each(self._step, block, self._scope, label, adopt=True, unpack=False)
        )
        self._limit.record(block)
        return block

    def position(self) -> Mark:
        state = snapshot(self._plan.label, self._accumulator.leaves())
        return {"source": self.source.mark(), "state": state}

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
