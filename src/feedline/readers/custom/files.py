"""The node that reads files with a `FileReader`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline._kernels import ByteStrings
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column, Dense, Objects, Strings
from feedline.engine.data.spans import Spans
from feedline.engine.plan.capabilities import LeavesSpans, Rows
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.plan.node import Plan, node
from feedline.engine.state.marks import START, Mark
from feedline.errors import FeedlineError
from feedline.formats.container import checksum_of
from feedline.formats.records.record_file import OpenRecords, ReadOptions, ScanResult
from feedline.formats.records.record_index import Index, stale_index, write_index
from feedline.io.passes import PassStorage, in_current_pass, once_for_all
from feedline.io.storage import Storage, threads_for
from feedline.memo import Memo
from feedline.readers.by_index import IndexedFiles, rows_across_files
from feedline.readers.custom.api import FileReader, name_of, writes
from feedline.readers.custom.arguments import Digests
from feedline.readers.custom.custom_file import CustomFile, Format
from feedline.readers.custom.finding_spec import find_spec
from feedline.readers.custom.known import reader_of
from feedline.readers.custom.taking import OpenReaders, RowsAtOffsets
from feedline.readers.files import Dealable
from feedline.runtime.background import concurrently
from feedline.spec import nest
from feedline.spec.dtypes import Indices
from feedline.spec.specs import NeedsData
from feedline.spec.values import splits_of


class _Counted(NamedTuple):
    """What a reader says of a file. One that cannot be opened has one position, for its error."""

    rows: int
    cuts: Sequence[int] | None
    is_refused: bool


# By the format, the path and the version, so that a new epoch need not open each file again.
_counted: Memo[Hashable, _Counted] = Memo(1 << 16)


@node("CustomFiles")
class CustomFiles(LeavesSpans, IndexedFiles):
    """The rows that a `FileReader` gives. Subclasses may write `format_of` for each file."""

    reader: type[FileReader]
    arguments: Mapping[str, Any]
    signature: Any = None  # the spec of the first file's rows, if the reader has one

    @property
    def op(self) -> str:  # type: ignore[override]
        return name_of(self.reader)

    def with_spec_of(self, find_paths: Callable[[], Sequence[str]]) -> CustomFiles:
        """This node with the spec of its first files. It raises if they refuse `arguments`."""
        if not writes(self.reader, "spec"):
            return self
        paths = tuple(find_paths())

        def find() -> list[Any]:
            options = self.for_a_look(in_current_pass(self.storage))
            return [find_spec(paths, lambda path: CustomFile(path, options, START, self._format))]

        key = "spec", self._identity, paths
        return replace(self, signature=once_for_all(key, self.storage, find)[0])

    def format_of(self, number: int) -> Format:
        return self._format

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> CustomFile:
        return CustomFile(self.paths[number], options, place, self.format_of(number))

    def to_block(self, file: Any, scan: ScanResult) -> Block:
        block: Block = scan.records.block
        failures = {
            at: self.label_error(error) if isinstance(error, FeedlineError) else error
            for at, error in scan.errors.items()
        }
        if len(failures) == len(block):
            return Block.of([None] * len(block), failures)
        if not (self.spans or block.structure is None or scan.keys):
            return Block(block.columns, len(block), block.structure, failures)

        # Only strings in feedline's own buffers can name their file and row in a later error.
        def with_origins(path: nest.Path, column: Column) -> Column:
            is_element = path == ((1,) if scan.keys else ())
            if (is_element or path in self.spans) and (strings := _bytes_in(column)):
                own = ByteStrings.of_records(strings, os.fsencode(file.path), scan.records.numbers)
                return Strings(own) if is_element else Spans.of_scalars(own)
            return column

        columns = block.nested_columns()
        columns = (Strings(scan.keys), columns) if scan.keys else columns
        return Block.of_columns(nest.map_leaves(with_origins, columns), len(block), failures)

    def record_spec(self) -> Any:
        if self.signature is None:
            raise NeedsData
        return self.signature

    def framing(self) -> dict[str, Any]:
        return {"arguments": self._digests.checksums}

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        then, now = saved.get("arguments", {}), current.get("arguments", {})
        if changed := [name for name in {**then, **now} if then.get(name) != now.get(name)]:
            return f"was saved with another value of {changed[0]}. Use that to continue that run"
        return super().explain_change(saved, current)

    def dealing_key(self) -> Hashable:
        return super().dealing_key(), self._identity

    def work_to_skip(self) -> tuple[str, None]:
        verb = "passes over" if writes(self.reader, "skip") else "reads"
        return f"{verb} all the rows, and decompresses them if need be", None

    def may_have_header(self) -> bool:
        return True

    def may_have_counts(self) -> bool:
        return True

    def may_have_index(self) -> bool:
        return not writes(self.reader, "count")

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        if not self.may_have_index():
            return [(each.rows, False) for each in self._count_all(options)]
        entries = self._index(options).entries(self.paths) or []
        return [(entry.records, bool(entry.compression)) for entry in entries] or None

    def cuts(self, options: ReadOptions) -> list[Sequence[int]] | None:
        cuts = [] if self.may_have_index() else [each.cuts for each in self._count_all(options)]
        return None if all(each is None for each in cuts) else [each or () for each in cuts]

    def place_of(self, number: int, options: ReadOptions, start: int, stop: int | None) -> Mark:
        offsets = (
            self._index(options).offsets(self.paths[number]) if self.may_have_index() else None
        )
        if offsets is None or start >= len(offsets):
            return START  # the piece's window then skips to its start
        place: dict[str, Any] = {"offset": start, "at": start, "plain": True}
        place |= {"position": int(offsets[start])} if start else {}
        return place | {"end": int(offsets[stop])} if stop and stop < len(offsets) else place

    def end_check(
        self, number: int, options: ReadOptions, place: Mark, stop: int | None
    ) -> Callable[[OpenRecords], None] | None:
        def check(file: OpenRecords) -> None:
            assert isinstance(file, CustomFile)
            if not file.early_end and (file.row, file.position) != (stop, place["end"]):
                raise stale_index(file.path)

        return check if "end" in place else None

    def write_index(self, on_file: Callable[[], object] = lambda: None) -> list[int]:
        """Indexes the files if the reader has no count of its own, and returns their counts."""
        if self.may_have_index():
            if opaque := self._digests.opaque:
                raise ValueError(
                    f"{self.label} cannot have an index, since that could not tell one value of "
                    f"its argument {opaque[0]!r} from another. Pass the settings as plain data, "
                    "arrays or dataclasses, and build other objects in the reader"
                )

            def open_file(path: str, options: ReadOptions) -> CustomFile:
                options = replace(options, compression=self.options.compression)
                return CustomFile(path, options, START, self._format)

            return write_index(self.paths, self.storage, open_file, on_file, self._index_name)
        options = replace(self.options, storage=PassStorage(self.storage))
        return [each.rows for each in self._count_all(options)]

    def why_not_indexed(self) -> str | None:
        if writes(self.reader, "count", "take"):
            return None
        if not self.may_have_index():
            return f"{self.label} can only give its rows in order. Shuffle its files with part()"
        if not (
            counts := self.counts(replace(self.options, storage=in_current_pass(self.storage)))
        ):
            return (
                f"the files of {self.label} have no index. Write one with `feedline index` or "
                "feedline.write_index(dataset)"
            )
        return super().why_not_indexed() if any(is_packed for _, is_packed in counts) else None

    def file_bounds(self, context: OpenContext) -> Indices:
        options = replace(self.options, storage=PassStorage(self.storage, context.files))
        if (counts := self.counts(options)) is None and self.paths:
            lacking = (path for path in self.paths if not self._index(options).entry(path))
            raise stale_index(next(lacking, self.paths[0]))
        return splits_of([rows for rows, _ in counts or ()])

    def rows(self, context: OpenContext) -> Rows:
        storage = PassStorage(self.storage, context.files, context.scope.check)
        options, bounds = replace(self.options, storage=storage), self.file_bounds(context)
        total_bytes = sum(version.size for version in storage.versions(self.paths))
        if self.may_have_index():
            take = RowsAtOffsets(self, storage, self._index(options)).take
            return rows_across_files(self.paths, bounds, total_bytes, take)
        if any(each.is_refused for each in self._count_all(options)):
            context.report(Loss())
        take = OpenReaders(self, options, context.scope).take
        rows = rows_across_files(self.paths, bounds, total_bytes, take)
        # A row may be far larger than it is in the file, which only reading one shows.
        sample = rows.make(np.zeros(1, np.int64)).nbytes() if rows.length else 0
        return rows._replace(row_bytes=max(rows.row_bytes, sample))

    @property
    def _format(self) -> Format:
        return Format(self.reader, self.arguments, self.signature)

    @cached_property
    def _identity(self) -> Hashable:
        """A value that is equal for the nodes of this process that read a file alike."""
        return self.reader, self._digests.identity, repr(self.signature), self.options.compression

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.arguments)

    @property
    def _index_name(self) -> str:
        """The folder of the index, since other readers or arguments may find other rows."""
        name = "".join(letter for letter in self.op if letter.isalnum())
        return f"{name}-{checksum_of(self._digests.checksums):08x}" if self.arguments else name

    def _index(self, options: ReadOptions) -> Index:
        return Index(in_current_pass(options.storage), self._index_name)

    def _count_all(self, options: ReadOptions) -> list[_Counted]:
        options = self.for_a_look(in_current_pass(options.storage))
        versions = options.storage.versions(self.paths)

        def count(number: int) -> _Counted:
            arguments = self.format_of(number).arguments
            own = None if arguments is self.arguments else Digests(arguments).identity
            identity = self._identity, own, repr(self.storage.options)
            if found := _counted.get(key := (identity, self.paths[number], versions[number])):
                return found
            with contextlib.closing(self.open_file(number, options, START)) as file:
                is_refused = file.early_end is not None
                found = _Counted(1 if is_refused else file.total or 0, file.cuts(), is_refused)
            _counted[key] = found
            return found

        return concurrently(count, range(len(self.paths)), threads_for(self.paths))


def files_in(format: str, paths: Sequence[str], storage: Storage) -> CustomFiles:
    """The node for files in one of feedline's own formats, read with no arguments."""
    return CustomFiles(tuple(paths), ReadOptions(storage), reader_of(format), {}, storage=storage)


def files_of(plan: Plan) -> CustomFiles | None:
    """The node with all the paths of a `FileDataset`, if these are known without running it."""
    dealt = plan.dealt() if isinstance(plan, Dealable) else None
    return dealt.files if dealt and isinstance(dealt.files, CustomFiles) else None


def _bytes_in(column: Column) -> tuple[bytes, ...] | None:
    """The rows of a column, if each is one `bytes`."""
    if type(column) is Dense and column.array.dtype == object and column.array.ndim == 1:
        items = column.array.tolist()
    elif type(column) is Objects:
        items = column.items
    else:
        return None
    return tuple(items) if set(map(type, items)) == {bytes} else None
