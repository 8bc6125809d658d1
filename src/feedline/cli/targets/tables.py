"""Parquet and tar files, whose rows are dicts, as the commands see them."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from feedline._kernels import ByteStrings
from feedline.cli.render import output
from feedline.cli.render.values import ListWithNulls, named_leaves, spell_shape
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.target import PARQUET, Part, Records, errors_of
from feedline.errors import ParseError
from feedline.extensions.parquet import ParquetReader
from feedline.formats.example.serializer import serialize_example
from feedline.formats.records.record_file import ScanResult
from feedline.formats.tfds.features import FLAT_VALUES, ROW_LENGTHS
from feedline.io.paths import spread
from feedline.io.storage import Storage, threads_for
from feedline.readers.custom.custom_file import CustomFile, Format
from feedline.readers.custom.known import reader_of
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import dtype_name
from feedline.spec.specs import TensorSpec
from feedline.spec.values import RaggedTensor, rows_of

_SAMPLED_FILES = 8
_SAMPLED_BYTES = 64 << 20
_MOST_DIFFERENCES = 10
_IF_FILES_DIFFER = (
    "fl.ParquetDataset refuses files that differ; give it columns= that they share, and defaults= "
    "for a column that some lack"
)


class NullsAsNone(ParquetReader):
    """A null is no damage. So in place of failing its row, this gives None for its field.

    A list that is not null itself, but holds a null, becomes a `ListWithNulls`.
    """

    def with_faults(self, columns: dict[str, Any], faults: Sequence[Any]) -> Any:
        others = []
        for fault in faults:
            if not fault.is_null:
                others.append(fault)
                continue
            holder = columns
            for name in fault.path[:-1]:
                holder = holder[name]
            _put_nulls(holder, fault.path[-1], fault)
        return super().with_faults(columns, others)


def _put_nulls(holder: dict[str, Any], name: str, fault: Any) -> None:
    if isinstance(column := holder[name], dict):
        for inner in column:
            _put_nulls(column, inner, fault)
        return
    # A null list has no items, unless its size is fixed.
    is_fixed_list = isinstance(column, np.ndarray) and column.ndim == 2 and fault.is_list
    holder[name] = values = rows_of(column) if isinstance(column, RaggedTensor) else list(column)
    for row in fault.rows.tolist():
        if isinstance(value := values[row], np.ndarray | RaggedTensor):
            values[row] = ListWithNulls() if len(value) and not is_fixed_list else None
        elif not isinstance(value, ListWithNulls):
            values[row] = None


class Table(Records):
    """Files of rows that are dicts. The `records` of a scan are a `NumberedRows`."""

    @property
    def unit(self) -> str:  # type: ignore[override]
        return "rows" if self.kind == PARQUET else "samples"

    def rows_in(self, scan: ScanResult) -> list[Any]:
        """A scan's rows, with None for each that has failed."""
        if len(scan.errors) == len(scan.records):
            return [None] * len(scan.records)
        rows = scan.records.block.elements()
        return [None if at in scan.errors else row for at, row in enumerate(rows)]

    def differences(self, parts: Sequence[Part]) -> list[str]:
        """Notes on the fields that not all of these Parquet files have, or not with one type."""
        if self.kind != PARQUET or len(parts) < 2:
            return []
        paths = [part.path for part in parts]
        found = zip(paths, concurrently(self._types_in, parts, threads_for(paths)), strict=True)
        files = [(path, types) for path, types in found if types]
        notes = []
        for name in dict.fromkeys(name for _, types in files for name in types):
            first_with = {types.get(name): path for path, types in reversed(files)}
            if len(first_with) > 1:
                ways = (f"{kind or 'missing'} in {path!r}" for kind, path in first_with.items())
                notes.append(f"the files differ: {name!r} is {' but '.join(sorted(ways))}")
        return notes and [*notes[:_MOST_DIFFERENCES], _IF_FILES_DIFFER]

    def _types_in(self, part: Part) -> dict[str, str]:
        """Each field's dtype and shape; nothing for a file that is missing or damaged."""
        try:
            file = self.open(part, briefly=True)
        except FileNotFoundError:
            return {}
        with contextlib.closing(file):
            assert isinstance(file, CustomFile)
            return {
                name: dtype_name(spec.dtype) + (spell_shape(spec.shape) if spec.shape else "")
                for name, spec in (named_leaves(file.reader.spec()) if file.reader else ())
            }


def open_table(kind: str, paths: Sequence[str], storage: Storage, absent: list[str]) -> Table:
    format = Format(NullsAsNone if kind == PARQUET else reader_of(kind), {})
    parts = [Part(path, partial(CustomFile, path, place={}, format=format)) for path in paths]
    return Table(kind, storage, parts, absent=absent)


