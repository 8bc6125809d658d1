"""One lane, as one rank reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, pick_fully, read_fully
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.cursor_tree import lane_context
from feedline.engine.lower import lower
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Plan, Source, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Work
from feedline.engine.plan.tree import cardinality_of
from feedline.engine.state.marks import Mark, advanced
from feedline.engine.state.past import eras_from_json
from feedline.errors import add_label
from feedline.ops.ranks.fillers import first_sound_row


@node(NOT_STORED, op="lane", work=Work.ONE_CHILD)
class Lane(Source):
    """The rows that one rank takes of a lane. Its cursor moves by whole steps.

    A mark is `row`, how many rows lie before `at`, and the lane's `eras`. To open one, add `start`,
    the row to skip on to.
    """

    plan: Plan
    index: int
    epoch: int
    purpose: Purpose
    rows_per_step: int
    own: range  # which of a step's rows the rank takes
    length: int | None
    filler: Plan
    parent_label: str

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _LaneCursor(self, context, mark)

    def ordering(self) -> None:
        return None

    @property
    def is_shared(self) -> bool:
        return len(self.own) < self.rows_per_step

    def lowered(self) -> Plan:
        return lower(self.plan, self.purpose.for_all_ranks() if self.is_shared else self.purpose)

    def require_same_length(self) -> None:
        """Raises ValueError if the lane's files have grown or shrunk since the lanes were built."""
        if self.length is not None and cardinality_of(self.plan) != self.length:
            raise ValueError(
                f"its length is no longer {self.length}, as when the dataset was built, so the "
                "ranks would not end in step. Build the dataset again on all ranks"
            )

    def real_rows(self, row: int) -> int:
        """How many of the rank's rows in the step that starts at `row` are no padding."""
        left = len(self.own) if self.length is None else self.length - row - self.own.start
        return max(0, min(len(self.own), left))

    def labelled(self, mark: Mark) -> Mark:
        """The mark with the lane's index. Of the ranks that share a lane, the first counts it."""
        return {**mark, "lane": self.index, "is_counted": self.own.start == 0}


def describe_lanes(first: int, last: int) -> str:
    return f"lane {first}" if first == last else f"lanes {first} to {last}"


def open_lanes(
    lanes: Sequence[Lane], context: OpenContext, marks: Sequence[Mark]
) -> list[tuple[Cursor, int]]:
    """Each lane's cursor, with the rows that it gives in a step."""
    pairs = zip(lanes, marks, strict=True)
    return [(context.open(lane, mark), len(lane.own)) for lane, mark in pairs]


class _LaneCursor(Cursor):
    """Opens its lane on first use, so that lanes open side by side. `skip(0)` is such a use."""

    def __init__(self, lane: Lane, context: OpenContext, mark: Mark) -> None:
        self._lane, self._saved, self._outer = lane, mark, context
        self._row: int = mark["start"]
        self._eras = {"eras": mark["eras"]} if mark.get("eras") else {}
        self._cursor: Cursor | None = None
        self._filler: Block | None = None

    def read(self, n: int) -> Block | None:
        """The rank's rows of the next step."""
        lane, count = self._lane, self._rows_in(1)
        try:
            if lane.is_shared:
                block, passed = pick_fully(self._opened(), np.array(lane.own), count)
                parts = [block] if block else []
            else:
                parts = read_fully(self._opened(), count)
                passed = sum(map(len, parts))
        except ValueError as error:
            add_label(error, f"{lane.parent_label}, lane {lane.index}")
            raise
        self._move(1, passed)
        if missing := len(lane.own) - sum(map(len, parts)):
            parts.append(self._padding().copy_rows(np.zeros(missing, np.int64)))
        return concatenate(parts)

    def skip(self, n: int) -> int:
        steps, cursor = n // len(self._lane.own), self._opened()
        count = self._rows_in(steps)
        self._move(steps, cursor.skip(count) if count else 0)
        return n

    def mark(self) -> Mark:
        if self._cursor is None:
            row, at = self._saved["row"], self._saved["at"]
        else:
            row, at = self._within(self._row), self._cursor.mark()
        return self._lane.labelled({"row": row, "at": at, **self._eras})

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()

    def _opened(self) -> Cursor:
        if self._cursor is None:
            self._lane.require_same_length()
            mark = advanced(self._saved["at"], self._within(self._row) - self._saved["row"])
            context = self._context_for(self._lane.plan, self._eras.get("eras", {}))
            self._cursor = context.restore(self._lane.lowered(), mark)
        return self._cursor

    def _context_for(self, plan: Plan, eras: dict[str, Any]) -> OpenContext:
        lane = self._lane
        return lane_context(self._outer, plan, lane.index, lane.epoch, eras_from_json(eras))

    def _within(self, row: int) -> int:
        """The row, or the lane's end if it lies in the padding."""
        return row if self._lane.length is None else min(row, self._lane.length)

    def _rows_in(self, steps: int) -> int:
        return self._within(self._row + steps * self._lane.rows_per_step) - self._within(self._row)

    def _move(self, steps: int, passed: int) -> None:
        lane = self._lane
        if passed < self._rows_in(steps):
            ended = f"{lane.parent_label}: lane {lane.index} ended after {self._row + passed} rows"
            if lane.length is not None:
                raise ValueError(f"{ended}, but its length was {lane.length}. Check its files")
            raise ValueError(
                f"{ended}. Its length was not known, so the other ranks cannot end at the same "
                "step. Make each lane endless with repeat(), and end the run with take(); or give "
                "each a length, with an index of its files or with assert_cardinality"
            )
        self._row += steps * lane.rows_per_step

    def _padding(self) -> Block:
        """The row to pad with: real data for later functions, the same at any world size."""
        lane = self._lane
        if self._filler is None:
            found = first_sound_row(self._context_for(lane.filler, {}), lane.filler)
            error = ValueError(
                f"{lane.parent_label}: found no record to pad lane {lane.index} with"
            )
            self._filler = found[1] if found else Block.of_outcomes([error])
        return self._filler
