"""What the sources of records in files share, whatever the files' format."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.data.columns import Strings
from feedline.engine.plan.capabilities import ExplainsIndex, SkipsInPart, TakesPurpose
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.traits import Trait, Work
from feedline.engine.state.marks import START, Mark
from feedline.formats.records.record_file import OpenRecords, ReadOptions, ScanResult
from feedline.formats.records.text_reader import PlainText
from feedline.io.names import as_path
from feedline.io.passes import PassStorage
from feedline.ops.combine.interleave import Interleave, Parallelism
from feedline.ops.scheduling import Prefetch
from feedline.ops.select.counting import Skip, Take
from feedline.readers.files import CandidateFiles, Dealable, Dealt, FileNames, FileSource
from feedline.readers.record_cursors import FilesAheadCursor, RecordCursor
from feedline.runtime.cores import usable_cores
from feedline.spec.specs import TensorSpec
from feedline.tags import stored

# How much a look into a file reads at a time, and asks a store for.
_LOOK_BYTES = 1 << 10
_LOOK_RANGE_BYTES = 4 << 10


@node(work=Work.READING, traits=Trait.OPENS_FILES)
class RecordFiles(FileSource, TakesPurpose, ExplainsIndex, SkipsInPart, Dealable):
    """The base of the sources that give the records of one file after another.

    Subclasses write `open_file`; also `to_columns` and `record_spec` if a record is no string. They
    get compression, URLs, keys, skipping, marks, parallel reads and `part`, which cuts inside files
    if they write `counts` and `place_of`, or `plain_text`.
    """

    options: ReadOptions

    @abstractmethod
    def open_file(self, number: int, options: ReadOptions, place: Mark) -> OpenRecords: ...

    def to_columns(self, file: Any, scan: ScanResult) -> tuple[Any, dict[int, Exception]]:
        """The nest of columns that the records make, and the errors in making it."""
        return Strings(scan.records), {}

    def to_block(self, file: Any, scan: ScanResult) -> Block:
        columns, errors = self.to_columns(file, scan)
        if scan.keys is not None:
            columns = Strings(scan.keys), columns
        failures = {at: self.label_error(error) for at, error in (errors | scan.errors).items()}
        return Block.of_columns(columns, len(scan.records), failures)

    def record_spec(self) -> Any:
        return TensorSpec((), "string")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        context.files.statuses(self.paths, self.storage)  # which fixes their versions for the pass
        cursor = RecordCursor(self, context, mark)
        return FilesAheadCursor(self, context, cursor) if self.reads_ahead() else cursor

    def block_bytes(self) -> int:
        """About how much of a file one block may hold."""
        return BLOCK_BYTES

    def reads_ahead(self) -> bool:
        """Whether threads help to read. Before a shard they would load other ranks' records too."""
        purpose = self.purpose
        return purpose.may_read_ahead and not purpose.shard_follows and usable_cores() > 1

    def whole_files(self, start: int, stop: int) -> Sequence[str]:
        """The paths from `start` to `stop` to fetch ahead, up to the first one that is cut."""
        return self.paths[start:stop]

    def dealt(self) -> Dealt:
        return Dealt(self)

    def dealing_key(self) -> Hashable:
        return super().dealing_key(), self.options.compression, self.options.max_record_bytes

    def for_a_look(self, storage: PassStorage) -> ReadOptions:
        """The options with which `part` reads a few bytes here and there."""
        options = self.options.for_a_look(_LOOK_BYTES)
        return replace(options, storage=storage.lightly(_LOOK_RANGE_BYTES), small_steps=True)

    def may_have_counts(self) -> bool:
        """Whether `counts` is worth asking for a length."""
        return False

    def may_have_index(self) -> bool:
        """Whether `counts` may come from an index, which can change while the files do not."""
        return False

    def cuts(self, options: ReadOptions) -> list[Sequence[int]] | None:
        """For each counted file, the positions where a piece may start; None if all may."""
        return None

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        """Each file's positions and whether it is compressed, if known without reading it."""
        return None

    def place_of(self, number: int, options: ReadOptions, start: int, stop: int | None) -> Mark:
        """The place from which to read these positions of a file. "at" is its own position."""
        return START

    def end_check(
        self, number: int, options: ReadOptions, place: Mark, stop: int | None
    ) -> Callable[[OpenRecords], None] | None:
        """A check for a piece's end, which raises if `place` came from an outdated index."""
        return None

    def may_have_header(self) -> bool:
        """Whether a file may hold many bytes, and yet no record."""
        return False

    def may_cut_lines(self) -> bool:
        """Whether `plain_text` is worth asking."""
        return False

    def plain_text(self, number: int, options: ReadOptions) -> PlainText | None:
        """The file, if it can be cut wherever a line starts."""
        return None

    def work_to_skip(self) -> tuple[str, None]:
        return "passes over all the records, and decompresses them if need be", None

    def notes(self, options: Options) -> list[str]:
        return ["reads ahead in parallel, if its files are large"] * self.reads_ahead()

    def spec(self, of: SpecOf) -> Any:
        return (
            (TensorSpec((), "string"), self.record_spec())
            if self.options.keyed
            else self.record_spec()
        )

    def why_not_indexed(self) -> str | None:
        return (
            f"{self.label} can only give its records in order. Write them to TFRecord files, or "
            "read them into arrays"
        )

    def warn_of_loss(self, what: str) -> None:
        """Logs damage that costs many records but fills one position, which a skip may pass."""
        logger = logging.getLogger("feedline")
        logger.warning("%s: skip or shard may pass over this error: %s", self.label, what)

    def read_from(self, paths: Plan | tuple[str, ...], cycle: int | None) -> Plan:
        """These files, read as this plan reads its own: `cycle` at once, or one after another."""
        if isinstance(paths, Plan):
            candidates = CandidateFiles.behind(paths, self.storage, self.name)
        elif cycle is None:
            return replace(self, paths=paths)
        else:
            paths, candidates = FileNames(paths, storage=self.storage, name=self.name), None
        return MixedRecordFiles(
            paths,
            FileAt(self),
            cycle or 1,
            parallelism=None if cycle is None else Parallelism(),
            also_checked=candidates,
            name=self.name,
        )