@dataclass
class AsExamples(Records):
    """A table whose scans give each row as a serialized Example."""

    table: Table
    _rounded: set[str] = field(default_factory=set)

    def scans(self, part: Part, quick: bool = False, briefly: bool = False) -> Iterator[ScanResult]:
        for scan in self.table.scans(part, quick, briefly):
            errors, records = dict(scan.errors), []
            numbers = getattr(scan.records, "numbers", np.zeros(len(scan.records), np.int64))
            for at, row in enumerate(self.table.rows_in(scan)):
                try:
                    records.append(b"" if row is None else serialize_example(self._features(row)))
                except (TypeError, ValueError) as error:
                    records.append(b"")
                    problem = f"row {numbers[at]} of {part.path!r}: {error}."
                    errors[at] = ParseError(problem, None, part.path, int(numbers[at]))
            strings = ByteStrings.of_records(tuple(records), os.fsencode(part.path), numbers)
            yield scan._replace(records=strings, errors=errors)

    def _features(self, row: dict[str, Any]) -> dict[str, Any]:
        """A row's leaves by their paths. Lists of lists are laid out as TFDS does."""
        features = []
        for name, value in named_leaves(row):
            if isinstance(value, ListWithNulls):
                raise ValueError(
                    f"the list {name!r} holds a null, which an Example cannot. Fill it with "
                    "fl.ParquetDataset's defaults=, or drop such rows with --skip-damaged"
                )
            if isinstance(value, RaggedTensor):
                for level, splits in enumerate(value.nested_row_splits):
                    features.append((f"{name}{ROW_LENGTHS}{level}", np.diff(splits)))
                name, value = name + FLAT_VALUES, value.flat_values
            if (dtype := getattr(value, "dtype", None)) is not None and dtype.kind in "mM":
                value = value.astype(np.int64)
            elif dtype is not None and dtype == np.float64 and not self._rounded:
                self._rounded.add(name)
                output.warn(
                    f"an Example's floats are float32, so {name!r} and the like are rounded"
                )
            features.append((name, value))
        if len(by_name := dict(features)) < len(features):
            name = _repeated(features)[0]
            raise ValueError(f"two fields would both become the feature {name!r}. Rename one first")
        return {name: value for name, value in by_name.items() if value is not None}


def _repeated(leaves: list[tuple[str, Any]]) -> list[str]:
    """The names that several leaves have, as a column `a/b` and a struct's field do."""
    return [name for name, count in Counter(name for name, _ in leaves).items() if count > 1]


class SampledFields:
    """The fields of a table's rows, with figures from a sample.

    Attributes:
        specs: Each field's spec, by its path.
        present: In how many of the `sampled` rows each field has a value.
        with_nulls: The fields that are null, or hold a null, in a sampled row.
        ambiguous: The paths that stand for more than one field.
        parts: The files that were sampled.
    """

    def __init__(self, table: Table, parts: Sequence[Part], most: int | None) -> None:
        self.specs: dict[str, Any] = {}
        self.present: Counter[str] = Counter()
        self.sampled, self.damage = 0, DamageReport()
        self.with_nulls: set[str] = set()
        self.ambiguous: set[str] = set()
        self.parts = some = parts if most is None else spread(parts, _SAMPLED_FILES)
        for at, part in enumerate(some):
            share = most and -(-(most - self.sampled) // (len(some) - at))
            if share is None or share > 0:
                self._sample(table, part, share, _SAMPLED_BYTES // len(some))

    def _sample(self, table: Table, part: Part, most: int | None, room: int) -> None:
        with contextlib.closing(table.open(part, briefly=True)) as file:
            assert isinstance(file, CustomFile)
            if table.kind == PARQUET and file.reader:
                specs = named_leaves(file.reader.spec())
                self.specs = dict(specs) | self.specs
                self.ambiguous.update(_repeated(specs))
            while not file.ended and (most is None or (most > 0 and room > 0)):
                scan = file.scan(most or 1024, None, room)
                self.damage.add(errors_of(scan))
                for row in filter(None, table.rows_in(scan)):
                    self.sampled += 1
                    leaves = named_leaves(row)
                    self.present.update({name: 1 for name, leaf in leaves if leaf is not None})
                    self.with_nulls.update(
                        name for name, leaf in leaves if isinstance(leaf, ListWithNulls | None)
                    )
                most, room = most and most - scan.passed, room - scan.records.nbytes
        for name in self.present:
            self.specs.setdefault(name, TensorSpec((), "string"))
