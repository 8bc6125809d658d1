"""`save` and `write_tfrecords`: reading a plan to its end, into files."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from feedline import _kernels
from feedline.engine.data.block import Block
from feedline.engine.execute.cursor_tree import blocks_of
from feedline.engine.plan.node import INFINITE_CARDINALITY, Plan
from feedline.engine.plan.tree import cardinality_of
from feedline.errors import add_label
from feedline.formats.example.serializer import serialize_example
from feedline.formats.records.shard_writer import ShardWriter
from feedline.formats.saved.manifest import METADATA
from feedline.formats.saved.pending_save import PendingSave
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage
from feedline.sinks.progress import progress_bar
from feedline.sinks.saver import Saver
from feedline.spec import nest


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
    saver = Saver(plan, "save", lambda: PendingSave(path, compression, storage), shard_func)
    with contextlib.closing(saver.pending):
        _drain(plan, saver.add, path, progress)
        saver.commit(may_commit)


def write_tfrecords(
    plan: Plan, prefix: str, storage: Storage, count: int, compression: str, progress: bool
) -> list[str]:
    _require_end(plan, "write_tfrecords")
    shards = ShardSet(prefix, count)
    paths = shards.paths()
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
    with contextlib.suppress(OSError):  # the files stand, and a store may allow no listing
        if stale := set(shards.existing(storage, any_size=True)) - set(paths):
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
