"""Lanes in worker processes or on Ray. Each worker keeps a group of neighbouring lanes open."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor, read_fully
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.prefetcher import Prefetcher
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Plan, Source, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Work
from feedline.engine.state.marks import Deferred, Mark
from feedline.executors.capacity import capacity_of
from feedline.ops.combine.children import Child
from feedline.ops.combine.remote_children import ChildWorkers
from feedline.ops.ranks.lane import Lane, describe_lanes, open_lanes
from feedline.ops.ranks.rank_batches import RankBatches
from feedline.runtime.scope import Scope

# How many steps a worker may be ahead, so that it need not wait for a slower one.
_STEPS_AHEAD = 2


class LaneWorkers:
    """The workers of one rank's lanes."""

    def __init__(self, whole: RankBatches, executor: str, scope: Scope, lanes: int) -> None:
        self._label = whole.label
        count = min(lanes, capacity_of(executor))
        self._workers = ChildWorkers(whole, _itself, executor, count, scope)
        self._groups: list[Sequence[Lane]] = []

    def open(
        self, lanes: Sequence[Lane], context: OpenContext, marks: Sequence[Mark]
    ) -> list[tuple[Cursor, int]]:
        """A cursor for each worker's lanes, with the rows that it gives in a step."""
        parts: list[tuple[Cursor, int]] = []
        for own in np.array_split(np.arange(len(lanes)), self._workers.count):
            which = slice(own[0], own[-1] + 1)
            group = _Group(tuple(lanes[which]))
            self._groups.append(group.lanes)
            child = _GroupChild(_itself, Block.of([group]), 0, self._label, None, Purpose(), None)
            remote = replace(self._workers.host(child, sys.maxsize), opens_late=True)
            opening = partial(OpenContext.open, plan=remote, mark={"at": {"lanes": marks[which]}})
            parts.append((_StepReader(opening, context, group.rows), group.rows))
        return parts

    def lanes_in(self, marks: Sequence[Mark]) -> list[Mark]:
        """The lanes' marks, from those of the cursors that `open` returned."""
        found: list[Mark] = []
        for lanes, mark in zip(self._groups, marks, strict=True):
            if isinstance(refusal := mark["at"], Deferred):
                found += [lane.labelled({"row": 0, "at": {"at": refusal}}) for lane in lanes]
            else:
                found += mark["at"]["lanes"]
        return found

    def close(self) -> None:
        self._workers.close()


def _itself(group: Plan) -> Plan:
    return group


@node(NOT_STORED)
class _GroupChild(Child):
    """The child whose input is a group of lanes, which is also its dataset."""

    @property
    def label(self) -> str:
        return f"{self.describe()} of {self.parent_label}"

    def describe(self) -> str:
        lanes = self.input.elements(views=True)[0].lanes
        return describe_lanes(lanes[0].index, lanes[-1].index)


@node(NOT_STORED, op="lanes", work=Work.ONE_CHILD)
class _Group(Source):
    """Some lanes, which one worker reads in turn."""

    lanes: tuple[Lane, ...]

    @property
    def rows(self) -> int:
        return sum(len(lane.own) for lane in self.lanes)

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _GroupCursor(self, context, mark)

    def ordering(self) -> None:
        return None


class _GroupCursor(BufferedCursor):
    def __init__(self, group: _Group, context: OpenContext, mark: Mark) -> None:
        self._rows = group.rows
        self._start: int = mark["lanes"][0]["start"]
        self._rows_per_step = group.lanes[0].rows_per_step
        self._parts = open_lanes(group.lanes, context, mark["lanes"])
        self._skip_steps(0)

    def skip(self, n: int) -> int:
        if self._block or n % self._rows:
            return super().skip(n)
        self._skip_steps(n // self._rows)
        return n

    def close(self) -> None:
        for cursor, _ in self._parts:
            cursor.close()

    def _skip_steps(self, steps: int) -> None:
        for cursor, rows in self._parts:
            cursor.skip(steps * rows)
        self._start += steps * self._rows_per_step

    def _fill(self, n: int) -> Block | None:
        blocks = [block for part in self._parts for block in read_fully(*part)]
        self._start += self._rows_per_step
        return concatenate(blocks)

    def _mark_between_blocks(self) -> Mark:
        return {"lanes": [{**cursor.mark(), "start": self._start} for cursor, _ in self._parts]}


class _StepReader(Prefetcher):
    """Reads a worker's lanes ahead, a step at a time, so that each step has exact marks."""

    def __init__(self, opening: partial[Cursor], context: OpenContext, rows: int) -> None:
        super().__init__(opening, context, _STEPS_AHEAD * rows, context.buffer_bytes)
        self._rows = rows

    def skip(self, n: int) -> int:
        return super().skip(n) if n or self._is_ahead() else self._source.skip(0)

    def _fill(self, n: int) -> Block | None:
        return super()._fill(n) if self.start() else self._read_ahead(n)[0]

    def _read_ahead(self, room: int) -> tuple[Block | None, int]:
        block = concatenate(read_fully(self._source, self._rows))
        return block, block.nbytes()
