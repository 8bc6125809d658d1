"""The strings of a column as one flat list, which is how kernels take them."""

from typing import NamedTuple

import numpy as np

from feedline._kernels import ByteStrings
from feedline.engine.data.columns import Column, Dense, StringBatches, Strings
from feedline.engine.data.spans import SpanBatches, Spans
from feedline.formats.serialized import Records, as_strings
from feedline.spec.lists import SparseStyle
from feedline.steps.step import Fault, Faults, Job


class FlatStrings(NamedTuple):
    """The strings of all rows, end to end.

    Attributes:
        strings: A `ByteStrings` where the column holds spans, which know their records.
        shapes: Each row's shape, whose product is how many of the strings are that row's. A row
            that has failed may have any shape.
        faults: The rows that hold something other than strings.
    """

    strings: Records
    shapes: list[tuple[int, ...]]
    faults: Faults


def strings_of(column: Column, job: Job, what: str) -> FlatStrings:
    """The strings of a column whose rows are strings or dense arrays of them."""
    if isinstance(column, Strings):
        return FlatStrings(column.strings, [()] * job.rows, {})
    if isinstance(column, Dense) and column.array.dtype == object:
        flat = tuple(column.array.ravel().tolist())
        if set(map(type, flat)) == {bytes}:
            return FlatStrings(flat, [column.array.shape[1:]] * job.rows, {})
    if isinstance(column, StringBatches):
        return FlatStrings(ByteStrings.join(column.items), [(len(b),) for b in column.items], {})
    if isinstance(column, Spans):
        if isinstance(frame := column.frame, Dense):
            return FlatStrings(column.strings, [frame.array.shape[1:]] * job.rows, {})
        if not isinstance(frame.style, SparseStyle):
            lengths, step = np.diff(frame.splits).tolist(), frame.values.shape[1:]
            return FlatStrings(column.strings, [(length, *step) for length in lengths], {})
    if isinstance(column, SpanBatches):
        sound = [row for row in column.items if row]
        if all(isinstance(row.frame, np.ndarray) for row in sound):
            joined = ByteStrings.join([row.strings for row in sound])
            return FlatStrings(
                joined, [row.frame.shape if row else (0,) for row in column.items], {}
            )
    strings: list[bytes] = []
    shapes: list[tuple[int, ...]] = []
    faults: Faults = {}
    for row, value in enumerate(column.views()):
        shape: tuple[int, ...] = (0,)
        if row not in job.failed:
            try:
                own, shape = as_strings(value, what)
                strings += own
            except TypeError as error:
                faults[row] = Fault(str(error), kind=TypeError)
        shapes.append(shape)
    return FlatStrings(tuple(strings), shapes, faults)
