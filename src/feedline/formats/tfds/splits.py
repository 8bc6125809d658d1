"""From a split such as `train[:10%]+test` to spans of shards, and reading such a span."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline._kernels import RecordReader
from feedline.errors import Cure, DataLossError, Explanation, FeedlineError, make_error
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.formats.tfds.folder import INFO, TFRECORD, Folder
from feedline.formats.tfds.shards import DeclaredShard, SplitShards
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline._kernels import _Scan

_BOUND = r"(?:(-?[\d_]*\.?\d+)(%|shard)?)?"
_SLICE = re.compile(rf"([\w-]+)(?:\[{_BOUND}(:){_BOUND}\]|\[(-?\d+)shard\])?")


class ShardSpan(NamedTuple):
    """Some of a shard's records."""

    start: int
    stop: int | None  # None for all the rest
    declared: int | None  # how many the shard must have, if that is checked

    @property
    def end(self) -> int | None:
        return self.declared if self.stop is None else self.stop

    def miscount(self, path: str, found: int) -> DataLossError | None:
        """The error if the shard ends after `found` records."""
        if self.declared in (None, found):
            return None
        problem = f"{path!r} has {found} records, but dataset_info.json declares {self.declared}"
        explanation = Explanation(problem, (Cure.COPY_OR_IGNORE_COUNTS,), ".")
        return make_error(DataLossError, explanation, path, None, found)


def find_spans(folder: Folder, split: str, check_counts: bool) -> list[tuple[str, ShardSpan]]:
    spans, has_shards = [], False
    for found in _parts_of(folder, split):
        split_shards = SplitShards(folder, found[1])
        shards = split_shards.find(check_counts)
        has_shards = has_shards or bool(shards or split_shards.declared())
        if found.lastindex == 1:
            cuts: list[tuple[DeclaredShard, int, int | None]] = [
                (shard, 0, None) for shard in shards
            ]
        else:
            # Bounds count all the declared shards, even the empty ones that have no file.
            declared = split_shards.declared()
            numbered = declared if len(declared) > len(shards) else shards
            try:
                lengths = [_count(shard, folder) for shard in numbered]
            except FileNotFoundError:
                split_shards.check_names()
                raise
            cuts = _cut(numbered, lengths, *_bounds(found, lengths))
        for shard, start, stop in cuts:
            spans.append(
                (shard.path, ShardSpan(start, stop, shard.declared if check_counts else None))
            )
    if not has_shards:
        path = folder.path_of(INFO)
        raise DataLossError(
            f"{path!r} has no shardLengths for {split!r}, and the folder has no file of it. "
            f"Prepare the dataset again, or name another of the splits {folder.split_names}.",
            path,
        )
    return spans


def check_names(folder: Folder, split: str) -> None:
    """Raises if the files of a part of `split` are there only in another number or format."""
    for name in dict.fromkeys(found[1] for found in _parts_of(folder, split)):
        SplitShards(folder, name).check_names()


def _parts_of(folder: Folder, split: str) -> Iterator[re.Match[str]]:
    if not isinstance(split, str):
        raise TypeError(f"split must be a str such as 'train[:10%]', not {split!r}")
    for term in "".join(split.split()).split("+"):
        is_all = term == "all" and "all" not in folder.split_names
        for part in sorted(folder.split_names) if is_all else [term]:
            if not (found := _SLICE.fullmatch(part)):
                raise ValueError(
                    f"cannot read the split {part!r}; write it as in 'train', 'train[:1000]', "
                    "'train[10%:20%]', 'train[:2shard]' or 'train+test'"
                )
            yield found


def _bounds(found: re.Match[str], lengths: list[int]) -> tuple[int, int]:
    _, start, start_unit, _, stop, stop_unit, only_shard = found.groups()
    unit, total = start_unit or stop_unit, sum(lengths)
    if start_unit and stop_unit and start_unit != stop_unit:
        raise ValueError(f"the bounds of {found[0]!r} must have one unit")
    if only_shard:
        unit, start, stop = "shard", only_shard, str(int(only_shard) + 1 or len(lengths))
    limit = {"%": 100, "shard": len(lengths)}.get(unit, total)

    def position(text: str) -> int:
        if unit != "%" and "." in text:
            raise ValueError(f"the bounds of {found[0]!r} must be whole numbers, or percentages")
        if abs(number := float(text)) > limit:
            raise ValueError(
                f"{found[0]!r} reaches past the split's end, which is at {limit}{unit or ''}"
            )
        if unit == "shard":
            return sum(lengths[: int(number)])
        count = round(number * total / 100) if unit else int(number)
        return total + count if number < 0 else count

    return position(start) if start else 0, position(stop) if stop else total


def _cut(
    shards: list[DeclaredShard], lengths: list[int], start: int, stop: int
) -> list[tuple[DeclaredShard, int, int | None]]:
    cuts, first = [], 0
    for shard, length in zip(shards, lengths, strict=True):
        low, high = max(start - first, 0), min(stop - first, length)
        if low < high:
            cuts.append((shard, low, high if high < length else None))
        first += length
    return cuts


def _count(shard: DeclaredShard, folder: Folder) -> int:
    """Returns a shard's length. It counts the records if none is declared, as in old folders."""
    if shard.declared is not None:
        return shard.declared
    if folder.file_format != TFRECORD:
        raise ValueError(f"a part of a split needs the shardLengths that {INFO} lacks")
    count = 0
    with contextlib.closing(TFRecordFile(shard.path, ReadOptions(folder.storage))) as file:
        while not file.ended:
            count += file.scan(sys.maxsize, NO_POSITIONS, 64 << 20).passed
    return count


class SpanFile(TFRecordFile):
    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any], span: ShardSpan
    ) -> None:
        self._span = span
        super().__init__(path, options, place)

    def _pass(
        self, reader: RecordReader, count: int, positions: Indices | None, max_bytes: int
    ) -> _Scan:
        start, stop, _ = self._span
        while (
            reader.record < start and reader.scan(start - reader.record, NO_POSITIONS, max_bytes)[1]
        ):
            pass
        return reader.scan(
            count if stop is None else min(count, stop - reader.record), positions, max_bytes
        )

    def _judge_end(self, reader: RecordReader) -> FeedlineError | None:
        if reader.record == self._span.stop:
            return None
        return super()._judge_end(reader) or self._span.miscount(self.path, reader.record)
