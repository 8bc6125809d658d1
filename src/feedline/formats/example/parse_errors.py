"""The errors of records that do not parse, each with its place."""

import os
from typing import Any, NamedTuple

from feedline._kernels import ByteStrings, Kind
from feedline.errors import Explanation, ParseError, make_error
from feedline.formats.example.features import KINDS
from feedline.formats.serialized import Records
from feedline.io.names import split_lines_from
from feedline.spec.dtypes import dtype_name

MALFORMED = "is not valid protobuf; check what wrote it"

_KIND_NAMES = {kind: dtype_name(dtype) for dtype, kind in KINDS.items()}


class Origin(NamedTuple):
    path: str
    record: int
    is_line: bool

    def __str__(self) -> str:
        which = f"line {self.record + 1}" if self.is_line else f"record {self.record}"
        path, offset = split_lines_from(self.path)
        return f"{which}{'' if offset is None else f' after byte {offset}'} of {path!r}"

    def fields(self) -> tuple[str, int | None]:
        """An error's `path` and `record`. The number is unknown in a file that `part` has cut."""
        path, offset = split_lines_from(self.path)
        return path, self.record if offset is None else None


def origin_of(records: Records, row: int) -> Origin | None:
    found = records.origin(row) if isinstance(records, ByteStrings) else None
    return found and Origin(os.fsdecode(found[0]), *found[1:])


class Problem(NamedTuple):
    """What is wrong with one record of a batch, before its file is looked up."""

    row: int
    feature: str | None
    text: str  # which follows the feature's name, if there is one
    cures: tuple[str, ...] = ()

    def error_at(self, origin: Origin | None, otherwise: str = "") -> ParseError:
        """Makes the error. `otherwise` starts its message if the record's file is not known."""
        text = self.text if self.feature is None else f"feature {self.feature!r} {self.text}"
        if origin is None:
            return make_error(ParseError, Explanation(otherwise + text, self.cures), self.feature)
        explanation = Explanation(f"{origin}: {text}", self.cures)
        return make_error(ParseError, explanation, self.feature, *origin.fields())


def explain_kind(found: Kind, wanted: Kind) -> str:
    name = _KIND_NAMES[found]
    return f"holds {name} values, but {_KIND_NAMES[wanted]} was expected; describe it as {name!r}"


def error_in_single(problem: Problem, example_name: Any = None) -> ParseError:
    return problem.error_at(None, "" if example_name is None else f"Example {example_name!r}: ")


def error_in_record(problem: Problem, records: Records, otherwise: str = "") -> ParseError:
    return problem.error_at(origin_of(records, problem.row), otherwise)


def error_in_batch(problem: Problem, records: Records, example_names: Any = None) -> ParseError:
    if example_names is not None and len(example_names):
        return error_in_record(problem, records, f"Example {example_names[problem.row]!r}: ")
    return error_in_record(problem, records, f"record {problem.row} of the batch: ")
