"""`save` and `write_tfrecords`: reading a plan to its end, into files."""

from __future__ import annotations

import contextlib
import glob
import itertools
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.block import Block
from feedline.engine.calls import as_key, call_on_each
from feedline.engine.columns import Column, Dense, Strings
from feedline.engine.plan import INFINITE_CARDINALITY, Plan, cardinality_of
from feedline.engine.progress import progress_bar
from feedline.engine.specs import element_spec, known_spec, spec_in_column
from feedline.engine.stream import blocks_of
from feedline.engine.workers import Scope
from feedline.errors import add_label
from feedline.formats.example_serializer import serialize_example
from feedline.formats.saved.draft import Draft
from feedline.formats.saved.encoder import LeafEncoder
from feedline.formats.saved.leaves import stored_leaves
from feedline.formats.saved.manifest import METADATA
from feedline.formats.shard_writer import ShardWriter
from feedline.formats.storage import Storage
from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.dtypes import Array, Indices


class Saver:
    """Turns a plan's blocks into a draft's records, and finds the spec that covers them all."""

    def __init__(self, plan: Plan, label: str, draft: Callable[[], Draft]) -> None:
        self._plan = plan
        self._label = label
        self._count = 0
        # A nest like an element's, once the spec or the first element has shown it.
        self._encoders: Any = None
        if (spec := known_spec(plan)) is not None:
            with checking(label):
                self._encoders = _encoders_for(spec)
        self.draft = draft()

    def add(self, block: Block, shard_func: Callable[..., Any] | None = None) -> None:
        """The block must have no failures."""
        block = block.loaded()
        records, splits = self._encode_or_blame(block)
        if shard_func is None:
            self.draft.add(0, records.data, len(block))
        else:
            self._deal(records, splits, self._shards_of(block, shard_func))
        self._count += len(block)

    def commit(self, may_commit: Callable[[], bool], cache: dict[str, Any] | None = None) -> None:
        if self._encoders is None:
            with checking(self._label):
                self._encoders = _encoders_for(element_spec(self._plan))
        spec = nest.map_leaves(lambda _, encoder: encoder.spec, self._encoders)
        text = [at for at, (_, leaf) in enumerate(stored_leaves(self._encoders)) if leaf.is_text]
        self.draft.commit(spec, text, may_commit, cache)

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
            self.draft.add(number, data[offsets[start] : offsets[stop]], stop - start)


def _first_spec(path: nest.Path, column: Column) -> Any:
    with checking(nest.describe_path(path)):
        return spec_in_column(path, column, column.slice(0, 1).views()[0])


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


def save(
    plan: Plan,
    path: str,
    storage: Storage,
    compression: str,
    shard_func: Callable[..., Any] | None,
    overwrite: bool,
    progress: bool,
) -> None:
    def may_commit() -> bool:
        if not overwrite and storage.status(os.path.join(path, METADATA)):
            raise FileExistsError(
                f"save: {path!r} holds a dataset already; pass overwrite=True to replace it"
            )
        return True

    _require_end(plan, "save")
    may_commit()
    saver = Saver(plan, "save", lambda: Draft(path, compression, storage))
    with contextlib.closing(saver.draft):
        _drain(plan, lambda block: saver.add(block, shard_func), path, progress)
        saver.commit(may_commit)


def write_tfrecords(
    plan: Plan, prefix: str, storage: Storage, count: int, compression: str, progress: bool
) -> list[str]:
    _require_end(plan, "write_tfrecords")
    paths = [f"{prefix}-{number:05}-of-{count:05}" for number in range(count)]
    writer, written = ShardWriter(paths.__getitem__, compression, storage), 0

    def add(block: Block) -> None:
        nonlocal written
        records = []
        try:
            for element in block.elements(views=True):
                records.append(_kernels.frame_record(_to_record(element)))
        except (TypeError, ValueError) as error:
            add_label(error, f"write_tfrecords: cannot write element {written + len(records)}")
            raise
        for at in range(min(count, len(records))):
            writer.write((written + at) % count, b"".join(records[at::count]))
        written += len(records)

    with contextlib.closing(writer):
        for number in range(count):
            writer.start(number)
        _drain(plan, add, prefix, progress)
        writer.commit()
    others = storage.glob(f"{glob.escape(prefix)}-[0-9]*-of-[0-9]*", False)
    if stale := [path for path in others if not path.endswith(f"-of-{count:05}")]:
        logging.getLogger("feedline").warning(
            "write_tfrecords: %r is of another write, and a glob would match it too", min(stale)
        )
    return paths


def _to_record(element: Any) -> bytes:
    if isinstance(element, bytes | str):
        return element.encode() if isinstance(element, str) else element
    if isinstance(element, Mapping):
        return serialize_example(element)
    raise TypeError(f"it must be bytes, a str or a dict of features, not {nest.describe(element)}")


def _require_end(plan: Plan, label: str) -> None:
    if cardinality_of(plan) == INFINITE_CARDINALITY:
        raise ValueError(f"{label}: the dataset is endless; take() a part of it")


def _drain(plan: Plan, consume: Callable[[Block], None], path: str, progress: bool) -> None:
    total = cardinality_of(plan)
    with (
        contextlib.closing(blocks_of(plan)) as blocks,
        progress_bar(f"Writing {path}", total if total >= 0 else None, progress) as advance,
    ):
        for block in blocks:
            if (failure := block.first_failure()) is not None:
                raise failure
            consume(block)
            advance(len(block))