@stored("FileAt")
@dataclass(frozen=True)
class FileAt:
    """The function from a path to its records, for `interleave`."""

    model: RecordFiles

    def __call__(self, *element: Any) -> RecordFiles:
        return replace(self.model, paths=(as_path(element[0] if len(element) == 1 else element),))


@node("MixedRecordFiles")
class MixedRecordFiles(Interleave, ExplainsIndex, Dealable):
    """The records of the files that a plan names, perhaps from several at a time."""

    make_child: FileAt

    def spec(self, of: SpecOf) -> Any:
        return self.make_child.model.spec(of)

    def dealt(self) -> Dealt | None:
        names, order = self.source, None
        if isinstance(names, Dealable) and (listed := names.dealt()):
            names, order = listed.files, listed.order
        elif not names.inputs() and self.also_checked:
            names = self.also_checked
        if not isinstance(names, FileNames):
            return None
        files = replace(self.make_child.model, paths=names.paths).rewritten(purpose=self.purpose)
        return Dealt(files, self.cycle_length if self.parallelism else None, order)

    def why_not_indexed(self) -> str:
        return (
            f"a {self.make_child.model.op} has no index with num_parallel_reads, or over a dataset "
            "of paths. Give it the paths or patterns alone"
        )


def with_keys(plan: Plan) -> Plan | None:
    """The plan with `keyed=True`, if its elements are some of a file's records as they are."""
    if isinstance(plan, RecordFiles):
        return replace(plan, options=replace(plan.options, keyed=True))
    if isinstance(plan, Skip | Take | Prefetch) and (source := with_keys(plan.source)):
        return replace(plan, source=source)
    return None
