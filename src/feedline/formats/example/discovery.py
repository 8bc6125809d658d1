"""Finding out what Examples hold, with no description of them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline import _kernels
from feedline.formats.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from feedline.formats.example.parse_errors import Problem, error_in_record, error_in_single
from feedline.formats.records.record_file import OpenRecords, ReadOptions, ScanResult
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.formats.serialized import as_record
from feedline.io.compression import check_compression
from feedline.io.paths import find_files, spread
from feedline.io.storage import Storage
from feedline.spec.arguments import checking, flag, integer
from feedline.spec.dtypes import Array, DType, Indices, dtype_name
from feedline.spec.values import RaggedTensor

SAMPLED_RECORDS = 10_000
_SAMPLED_FILES = 16
_SAMPLED_BYTES = 64 << 20
_LOOK = 1 << 20
_NO_EXAMPLE = (
    "the bytes are neither a serialized tf.train.Example nor a SequenceExample; check what wrote "
    "them"
)

_File = TypeVar("_File")


def decode_example(record: Any) -> dict[str, Any]:
    """Every feature of one serialized Example, by sorted name.

    Each is a vector of int64, float32 or `bytes`, or None if it has no kind. A SequenceExample's
    feature lists follow, each a `RaggedTensor` with a row for each step; one that is named like a
    context feature gets the prefix `"feature_lists/"`.

    Raises:
        ParseError: The bytes are another message.
    """
    if (decoded := _decode(as_record(record, "a single record"))) is None:
        raise error_in_single(Problem(0, None, _NO_EXAMPLE))
    features: dict[str, Any] = dict(sorted(decoded[0].items()))
    for name, (values, splits) in sorted(decoded[1].items()):
        steps = RaggedTensor(np.empty(0, np.float32) if values is None else values, splits)
        features[f"feature_lists/{name}" if name in decoded[0] else name] = steps
    return features


def infer_features(
    filenames: Any,
    compression_type: str | None = None,
    *,
    num_records: int = SAMPLED_RECORDS,
    feature_lists: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Feature]:
    """A dict of features that parses a sample of TFRecord files' Examples. It prints as code.

    A feature that always has the same number of values is a `FixedLenFeature`, and any other a
    `VarLenFeature`. The sample comes from the starts of up to 16 files, and stops at 64 MiB.

    Args:
        filenames: As for `TFRecordDataset`, but not a dataset.
        compression_type: None detects it.
        num_records: How many records to look at.
        feature_lists: For SequenceExamples, whether to describe their feature lists, in place of
            their context.
        storage_options: For fsspec, if the paths are URLs.

    Raises:
        ParseError: A record is no Example, or a feature's dtype differs between records.
    """
    with checking("infer_features"):
        options = ReadOptions(Storage(storage_options), check_compression(compression_type))
        paths = find_files(filenames, options.storage)
        wants_lists = flag(feature_lists, "feature_lists")
        survey = Survey(paths, options, integer(num_records, "num_records", 1))
        if not survey.records:
            raise ValueError(f"there is no record in {list(paths[:3])}")
    if survey.lists and not wants_lists:
        logging.getLogger("feedline").warning(
            "infer_features: feature_lists=True describes the lists of these SequenceExamples: %s",
            sorted(survey.lists),
        )
    return survey.describe(wants_lists)


@dataclass
class Seen:
    """What a sample showed of one key."""

    dtype: DType
    counts: set[int]  # of values, in a record or a step
    records: int = 0
    other_dtypes: set[DType] = field(default_factory=set)

    def shape(self) -> list[int] | None:
        """The feature's fixed shape, or None if its count of values varies, or is 0."""
        count = next(iter(self.counts)) if len(self.counts) == 1 else 0
        return None if not count else [count] * (count > 1)


