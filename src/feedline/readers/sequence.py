"""`from_sequence` and `IndexedDataset`: transforms from indices to what a source has there."""

import logging
import weakref
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.data.block import BLOCK_BYTES, Block, concatenate
from feedline.engine.data.columns import Dense
from feedline.engine.execute.calls import BlockFull, call_on_each
from feedline.engine.execute.transform import Apply, Transform, apply_to_all
from feedline.engine.plan.capabilities import TakesPurpose
from feedline.engine.plan.node import Plan, SpecOf, node
from feedline.engine.plan.traits import Trait, Work
from feedline.faults import is_machine_fault
from feedline.ops.elementwise.map import Map
from feedline.readers.custom.api import IndexedSource
from feedline.readers.custom.results import is_element, noted, take_apart, to_block
from feedline.runtime.scope import Scope
from feedline.runtime.sharing import WorkSharing
from feedline.sources.numbers import Range
from feedline.spec.conform import conform
from feedline.spec.dtypes import Indices
from feedline.tags import stored

# The size of a first request, while it is not known how large the rows are.
_FEWEST_AT_FIRST, _MOST_AT_FIRST = 16, 1024

# The classes of sequences whose failing `__getitems__` has been logged.
_reported: weakref.WeakSet[type] = weakref.WeakSet()


@node("SequenceIndices", op="from_sequence")
class _Indices(Range):
    def ordering(self) -> dict[str, Any]:
        return {"length": self.length}


@node("SourceIndices", op="IndexedDataset")
class _SourceIndices(_Indices):
    pass


@node(work=Work.PYTHON_SOURCE, traits=Trait.CALLS_USER)
class _Fetching(Transform, TakesPurpose):
    """The base of the nodes that fetch many rows in one call. Subclasses write `fetch`.

    A call gets as many indices as fit a block, and at least those of one later batch.
    """

    @abstractmethod
    def fetch(self, indices: Indices, scope: Scope) -> Block: ...

    def is_vectorized(self) -> bool:
        return True

    def task(self, sharing: WorkSharing) -> Apply:
        limit = ByteLimit()
        limit.most = _FEWEST_AT_FIRST
        fewest = min(self.purpose.awaited, _MOST_AT_FIRST)

        def apply(block: Block, scope: Scope) -> Block:
            column = block.loaded().columns[0]
            assert isinstance(column, Dense)
            parts: list[Block] = []
            done = nbytes = 0
            while done < len(block):
                if nbytes >= BLOCK_BYTES:
                    raise BlockFull(concatenate(parts), block.slice(done, len(block)))
                scope.check()
                part = self.fetch(column.array[done : done + max(limit.most, fewest)], scope)
                limit.record(part)
                parts.append(part)
                done, nbytes = done + len(part), nbytes + part.nbytes()
            return concatenate(parts)

        return apply

    def apply(self, block: Block, scope: Scope) -> Block:
        return self.task(WorkSharing(scope))(block, scope)


@node("SequenceItems", op=_Indices.op, work=Work.PYTHON_SOURCE)
class _Items(Map):
    pass


@node("SequenceBatches", op=_Indices.op)
class _ItemBatches(_Fetching):
    """The items of a sequence that has torch's `__getitems__`."""

    sequence: Any
    signature: Any

    def fetch(self, indices: Indices, scope: Scope) -> Block:
        failure = None
        try:
            items = self.sequence.__getitems__(indices.tolist())
        except Exception as error:
            if is_machine_fault(error):
                raise
            items, failure = None, repr(error)
        # Single calls find which item fails. They also serve if the batch has come collated.
        if type(items) is not list or len(items) != len(indices):
            single = _Items(
                self.source, None, _ItemAt(self.sequence), self.signature, name=self.name
            )
            rows = apply_to_all(single.apply, Block.of_columns(Dense(indices), len(indices)), scope)
            if failure and not rows.failures:
                self._warn_once(failure)
            return rows
        fetched, items = Block.of(items.copy()), None
        return Block.of(*call_on_each(self._fit, fetched, scope, self.label, True, unpack=False))

    def spec(self, of: SpecOf) -> Any:
        return super().spec(of) if self.signature is None else self.signature

    def _warn_once(self, failure: str) -> None:
        if (kind := type(self.sequence)) not in _reported:
            _reported.add(kind)
            logging.getLogger("feedline").warning(
                "%s: %s.__getitems__ raised %s, though each of the items can be fetched alone. "
                "They are fetched one by one whenever it raises, which may be slow",
                self.label,
                kind.__name__,
                failure,
            )

    def _fit(self, item: Any) -> Any:
        return item if self.signature is None else conform(self.signature, item)


@node("SourceRows", op=_SourceIndices.op)
class _SourceRows(_Fetching):
    """The rows of an `IndexedSource`."""

    rows_from: IndexedSource

    def fetch(self, indices: Indices, scope: Scope) -> Block:
        name = type(self.rows_from).__name__

        def take(some: Indices) -> Block:
            scope.check()
            return to_block(self.rows_from.take(some.copy()), f"{name}.take", len(some))

        def fail(error: Exception) -> Exception:
            if not is_element(error):
                raise error
            return error

        block = take_apart(take, indices, fail)
        block.failures = {
            at: noted(error, f"{self.label}, at the index {indices[at]}")
            for at, error in block.failures.items()
        }
        return block


@stored("ItemAt")
@dataclass(frozen=True)
class _ItemAt:
    sequence: Any

    def __call__(self, index: np.int64) -> Any:
        return self.sequence[int(index)]


def from_sequence(sequence: Any, workers: int | None, signature: Any, name: str | None) -> Plan:
    if not (hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")):
        raise TypeError(
            f"a sequence needs __len__ and __getitem__, and {type(sequence).__name__} lacks one. "
            "For an iterable, use from_generator"
        )
    indices = _Indices(range(len(sequence)), np.dtype(np.int64), name=name)
    if _fetches_batches(type(sequence)):
        return _ItemBatches(indices, workers, sequence, signature, name=name)
    return _Items(indices, workers, _ItemAt(sequence), signature, name=name)


def from_source(source: IndexedSource, workers: int | None, name: str | None) -> Plan:
    if not isinstance(source, IndexedSource):
        raise TypeError(
            f"source must be an IndexedSource, not {source!r:.80}. For anything else that has "
            "len() and indexing, use Dataset.from_sequence"
        )
    indices = _SourceIndices(range(len(source)), np.dtype(np.int64), name=name)
    return _SourceRows(indices, workers, source, name=name)


def source_of(plan: Plan) -> IndexedSource | None:
    """The source of an `IndexedDataset`'s plan."""
    return plan.rows_from if isinstance(plan, _SourceRows) else None


def _fetches_batches(kind: type) -> bool:
    """Whether a class has a `__getitems__` that no subclass's `__getitem__` has outdated."""
    for base in kind.__mro__:
        if "__getitems__" in vars(base) or "__getitem__" in vars(base):
            return callable(vars(base).get("__getitems__"))
    return False
