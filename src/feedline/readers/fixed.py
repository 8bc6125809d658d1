"""The records of files in which all have one length."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._kernels import ByteStrings
from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import Rows
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, node
from feedline.engine.state.marks import START, Mark
from feedline.formats.records.fixed_reader import FixedFile, FixedLayout
from feedline.formats.records.record_file import ReadOptions, ScanResult
from feedline.io.names import key_prefix
from feedline.io.passes import PassStorage
from feedline.io.storage import threads_for
from feedline.readers.by_index import IndexedFiles, rows_across_files
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices
from feedline.spec.values import splits_of


@node("FixedFiles", op="FixedLengthRecordDataset")
class FixedFiles(IndexedFiles):
    layout: FixedLayout

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> FixedFile:
        return FixedFile(self.paths[number], options, place, self.layout)

    def framing(self) -> dict[str, Any]:
        return self.layout._asdict()

    def may_have_header(self) -> bool:
        return bool(self.layout.header_bytes or self.layout.footer_bytes)

    def may_have_counts(self) -> bool:
        return not self.options.compression

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        record, header, footer = self.layout

        def count_of(number: int) -> int | None:
            with contextlib.closing(self.open_file(number, options, START)) as file:
                if file.compression or file.early_end:  # a refused file is one error
                    return None if file.compression else 1
            return (options.storage.file(self.paths[number]).size - header - footer) // record

        if not self.paths or count_of(0) is None:
            return None
        found = concurrently(count_of, range(len(self.paths)), threads_for(self.paths))
        return None if None in found else [(count or 0, False) for count in found]

    def place_of(self, number: int, options: ReadOptions, start: int, stop: int | None) -> Mark:
        record, header, footer = self.layout
        body = options.storage.file(self.paths[number]).size - header - footer
        if body % record or body < start * record:
            return START  # the file has changed since it was dealt
        place = {"offset": header + start * record, "record": start, "at": start, "plain": True}
        return place if stop is None else {**place, "stop": header + stop * record + footer}

    def cardinality(self, of: CountOf) -> int:
        return UNKNOWN_CARDINALITY  # as in tf.data, and a length would open every file

    def file_bounds(self, context: OpenContext) -> Indices:
        record, header, footer = self.layout
        sizes = [
            version.size
            for version in PassStorage(self.storage, context.files).versions(self.paths)
        ]
        bodies = [size - header - footer for size in sizes]
        # A file of the wrong size is one error, as it is when it is read in order.
        return splits_of([1 if body < 0 or body % record else body // record for body in bodies])

    def rows(self, context: OpenContext) -> Rows:
        storage, bounds = PassStorage(self.storage, context.files), self.file_bounds(context)
        record, header, footer = self.layout
        sizes = np.array([version.size for version in storage.versions(self.paths)], np.int64)
        is_refused = sizes != header + np.diff(bounds) * record + footer
        if is_refused.any():
            context.report(Loss())

        def take(number: int, rows: Indices, threads: int) -> Block:
            if is_refused[number]:
                options = replace(self.options, storage=storage)
                with contextlib.closing(self.open_file(number, options, START)) as refused:
                    return self.to_block(refused, refused.scan(1, None, 1))
            file, lengths = storage.file(self.paths[number]), np.full(len(rows), record)
            records = file.read_ranges(header + rows * record, lengths, rows, threads)
            keys = ByteStrings.numbered(key_prefix(file.path), rows) if self.options.keyed else None
            return self.to_block(None, ScanResult(records, len(rows), {}, keys))

        return rows_across_files(self.paths, bounds, int(sizes.sum()), take)
