"""`group_by_reducer`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import as_key, call_on_each, call_unpacked
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, node
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import ENDED, Deferred, Mark, recall, snapshot
from feedline.ops.elementwise.scan import Accumulator
from feedline.spec.arguments import checking, function
from feedline.tags import stored


@stored("Reducer")
@dataclass(frozen=True)
class Reducer:
    """What `Dataset.group_by_reducer` does with the elements of each key.

    Attributes:
        init_func: From a key to its first state.
        reduce_func: From a state and an element to the next state.
        finalize_func: From the last state to the output. A tuple is unpacked into its arguments.
    """

    init_func: Callable[[Any], Any]
    reduce_func: Callable[[Any, Any], Any]
    finalize_func: Callable[..., Any]

    def __post_init__(self) -> None:
        with checking("Reducer"):
            for what, value in vars(self).items():
                function(value, what)


@node(
    "GroupByReducer",
    op="group_by_reducer",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source",),
    work=Work.SERIAL_FUNCTION,
    traits=Trait.CALLS_USER | Trait.READS_SKIPPED,
)
class GroupByReducer(Plan):
    """Reduces each key's inputs. A failed one changes no state, and comes before the results."""

    source: Plan
    key_of: Callable[..., Any]
    reducer: Reducer

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ReducerCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _ReducerCursor(BufferedCursor):
    def __init__(self, plan: GroupByReducer, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._scope = context.scope
        self._sizer = BlockSizer()
        self._groups: dict[int, Accumulator] = {}
        for key, leaves in recall(mark.get("groups", [])):
            self._groups[key] = self._start_group(key)
            self._groups[key].restore(leaves)
        self._source = context.open_input(plan.source, mark, "input")
        # The groups between two blocks, in key order, and how many of them have been given out.
        self._saved = self._snapshot()
        self._keys = sorted(self._groups)
        self._given = 0

    def close(self) -> None:
        self._source.close()

    def _fill(self, n: int) -> Block | None:
        if self._source is not NO_INPUT:
            failures = self._reduce_until_failure(self._source)
            self._saved, self._keys = self._snapshot(), sorted(self._groups)
            return Block.of_outcomes(failures)
        if not (keys := self._keys[self._given : self._given + n]):
            return None
        self._given += len(keys)
        states = Block.of([self._groups.pop(key).state for key in keys])
        finalize = self._plan.reducer.finalize_func
        return Block.of(*call_on_each(finalize, states, self._scope, self._plan.label, adopt=True))

    def _mark_between_blocks(self) -> Mark:
        if self._source is not NO_INPUT:
            return {"input": self._source.mark(), "groups": self._saved}
        rest = partial(_from_index, self._saved, self._given)
        return {**ENDED, "groups": Deferred(self._plan.label, rest)}

    def _reduce_until_failure(self, source: Cursor) -> list[Exception]:
        failures: dict[int, Exception] = {}
        while not failures and (block := self._sizer.read(source.read, sys.maxsize)[0]):
            label = self._plan.label
            _, failures = call_on_each(self._add, block, self._scope, label, False, unpack=False)
        if not failures:
            source.close()
            self._source = NO_INPUT
        return [failures[at] for at in sorted(failures)]

    def _add(self, element: Any) -> None:
        key = as_key(call_unpacked(self._plan.key_of, element))
        group = self._groups.get(key) or self._start_group(key)
        group.update(self._plan.reducer.reduce_func(group.state, element))
        self._groups[key] = group

    def _start_group(self, key: int) -> Accumulator:
        return Accumulator(self._plan.reducer.init_func(np.int64(key)))

    def _snapshot(self) -> Deferred:
        groups = [[key, self._groups[key].leaves()] for key in sorted(self._groups)]
        return snapshot(self._plan.label, groups)


def _from_index(groups: Deferred, index: int) -> Any:
    return groups.get()[index:]
