"""Operators that call a function on each element."""

import sys
from collections.abc import Callable
from typing import Any

from feedline import _kernels
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Dense, Objects
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, plan_node
from feedline.executors import TASK_BYTES, TASK_SECONDS, THREAD
from feedline.executors.capacity import capacity_of
from feedline.runtime.workers import Scope
from feedline.spec.conform import conform

# Columns cost some Python each, which only many rows repay.
_FEWEST_COLLECTED = 32


@plan_node
class Map(Transform):
    op = "map"

    function: Callable[..., Any]
    signature: Any = None  # the declared spec of the results, if there is one
    executor: str = THREAD

    def apply(self, block: Block, scope: Scope) -> Block:
        return self.apply_with(None, block, scope)

    def apply_with(self, finish: Callable[[Any], Any] | None, block: Block, scope: Scope) -> Block:
        function = self.function if self.signature is None else self._call_and_check
        return Block.of(
            *call_on_each(function, block, scope, self.label, adopt=True, finish=finish)
        )

    def spec(self, of: SpecOf) -> Any:
        return super().spec(of) if self.signature is None else self.signature

    def where_it_runs(self) -> str:
        return self.executor

    def autotuned_workers(self) -> int:
        return capacity_of(self.executor)

    def task(self, context: OpenContext) -> Callable[[Block, Scope], Block]:
        if self.executor == THREAD:
            is_plain = type(self).apply is Map.apply
            return self._apply_by_column if context.stacked is self and is_plain else self.apply
        from feedline.executors.mapping import RemoteTransform  # slow to import

        return RemoteTransform(self, self.executor, context.stacked is self)

    def new_sizer(self, context: OpenContext) -> BlockSizer:
        if self.executor == THREAD:
            return super().new_sizer(context)
        return BlockSizer(
            min(TASK_BYTES, (context.options.buffer_bytes or sys.maxsize) // 4), TASK_SECONDS
        )

    def bytes_ahead(self, context: OpenContext, workers: int) -> int:
        if self.executor == THREAD or context.options.buffer_bytes:
            return context.buffer_bytes
        return max(
            context.buffer_bytes, 2 * workers * TASK_BYTES
        )  # or large results would idle some

    def _apply_by_column(self, block: Block, scope: Scope) -> Block:
        """For a `batch`, which would otherwise take dicts apart when they have left the cache."""
        if len(block) < _FEWEST_COLLECTED:
            return self.apply(block, scope)
        collector = _kernels.Collector(len(block))
        results = self.apply_with(collector.take, block, scope)
        if not (count := len(collector)):
            return results
        columns = {
            key: Objects(values) if isinstance(values, list) else Dense(values)
            for key, values in collector.columns().items()
        }
        collected = Block.of_columns(columns, count)
        if count == len(block):
            return collected
        elements = results.elements()
        sound = (at for at in range(len(elements)) if at not in results.failures)
        for at, element in zip(sound, collected.elements(), strict=False):
            elements[at] = element
        return Block.of(elements, results.failures)

    def _call_and_check(self, *arguments: Any) -> Any:
        return conform(self.signature, self.function(*arguments))


@plan_node
class Declared(Transform):
    """Fails the elements that do not fit `signature`."""

    op = "declared spec"

    signature: Any

    @staticmethod
    def after(source: Plan, signature: Any) -> Plan:
        return source if signature is None else Declared(source, None, signature)

    def apply(self, block: Block, scope: Scope) -> Block:
        label = self.source.label
        return Block.of(*call_on_each(self._check, block, scope, label, adopt=True, unpack=False))

    def spec(self, of: SpecOf) -> Any:
        return self.signature

    def _check(self, element: Any) -> Any:
        return conform(self.signature, element)
