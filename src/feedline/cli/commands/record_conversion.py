"""Writing records again: in other shards, with other compression, or as JSON."""

from __future__ import annotations

import contextlib
import glob
import itertools
import re
from collections.abc import Iterator

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.cli.commands.destination import (
    Order,
    Outcome,
    check_free,
    check_name,
    undone_on_failure,
)
from feedline.cli.failures import Misuse, nothing_written
from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.record_counts import count_records
from feedline.cli.targets.resyncing import Gap, Resyncing
from feedline.cli.targets.shards import find_siblings
from feedline.cli.targets.tables import AsExamples, Table
from feedline.cli.targets.target import (
    JSONL,
    NAMES,
    TFRECORD,
    Records,
    Tfds,
    errors_of,
    missing,
    sound_records,
)
from feedline.errors import DataLossError, is_loss
from feedline.formats.example.json_lines import NoExample, encode_json_lines
from feedline.formats.example.parse_errors import origin_of
from feedline.formats.records.shard_writer import ShardWriter
from feedline.io.names import path_in
from feedline.io.shard_set import ShardSet
from feedline.io.signatures import GZIP, PLAIN, ZLIB, ZSTD

_ENDING = re.compile(r"(?P<json>\.(jsonl?|ndjson))?(?P<packed>\.(gz|gzip|zz|zlib|zstd?))?\Z", re.I)
_COMPRESSIONS = {"none": PLAIN, "gzip": GZIP, "gz": GZIP, "zlib": ZLIB, "zz": ZLIB}
_COMPRESSIONS |= {"zstd": ZSTD, "zst": ZSTD}
_UNWRITABLE_ENDINGS: tuple[str, ...] = (
    ".safetensors",
    ".bz2",
    ".lz4",
    ".snappy",
    ".xz",
    ".zip",
    ".csv",
)
_UNWRITABLE_ENDINGS += (".parquet", ".tar", ".tar.gz", ".tgz", ".array_record")
_MOST_SHARDS = 99_999


def convert_records(records: Records, split: str | None, order: Order) -> Outcome:
    storage = records.storage
    check_name(order.path, storage)
    format, compression = _choose_format(records, order)
    shards = _choose_shards(order)
    paths = shards.paths() if shards else [order.path]
    if isinstance(records, Tfds) and split is None and len(records.folder.split_names) > 1:
        names = ", ".join(map(repr, records.folder.split_names))
        raise Misuse(f"say which records to convert, with --split and one of {names} or 'all'")
    fresh = check_free(paths, _files_of(records, paths), order.force, storage)

    if records.absent and not order.skip_damaged:
        raise nothing_written(missing(records.absent[0]))
    if isinstance(records, Table):
        records = AsExamples(records.kind, storage, records.parts, records, absent=records.absent)
    if order.resync:
        records = Resyncing(records.kind, storage, records.parts, absent=records.absent)

    # Each shard takes a run of records, so their number must be known first.
    total = sum(count_records(records, "Counting", quick=True).counts) if len(paths) > 1 else None
    dealer, reading = _Dealer(total, len(paths)), _Reading(records, order.skip_damaged)
    encode = _as_json if format == JSONL else _as_tfrecords
    writer = ShardWriter(paths.__getitem__, compression, storage)
    written: list[str] = []
    with undone_on_failure(order.path, written, storage), contextlib.closing(writer):
        for number in range(len(paths)):
            writer.start(number)
        with output.progress("Converting records", total) as advance:
            for batch in reading:
                for number, run in dealer.deal(batch):
                    writer.write(number, encode(run))
                advance(len(batch))
        if reading.losses and not dealer.dealt:
            reading.losses.warn()
            hint = "; --resync finds some" * (not order.resync and _resync_helps(records))
            raise DataLossError(f"no record is sound, so nothing was written{hint}")
        # Another program may have written there meanwhile.
        written += fresh if order.force else check_free(paths, (), False, storage)
        writer.commit()
    if shards:
        _warn_of_others(shards, records)
    return Outcome(format, paths, dealer.dealt, reading.losses, reading.describe_loss())


