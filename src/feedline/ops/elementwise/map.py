"""Operators that call a function on each element."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from feedline import _kernels
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.data.columns import Dense, Objects
from feedline.engine.execute.calls import BlockFull, call_on_each, call_unpacked
from feedline.engine.execute.transform import Apply, Transform
from feedline.engine.plan.capabilities import FeedsBatch, Fuses, TakesPurpose
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, node, set_by_lowering
from feedline.engine.plan.options import Options
from feedline.engine.plan.traits import Trait, Work
from feedline.executors import TASK_BYTES, TASK_SECONDS, THREAD
from feedline.executors.capacity import capacity_of
from feedline.ops.elementwise.parse_call import ParseCall, is_parse_call
from feedline.runtime.scope import Scope
from feedline.runtime.sharing import WorkSharing
from feedline.runtime.threads import Runtime, TaskQueue
from feedline.spec.conform import conform

# Columns cost some Python each, which only many rows repay.
_FEWEST_COLLECTED = 32

_rearranging: list[Callable[..., Any]] = []


def only_rearranges(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function of feedline's that moves leaves unread, so that it works on specs too."""
    _rearranging.append(function)
    return function


@node("Map", op="map", work=Work.FUNCTION, traits=Trait.CALLS_USER)
class Map(Transform, FeedsBatch, TakesPurpose, Fuses):
    """Calls a user's function on each element, on threads or in an executor's workers.

    Subclasses get that with `apply`, and may override it for the blocks that they know.
    """

    function: Callable[..., Any]
    signature: Any = None  # the declared spec of the results, if there is one
    executor: str = THREAD
    # Whether its consumer only copies the results into batches.
    feeds_batch: bool = set_by_lowering(default=False)

    def apply(self, block: Block, scope: Scope) -> Block:
        if self.feeds_batch and len(block) >= _FEWEST_COLLECTED:
            return self._apply_by_column(block, scope)
        return self.apply_with(None, block, scope, BLOCK_BYTES)

    def apply_with(
        self, finish: Callable[[Any], Any] | None, block: Block, scope: Scope, max_bytes: int
    ) -> Block:
        """`apply`, with the arguments of `call_on_each`."""
        function = self.function if self.signature is None else self._call_and_check
        return Block.of(
            *call_on_each(function, block, scope, self.label, True, True, finish, max_bytes)
        )

    def spec(self, of: SpecOf) -> Any:
        if any(self.function is each for each in _rearranging):
            return call_unpacked(self.function, of(self.source))
        return super().spec(of) if self.signature is None else self.signature

    def traits(self) -> int:
        if self.executor == THREAD and self.signature is None and is_parse_call(self.function):
            return super().traits()
        return super().traits() & ~(Trait.TAKES_PURPOSE | Trait.FUSES)

    def fused(self) -> Plan:
        assert isinstance(self.function, partial)
        return ParseCall.in_place_of(self, self.function, self.purpose)

    def feeding_batch(self, size: int) -> Plan:
        return self.rewritten(feeds_batch=True)

    def notes(self, options: Options) -> list[str]:
        where = [] if self.executor == THREAD else [f"in {self.executor} workers"]
        fused = ["fused: its results go straight into the batch's columns"] * self.feeds_batch
        return [*super().notes(options), *where, *fused]

    def autotuned_workers(self) -> int:
        return capacity_of(self.executor)

    def task(self, sharing: WorkSharing) -> Apply:
        if self.executor == THREAD:
            return self.apply
        from feedline.executors.mapping import RemoteTransform  # slow to import

        return RemoteTransform(self, self.executor, self.feeds_batch)

    def new_queue(self, runtime: Runtime, size: int) -> TaskQueue:
        # A thread that waits for a worker takes no core.
        return super().new_queue(runtime, size) if self.executor == THREAD else runtime.queue(size)

    def new_sizer(self, context: OpenContext) -> BlockSizer:
        if self.executor == THREAD:
            return super().new_sizer(context)
        most = (context.options.buffer_bytes or sys.maxsize) // 4
        return BlockSizer(min(TASK_BYTES, most), TASK_SECONDS)

    def bytes_ahead(self, context: OpenContext, workers: int) -> int:
        usual = super().bytes_ahead(context, workers)
        if self.executor == THREAD or context.options.buffer_bytes:
            return usual
        return max(usual, 2 * workers * TASK_BYTES)  # or large results would leave workers idle

    def _apply_by_column(self, block: Block, scope: Scope) -> Block:
        """`apply`, but splits each resulting dict into columns while it is in the CPU's cache."""
        collector = _kernels.Collector(len(block))
        try:
            return _with_collected(
                self.apply_with(collector.take, block, scope, BLOCK_BYTES), collector
            )
        except BlockFull as full:
            full.done = _with_collected(full.done, collector)
            raise

    def _call_and_check(self, *arguments: Any) -> Any:
        return conform(self.signature, self.function(*arguments))


def _with_collected(results: Block, collector: _kernels.Collector) -> Block:
    """The results, with the leading ones, which the collector took, put back."""
    if not (count := len(collector)):
        return results
    columns = {
        key: Objects(values) if isinstance(values, list) else Dense(values)
        for key, values in collector.columns().items()
    }
    collected = Block.of_columns(columns, count)
    if count == len(results):
        return collected
    elements = results.elements()
    sound = (at for at in range(len(elements)) if at not in results.failures)
    for at, element in zip(sound, collected.elements(), strict=False):
        elements[at] = element
    return Block.of(elements, results.failures)


@node("Declared", op="declared spec")
class Declared(Transform):
    """Fails the elements that do not fit `signature`."""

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
