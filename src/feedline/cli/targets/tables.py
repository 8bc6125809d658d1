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
from feedline.cli.render.values import named_leaves
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.target import PARQUET, Part, Records, errors_of
from feedline.errors import ParseError
from feedline.extensions.parquet import ParquetReader
from feedline.formats.example.serializer import serialize_example
from feedline.formats.records.record_file import ScanResult
from feedline.formats.tfds.features import FLAT_VALUES, ROW_LENGTHS
from feedline.io.paths import spread
from feedline.io.storage import Storage
from feedline.readers.custom.custom_file import CustomFile, Format
from feedline.readers.custom.known import reader_of
from feedline.spec.specs import TensorSpec
from feedline.spec.values import RaggedTensor, rows_of

_SAMPLED_FILES = 8
_SAMPLED_BYTES = 64 << 20


class NullsAsNone(ParquetReader):
    """A null is no damage. So in place of failing its row, this gives None for its field."""

    def with_faults(self, columns: dict[str, Any], faults: Sequence[Any]) -> Any:
        others = []
        for fault in faults:
            if not fault.is_null:
                others.append(fault)
                continue
            holder = columns
            for name in fault.path[:-1]:
                holder = holder[name]
            _put_none(holder, fault.path[-1], fault.rows.tolist())
        return super().with_faults(columns, others)


def _put_none(holder: dict[str, Any], name: str, rows: list[int]) -> None:
    if isinstance(column := holder[name], dict):
        for inner in column:
            _put_none(column, inner, rows)
        return
    holder[name] = values = rows_of(column) if isinstance(column, RaggedTensor) else list(column)
    for row in rows:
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
        features = {}
        for name, value in named_leaves(row):
            if isinstance(value, RaggedTensor):
                for level, splits in enumerate(value.nested_row_splits):
                    features[f"{name}{ROW_LENGTHS}{level}"] = np.diff(splits)
                name, value = name + FLAT_VALUES, value.flat_values
            if (dtype := getattr(value, "dtype", None)) is not None and dtype.kind in "mM":
                value = value.astype(np.int64)
            elif dtype is not None and dtype == np.float64 and not self._rounded:
                self._rounded.add(name)
                output.warn(
                    f"an Example's floats are float32, so {name!r} and the like are rounded"
                )
            if value is not None:
                features[name] = value
        return features


class SampledFields:
    """The fields of a table's rows, with figures from a sample.

    Attributes:
        specs: Each field's spec, by its path.
        present: In how many of the `sampled` rows each field has a value.
    """

    def __init__(self, table: Table, parts: Sequence[Part], most: int | None) -> None:
        self.specs: dict[str, Any] = {}
        self.present: Counter[str] = Counter()
        self.sampled, self.damage = 0, DamageReport()
        some = parts if most is None else spread(parts, _SAMPLED_FILES)
        for at, part in enumerate(some):
            share = most and -(-(most - self.sampled) // (len(some) - at))
            if share is None or share > 0:
                self._sample(table, part, share, _SAMPLED_BYTES // len(some))

    def _sample(self, table: Table, part: Part, most: int | None, room: int) -> None:
        with contextlib.closing(table.open(part, briefly=True)) as file:
            assert isinstance(file, CustomFile)
            if table.kind == PARQUET and file.reader:
                self.specs = dict(named_leaves(file.reader.spec())) | self.specs
            while not file.ended and (most is None or (most > 0 and room > 0)):
                scan = file.scan(most or 1024, None, room)
                self.damage.add(errors_of(scan))
                for row in filter(None, table.rows_in(scan)):
                    self.sampled += 1
                    self.present.update(
                        name for name, leaf in named_leaves(row) if leaf is not None
                    )
                most, room = most and most - scan.passed, room - scan.records.nbytes
        for name in self.present:
            self.specs.setdefault(name, TensorSpec((), "string"))