class _Reading:
    """Iterates over the sound records in batches, and keeps count of what was lost."""

    def __init__(self, records: Records, skips_damage: bool) -> None:
        self._records, self._skips_damage = records, skips_damage
        self.losses = DamageReport(map(missing, records.absent))
        self._cut_files = self._gaps = 0

    def __iter__(self) -> Iterator[ByteStrings]:
        for part in self._records.parts:
            for scan in self._records.scans(part):
                errors = errors_of(scan)
                if errors and not self._skips_damage:
                    raise nothing_written(errors[0])
                self.losses.add(errors)
                self._cut_files += sum(map(is_loss, errors))
                self._gaps += sum(isinstance(error, Gap) for error in errors)
                yield sound_records(scan)

    def describe_loss(self) -> str:
        absent, cut, gaps = len(self._records.absent), self._cut_files, self._gaps
        single = len(self.losses) - absent - cut - gaps
        words = [output.counted(single, "records")] if single else []
        words += [f"the records in {output.counted(gaps, 'gaps')}"] if gaps else []
        words += [f"the rest of {output.counted(cut, 'files')}"] if cut else []
        words += [output.counted(absent, "whole files")] if absent else []
        return ", and ".join(words)


class _Dealer:
    """Cuts a stream of records into an even run for each shard. The last takes all that is left."""

    def __init__(self, total: int | None, shards: int) -> None:
        size, larger = divmod(total or 0, shards)
        self._ends = list(itertools.accumulate(size + (at < larger) for at in range(shards - 1)))
        self._shard = self.dealt = 0

    def deal(self, batch: ByteStrings) -> Iterator[tuple[int, ByteStrings]]:
        while len(batch):
            count = len(batch)
            if self._shard < len(self._ends):
                count = min(count, self._ends[self._shard] - self.dealt)
            if count:
                yield self._shard, batch.slice(0, count)
                batch = batch.slice(count, len(batch))
                self.dealt += count
            else:
                self._shard += 1


def _resync_helps(records: Records) -> bool:
    further = Resyncing(records.kind, records.storage, records.parts)
    scans = itertools.chain.from_iterable(map(further.scans, further.parts))
    return records.kind == TFRECORD and any(map(len, map(sound_records, scans)))


def _as_tfrecords(records: ByteStrings) -> bytes:
    return b"".join(map(_kernels.frame_record, records.to_array().tolist()))


def _as_json(records: ByteStrings) -> bytes:
    try:
        return encode_json_lines(records.to_array().tolist())
    except NoExample as error:
        origin = origin_of(records, error.row)
        which = f"record {origin.record} of {origin.path!r}" if origin else "a record"
        raise Misuse(
            f"cannot write {which} in JSON Lines of Examples: {error}. `feedline head --json` "
            "prints any record"
        ) from None


def _choose_format(records: Records, order: Order) -> tuple[str, str]:
    if order.format not in (None, TFRECORD, JSONL):
        raise Misuse(f"--to {order.format} is for checkpoints, not for {NAMES[records.kind]}")
    if order.resync and records.kind != TFRECORD:
        raise Misuse(f"--resync is for files of TFRecords, not for {NAMES[records.kind]}")
    if order.skip_unsupported:
        raise Misuse(f"--skip-unsupported is for checkpoints, not for {NAMES[records.kind]}")
    if order.format is None and order.path.lower().endswith(_UNWRITABLE_ENDINGS):
        raise Misuse(
            f"records are written as TFRecords or JSON Lines, in GZIP, ZLIB, ZSTD or none, and "
            f"{order.path!r} is named as something else. To keep that name, pass --to"
        )
    ending = _ENDING.search(order.path)
    assert ending  # which may be empty
    compression = order.compression or (ending["packed"] or "none").lstrip(".").lower()
    return order.format or (JSONL if ending["json"] else TFRECORD), _COMPRESSIONS[compression]


def _choose_shards(order: Order) -> ShardSet | None:
    shards = ShardSet.parse(order.path)
    if shards and order.shards not in (None, shards.size):
        raise Misuse(
            f"{order.path!r} asks for {shards.size} shards, and --shards for {order.shards}"
        )
    if not shards and order.shards:
        shards = ShardSet(order.path, order.shards)
    if shards and shards.size > _MOST_SHARDS:
        raise Misuse(f"the names of shards allow for {_MOST_SHARDS:,} at most")
    return shards


def _files_of(records: Records, targets: list[str]) -> Iterator[str]:
    """Lazily yields the source's files, and the other files that belong with them."""
    paths = [part.path for part in records.parts]
    yield from paths
    if isinstance(records, Tfds):
        yield from records.storage.glob(path_in(glob.escape(records.folder.path), "*"), False)
    elif len(paths) > 1 and len(targets) == 1:
        # A shell's glob with no DST after it makes the last shard the destination.
        yield from find_siblings(paths)


def _warn_of_others(shards: ShardSet, records: Records) -> None:
    with contextlib.suppress(OSError):  # a store may allow writing but not listing
        if others := set(shards.existing(records.storage, any_size=True)) - set(shards.paths()):
            output.warn(f"{min(others)!r} is of another set of shards, and a glob would match both")