class Tally:
    """Counts what some Examples hold under each key. A subclass only feeds records to `add`."""

    def __init__(self) -> None:
        self.records = 0
        self.features: dict[str, Seen] = {}
        self.lists: dict[str, Seen] = {}

    def add(self, record: bytes, row: int = 0) -> Problem | None:
        """Counts a record. Returns a problem if no description fits it and the earlier ones."""
        if (decoded := _decode(record)) is None:
            return Problem(row, None, _NO_EXAMPLE)
        self.records += 1
        found = [(self.features, k, v, [len(v)]) for k, v in decoded[0].items() if v is not None]
        for name, (steps, splits) in decoded[1].items():
            if steps is not None:
                found.append((self.lists, name, steps, np.diff(splits).tolist()))
        problem = None
        for table, name, values, counts in found:
            seen = table.get(name) or table.setdefault(name, Seen(values.dtype, set()))
            if values.dtype != seen.dtype:
                seen.other_dtypes.add(values.dtype)
                text = (
                    f"holds {dtype_name(values.dtype)} values, but {dtype_name(seen.dtype)} in an "
                    "earlier record, so no description fits both; decode_example reads either"
                )
                problem = problem or Problem(row, name, text)
            seen.counts.update(counts)
            seen.records += 1
        return problem

    def describe(self, lists: bool) -> dict[str, Feature]:
        """Describes the features, or feature lists, of one dtype each. It prints as code."""
        described = _PrintedAsCode()
        for name, seen in sorted((self.lists if lists else self.features).items()):
            shape, is_everywhere = seen.shape(), seen.records == self.records
            if seen.other_dtypes:
                continue
            if shape is not None and lists:
                described[name] = FixedLenSequenceFeature(shape, seen.dtype, not is_everywhere)
            elif shape is not None and is_everywhere:
                described[name] = FixedLenFeature(shape, seen.dtype)
            else:
                described[name] = VarLenFeature(seen.dtype)
        return described


class Survey(Tally):
    """The tally of a sample of files of Examples. It raises their first damage or problem."""

    def __init__(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        most: int,
        open_file: Callable[[str, ReadOptions], OpenRecords] = TFRecordFile,
    ) -> None:
        super().__init__()
        for scan in sample(paths, lambda path: open_file(path, options.for_a_look(_LOOK)), most):
            if scan.errors:
                raise scan.errors[min(scan.errors)]
            for row, record in enumerate(scan.records.to_array()):
                if problem := self.add(record, row):
                    raise error_in_record(problem, scan.records)


def sample(
    files: Sequence[_File], open_file: Callable[[_File], OpenRecords], most: int
) -> Iterator[ScanResult]:
    """Scans the starts of some of the files. A file's unused share is left to the next."""
    room, is_empty = _SAMPLED_BYTES, True
    # If the spaced files are all empty, any other will do.
    for some in (spread(files, _SAMPLED_FILES), files):
        for at, each in enumerate(some if is_empty else ()):
            if most <= 0 or room <= 0:
                return
            count, nbytes = (
                -(-budget // min(len(some) - at, _SAMPLED_FILES)) for budget in (most, room)
            )
            with contextlib.closing(open_file(each)) as file:
                scan = file.scan(count, None, nbytes)
            most, room = most - scan.passed, room - scan.records.nbytes
            is_empty = is_empty and not scan.passed
            yield scan


def is_entry(name: bytes) -> bool:
    """Whether a name is itself a key and a Feature.

    A message that holds Examples, such as a ranking list, decodes as one with such names.
    """
    return len(name) > 3 and name[0] == 0x0A and name[2 + name[1] :].startswith(b"\x12")


def _decode(
    record: bytes,
) -> tuple[dict[str, Array | None], dict[str, tuple[Array | None, Indices]]] | None:
    if (decoded := _kernels.decode_whole_example(record)) is None:
        return None
    features, lists = decoded
    kindless = [name for name, values in features.items() if values is None]
    if any(map(is_entry, kindless + [name for name in lists if lists[name][0] is None])):
        return None
    try:
        return {k.decode(): features[k] for k in features}, {k.decode(): lists[k] for k in lists}
    except UnicodeDecodeError:
        return None


class _PrintedAsCode(dict[str, Feature]):
    def __repr__(self) -> str:
        lines = [f"    {name!r}: fl.{feature!r},\n" for name, feature in self.items()]
        return "{\n" + "".join(lines) + "}" if lines else "{}"
