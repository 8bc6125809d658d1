"""What the records of some files hold, and the descriptions that parse them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.target import Part, Records, errors_of, sound_records
from feedline.errors import ParseError
from feedline.formats.example.discovery import Seen, Tally, sample
from feedline.formats.example.features import Feature, VarLenFeature
from feedline.formats.example.parser import parse_example
from feedline.formats.example.sequence_parser import parse_sequence_example
from feedline.formats.records.record_file import ScanResult
from feedline.spec.dtypes import dtype_name


class SampledSchema:
    """The features of some files' records, with figures from a sample.

    With `reads_all`, the other records are parsed too, and descriptions are loosened to fit.

    Attributes:
        sampled: How many records the figures are from.
        total: The number of sound records, if all were read.
        features, lists: Descriptions that parse every record read, but for the `strangers`.
        strangers: How many of the sampled records are no Examples.
        notes: How records outside the sample differ.
    """

    def __init__(
        self, records: Records, parts: Sequence[Part], most: int | None, reads_all: bool
    ) -> None:
        """If `most` is None, all records are the sample."""
        self.tally, self.damage = Tally(), DamageReport()
        self.sampled = self.strangers = 0
        self.total: int | None = None
        self.lengths: set[int] = set()  # of the shortest and the longest record
        self.notes: list[str] = []
        self._records, self._parts = records, parts
        if most is None:
            self._read_all(self._add)
        else:
            for scan in sample(parts, partial(records.open, briefly=True), most):
                self._add(sound_records(scan).to_array().tolist())
                self.damage.add(() if reads_all else errors_of(scan))
        self.features, self.lists = self.tally.describe(False), self.tally.describe(True)
        if most is not None and reads_all:
            self._read_all(self._try_parsing)

    @property
    def payload(self) -> str | None:
        if not self.tally.records or (self.strangers and not self.rows(False) + self.rows(True)):
            return "raw" if self.strangers else None
        return "sequence_example" if self.tally.lists else "example"

    def rows(self, lists: bool) -> list[dict[str, Any]]:
        """Each feature, or each feature list, as `--json` prints it."""
        table = self.tally.lists if lists else self.tally.features
        return [_describe(name, table[name]) for name in sorted(table)]

    def _read_all(self, take: Callable[[list[bytes]], None]) -> None:
        self.total = 0
        with output.progress("Reading records", None) as advance:
            for part in self._parts:
                for scan in self._records.scans(part):
                    self.total += self._take(scan, take)
                    advance(scan.passed)

    def _take(self, scan: ScanResult, take: Callable[[list[bytes]], None]) -> int:
        self.damage.add(errors_of(scan))
        take(batch := sound_records(scan).to_array().tolist())
        return len(batch)

    def _add(self, batch: list[bytes]) -> None:
        for record in batch:
            self.tally.add(record)
        self.sampled += len(batch)
        self.strangers = self.sampled - self.tally.records
        if lengths := {*self.lengths, *map(len, batch)}:
            self.lengths = {min(lengths), max(lengths)}

    def _try_parsing(self, batch: list[bytes]) -> None:
        self._loosen(self.features, lambda: parse_example(batch, self.features))
        self._loosen(self.lists, lambda: parse_sequence_example(batch, None, self.lists))

    def _loosen(self, described: dict[str, Feature], parse: Callable[[], object]) -> None:
        """Changes the descriptions that some record does not fit."""
        while described and not self.strangers:
            try:
                parse()
            except ParseError as error:
                if (name := error.feature) not in described or name is None:
                    self._note("outside the sample, some records are no Examples")
                    return
                feature: Any = described[name]
                if isinstance(feature, VarLenFeature):
                    del described[name]
                    self._note(f"outside the sample, {name!r} has another dtype, and is left out")
                else:
                    described[name] = VarLenFeature(feature.dtype)
                    self._note(f"outside the sample, {name!r} is absent or differs")
            else:
                return

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _describe(name: str, seen: Seen) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": "|".join(sorted(map(dtype_name, {seen.dtype, *seen.other_dtypes}))),
        "shape": [None] if seen.shape() is None else seen.shape(),
        "min_values": min(seen.counts),
        "max_values": max(seen.counts),
        "present": seen.records,
    }
