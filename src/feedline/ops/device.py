"""The nodes behind `prefetch_to_device` and `map_on_gpu`."""

from __future__ import annotations

from dataclasses import field
from functools import cached_property
from typing import Any

from feedline.devices import adapter_for, adapter_kind
from feedline.devices.adapter import RowsHeld, Transfer
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import Fuses, TakesPurpose
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.ranks import require_shared_order
from feedline.engine.plan.traits import Trait
from feedline.faults import is_machine_fault
from feedline.ops.batch.batch import Batch, Unstacked
from feedline.ops.batch.unbatch import Rebatch
from feedline.ops.elementwise.map import Map
from feedline.ops.ranks.rank_batches import RankBatches
from feedline.ops.ranks.splits import splits_in
from feedline.ops.scheduling import OnDemand, Prefetch
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array

# One thread stages 4 GB/s, and a link takes about ten times that.
_MOST_STAGING_THREADS = 8
# Enough for each of those threads to have a large batch of images.
_STAGING_BYTES = 512 << 20


@node("ToDevice", op="prefetch_to_device")
class ToDevice(Transform, TakesPurpose, Fuses):
    device: Any  # what `as_device` returned

    @staticmethod
    def of(source: Plan, device: Any, count: int, name: str | None) -> Plan:
        """The plan that puts `source` on the device, `count` elements ahead of the consumer."""
        kind = adapter_kind(device)
        if (rows := kind.rows_held(device)) and rows.has_replicas:
            _require_same_data_in_replicas(source, rows)
        if not kind.is_thread_safe:  # then only the work on the host can be ahead
            source = Prefetch(source, count, name=name)
        moved = ToDevice(source, AUTOTUNE if kind.stages else None, device, name=name)
        return ahead_of_consumer(moved, count, name)

    def traits(self) -> int:
        is_thread_safe = adapter_kind(self.device).is_thread_safe
        return super().traits() | (0 if is_thread_safe else Trait.CONSUMERS_THREAD)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        rows = adapter_kind(self.device).rows_held(self.device)
        return purpose.for_all_ranks() if rows and rows.has_replicas else purpose

    def for_purpose(self, purpose: Purpose) -> Plan:
        return self.rewritten(device=_current(self.device))

    def fused(self) -> Plan:
        batch = self.source
        is_plain = isinstance(batch, Batch) and batch.only_copies and not isinstance(batch, Rebatch)
        if is_plain and adapter_kind(self.device).stages:
            return self.rewritten(source=batch.rewritten(leaves_unstacked=True))
        return self

    def apply(self, block: Block, scope: Scope) -> Block:
        adapter, failures = adapter_for(self.device), dict(block.failures)
        moved: list[Any] = [None] * len(block)
        with adapter.transfer(self._ranks) as transfer:
            for at, element in enumerate(block.elements()):
                if at not in failures:
                    try:
                        moved[at] = self._move(element, transfer)
                    except (TypeError, ValueError) as error:
                        if is_machine_fault(error):
                            raise
                        failures[at] = error.with_traceback(None)
        return Block([adapter.column_of(moved)], len(block), None, failures)

    def spec(self, of: SpecOf) -> Any:
        return of(self.source)

    def autotuned_workers(self) -> int:
        return min(super().autotuned_workers(), _MOST_STAGING_THREADS)

    def bytes_ahead(self, context: OpenContext, workers: int) -> int:
        return context.options.buffer_bytes or _STAGING_BYTES

    @cached_property
    def _ranks(self) -> int:
        batches = [
            each for each in splits_in(self.logical.source) if isinstance(each.node, RankBatches)
        ]
        return max((each.world_size for each in batches), default=0)

    def _move(self, element: Any, transfer: Transfer) -> Any:
        def stacked(_: nest.Path, leaf: Any) -> Any:
            return leaf.stack(transfer.allocate) if type(leaf) is Unstacked else leaf

        element = nest.map_leaves(stacked, element)
        try:
            return transfer.send(element)
        except (TypeError, ValueError) as error:
            raise (error if is_machine_fault(error) else self.label_error(error)) from None


@node("DeviceMap", op="map_on_gpu")
class DeviceMap(Map):
    device: Any = field(kw_only=True)

    def for_purpose(self, purpose: Purpose) -> Plan:
        return self.rewritten(device=_current(self.device))

    def traits(self) -> int:
        return self.declared.traits & ~Trait.FUSES

    def feeding_batch(self, size: int) -> Plan:
        return self

    def apply(self, block: Block, scope: Scope) -> Block:
        adapter = adapter_for(self.device)
        with adapter.computing():
            results, failures = call_on_each(
                self._call, block, scope, self.label, adopt=True, finish=adapter.finish_result
            )
        return Block([adapter.column_of(results)], len(block), None, failures)

    def _call(self, *arguments: Any) -> Any:
        result = self.function(*arguments)
        for path, leaf in nest.leaves_of(result):
            if isinstance(leaf, list) and leaf and is_foreign_array(leaf[0]):
                raise TypeError(
                    f"{nest.describe_path(path)} is a list of tensors, and a list stands for one "
                    "NumPy array. Use a tuple"
                )
        return result


def _current(device: Any) -> Any:
    """The device that a name such as "cuda" stands for. Lowering asks in the consumer's thread."""
    return adapter_kind(device).current(device)


def _require_same_data_in_replicas(source: Plan, rows: RowsHeld) -> None:
    """Raises ValueError if hosts that hold the same rows could differ, which JAX never checks."""
    require_shared_order(source, "hosts that hold the same rows would differ", values=True)
    for split in splits_in(source):
        if not isinstance(split.node, RankBatches):
            is_by_host = split.world_size == rows.hosts
        else:  # if the hosts split nothing, the transfer says so, and names the leaf
            is_by_host = rows.parts > 1
        if is_by_host and (split.rank, split.world_size) != (rows.part, rows.parts):
            raise ValueError(
                f"the sharding splits the rows into {rows.parts} part(s) for {rows.hosts} hosts, "
                "so hosts that hold the same part need the same data. On this host, pass "
                f"{split.node.label} {split.arguments_for(rows.part, rows.parts)}; it has "
                f"{split.arguments_for(split.rank, split.world_size)}"
            )


def ahead_of_consumer(source: Plan, count: int, name: str | None) -> Plan:
    """A prefetch that hands each element over alone, to the CUDA stream that is then current."""
    return OnDemand(Prefetch(source, count, name=name), name=name)
