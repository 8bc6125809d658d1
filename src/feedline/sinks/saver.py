"""From a plan's blocks to the records of a saved dataset."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Column, Dense, Objects, Strings
from feedline.engine.execute.calls import as_key, call_on_each
from feedline.engine.execute.specs import element_spec, known_spec, spec_in_column
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import files_of, has
from feedline.formats.saved.encoder import LeafEncoder, is_untyped
from feedline.formats.saved.leaves import stored_leaves
from feedline.formats.saved.pending_save import PendingSave
from feedline.redaction import has_secrets
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.dtypes import Array, Indices

# While a list has only been empty, blocks are held up to this size until one shows its dtype.
_MOST_HELD_BYTES = 32 << 20


class Saver:
    """Writes a plan's blocks to a `PendingSave`, and finds the spec that covers them all."""

    def __init__(
        self,
        plan: Plan,
        label: str,
        pending: Callable[[], PendingSave],
        shard_func: Callable[..., Any] | None = None,
    ) -> None:
        self._plan = plan
        self._label = label
        self._shard_func = shard_func
        self._count = 0
        self._held: list[Block] = []
        self._held_bytes = 0
        self._untyped: set[nest.Path] = set()
        # A nest like an element's, once the spec or the first element has shown it.
        self._encoders: Any = None
        if (spec := known_spec(plan)) is not None:
            with checking(label):
                self._encoders = _encoders_for(spec)
        self.pending = pending()
        # If nothing opens the files, their names may be the elements, as after `list_files`.
        if not has(plan, Trait.OPENS_FILES) and any(map(has_secrets, files_of(plan))):
            self.pending.keep_private()

    def add(self, block: Block) -> None:
        """Writes a block, which must have no failures, or holds it until its dtypes are known."""
        block = block.loaded()
        if self._encoders is not None:
            return self._write(block)
        untyped = _untyped_leaves(block)
        self._untyped = self._untyped & untyped if self._held else untyped
        self._held.append(block.copy_rows(np.arange(len(block))))
        self._held_bytes += block.nbytes()
        if not self._untyped or self._held_bytes > _MOST_HELD_BYTES:
            self._write_held()

    def commit(self, may_commit: Callable[[], bool], cache: dict[str, Any] | None = None) -> None:
        self._write_held()
        if self._encoders is None:
            with checking(self._label):
                self._encoders = _encoders_for(element_spec(self._plan))
        spec = nest.map_leaves(lambda _, encoder: encoder.spec, self._encoders)
        text = [at for at, (_, leaf) in enumerate(stored_leaves(self._encoders)) if leaf.is_text]
        self.pending.commit(spec, text, may_commit, cache)

    def _write_held(self) -> None:
        held, self._held = self._held, []
        if held:
            self._write(concatenate(held))

    def _write(self, block: Block) -> None:
        records, splits = self._encode_or_blame(block)
        if self._shard_func is None:
            self.pending.add(0, records.data, len(block))
        else:
            self._deal(records, splits, self._shards_of(block, self._shard_func))
        self._count += len(block)

    def _encode_or_blame(self, block: Block) -> tuple[Array, Indices]:
        try:
            return self._encode(block)
        except (TypeError, ValueError):
            for at in range(len(block)):
                with checking(f"{self._label}: cannot store element {self._count + at}"):
                    self._encode(block.slice(at, at + 1))
            raise

    def _encode(self, block: Block) -> tuple[Array, Indices]:
        columns = block.columns_by_leaf()
        if self._encoders is None:
            self._encoders = _encoders_for(nest.map_leaves(_first_spec, columns))
        encoded = {}

        def encode(path: nest.Path, encoder: LeafEncoder, column: Any) -> None:
            if not isinstance(column, Column):
                raise TypeError(
                    f"{nest.describe_path(path)} should be a {encoder.spec}, but is "
                    f"{nest.describe(column)}"
                )
            encoded[path] = encoder.encode(_rows_of(column))

        nest.map_leaves(encode, self._encoders, columns)
        return _kernels.encode_elements([encoded[path] for path in sorted(encoded)], len(block))

    def _shards_of(self, block: Block, shard_func: Callable[..., Any]) -> Indices:
        results, failures = call_on_each(shard_func, block, Scope(), self._label, adopt=False)
        if failures:
            raise failures[min(failures)]
        with checking(f"{self._label}: shard_func must return a shard's number"):
            return np.array(list(map(as_key, results)), np.int64)

    def _deal(self, records: Array, splits: Indices, shards: Indices) -> None:
        if (shards[1:] < shards[:-1]).any():
            order = np.argsort(shards, kind="stable")
            (records, splits), shards = _kernels.take_lists(records, splits, order), shards[order]
        bounds = [0, *(np.flatnonzero(shards[1:] != shards[:-1]) + 1).tolist(), len(shards)]
        data, offsets = records.data, splits.tolist()
        for start, stop in itertools.pairwise(bounds):
            number = shards.item(start) % (1 << 64)  # as TensorFlow names a negative one
            self.pending.add(number, data[offsets[start] : offsets[stop]], stop - start)


def _untyped_leaves(block: Block) -> set[nest.Path]:
    with contextlib.suppress(ValueError):  # their nesting differs, which encoding will say
        return {
            path
            for path, column in nest.leaves_of(block.columns_by_leaf())
            if type(column) is Objects and all(map(is_untyped, column.items))
        }
    return set()


def _first_spec(path: nest.Path, column: Column) -> Any:
    rows = column.views()
    with checking(nest.describe_path(path)):
        return spec_in_column(path, column, next(itertools.filterfalse(is_untyped, rows), rows[0]))


def _encoders_for(spec: Any) -> Any:
    _require_text_keys(spec, ())
    if not nest.leaves_of(spec):
        raise TypeError(f"the element {spec!r} holds no array to store")
    return nest.map_leaves(LeafEncoder, spec)


def _require_text_keys(spec: Any, path: nest.Path) -> None:
    for key in nest.keys_of(spec) if nest.is_nest(spec) else ():
        if isinstance(spec, dict) and not isinstance(key, str):
            place = nest.describe_path((*path, key))
            raise TypeError(f"the key of {place} is no str, which a saved dataset needs")
        _require_text_keys(spec[key], (*path, key))


def _rows_of(column: Column) -> Any:
    if isinstance(column, Dense):
        return column.array
    return column.strings if isinstance(column, Strings) else column.views()
