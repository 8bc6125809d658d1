"""A rank's rows of its lanes, read side by side and one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from feedline.engine.cursors.cursor import Cursor, read_fully
from feedline.engine.cursors.meters import current_meter
from feedline.engine.data.block import Block, concatenate
from feedline.engine.plan.capabilities import ShowsInputs, TakesPurpose
from feedline.engine.plan.context import OpenContext, PutOff
from feedline.engine.plan.node import NOT_STORED, CountOf, Plan, Source, SpecOf, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.traits import Trait
from feedline.engine.state.marks import Mark
from feedline.engine.state.past import latest_lane_mark
from feedline.engine.state.progress import Closed, Tallies
from feedline.executors import THREAD
from feedline.ops.ranks.lane import Lane, describe_lanes, open_lanes
from feedline.ops.ranks.rank_batches import Padded
from feedline.runtime.background import result_of, wait_for
from feedline.runtime.threads import TaskQueue

if TYPE_CHECKING:
    from feedline.ops.ranks.lane_groups import LaneWorkers
    from feedline.ops.ranks.lanes import Lanes

_Result = TypeVar("_Result")


@node(NOT_STORED, op="lanes", traits=Trait.HAS_LANES)
class LaneRows(Source, TakesPurpose, ShowsInputs):
    """The rank's rows of each global batch, lane after lane. Its cursor moves by whole steps."""

    whole: Lanes

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _RowsCursor(self, context, mark)

    @property
    def executor(self) -> str:
        return self.whole.executor

    def ordering(self) -> None:
        return None

    def traits(self) -> int:
        own = Trait.SEEDED | Trait.EXPANDS | Trait.PER_RANK | Trait.SPLITS | Trait.READS_FILES
        return super().traits() | (self.whole.traits() & ~own)

    def spec(self, of: SpecOf) -> Any:
        return of(self.whole.filler_lane(min(self.whole.own_lanes())))

    def cardinality(self, of: CountOf) -> int:
        steps = self.whole.steps_after(0)
        return steps if steps < 0 else steps * self.whole.local_size

    def lanes(self, epoch: int) -> list[Lane]:
        whole, plans = self.whole, self.whole.own_lanes()
        start, rows = whole.rank * whole.local_size, whole.rows_per_step
        return [
            Lane(
                plan,
                index,
                epoch,
                self.purpose.among(len(plans)),
                rows,
                range(
                    max(0, start - index * rows), min(rows, start + whole.local_size - index * rows)
                ),
                whole.lengths[index] if whole.lengths else None,
                whole.filler_lane(index),
                whole.label,
            )
            for index, plan in plans.items()
        ]

    def shown_inputs(self) -> Sequence[Plan]:
        return [self.lanes(0)[0].lowered()]

    def notes(self, options: Options) -> list[str]:
        whole = self.whole
        first, last = min(whole.own_lanes()), max(whole.own_lanes())
        notes = [f"rank {whole.rank} runs {describe_lanes(first, last)} of {whole.count}"]
        notes += [f"each gives {whole.rows_per_step} of every {whole.size} elements"]
        notes += [f"in {whole.executor} workers"] * (whole.executor != THREAD)
        return notes + [f"lane {first} is shown"] * (first != last)


class _RowsCursor(Cursor):
    """Opens no lane until all skipping is over, so a skip only counts.

    Its mark has `row`, how many rows each lane has given, and the lanes' own marks. A state keeps
    those apart, and they come back in `Status.past`.
    """

    def __init__(self, plan: LaneRows, context: OpenContext, mark: Mark) -> None:
        self._plan, self._whole, self._context = plan, plan.whole, context
        self._address: str = context.past.get(plan.whole.logical, "")
        self._pass = [context.key, *context.salts]
        self._row: int = mark.get("row", 0)
        self._steps = 0  # since it was opened
        self._marks: list[Mark] = mark.get("lanes", [])
        # A cursor for each lane, or for each worker's lanes, with the rows that it gives in a step.
        self._parts: list[tuple[Cursor, int]] = []
        self._workers: LaneWorkers | None = None
        if mark and context.status.restoring and not context.status.watcher:
            context.report(PutOff(self._restore))

    def read(self, n: int) -> Block | None:
        if not self._whole.steps_after(self._row):
            return None
        self._open()
        blocks = self._on_each(read_fully)
        if self._whole.pads and self._whole.lengths:
            masks = [np.arange(len(lane.own)) < lane.real_rows(self._row) for lane in self._lanes]
            self._context.report(Padded(self._steps, np.concatenate(masks)))
        self._move(1)
        return concatenate([block for own in blocks for block in own])

    def skip(self, n: int) -> int:
        steps, left = n // self._whole.local_size, self._whole.steps_after(self._row)
        steps = steps if left < 0 else min(steps, left)
        if self._parts and steps:
            self._on_each(lambda cursor, rows: cursor.skip(steps * rows))
        self._move(steps)
        return steps * self._whole.local_size

    def mark(self) -> Mark:
        marks = self._marks if self._parts or self._context.status.watcher else self._saved_marks()
        return {"lanes_of": self._address, "pass": self._pass, "row": self._row, "lanes": marks}

    def close(self) -> None:
        self._context.report(Closed(Tallies(self._marks)))
        for cursor, _ in self._parts:
            cursor.close()
        if self._workers:
            self._workers.close()

    @cached_property
    def _lanes(self) -> list[Lane]:
        return self._plan.lanes(self._context.draws[self._whole.seed].epoch)

    def _saved_marks(self) -> list[Mark]:
        """For each lane, the latest mark that is not past the cursor."""
        loaded = self._context.status.past.lanes.get(self._address, {})
        own = {mark["lane"]: [{**mark, "pass": self._pass}] for mark in self._marks}
        return [
            lane.labelled(
                latest_lane_mark(
                    own.get(lane.index, loaded.get(lane.index, [])), self._pass, self._row
                )
            )
            for lane in self._lanes
        ]

    def _restore(self) -> None:
        """Opens the lanes now, so that a fault shows when the state is loaded."""
        if self._row and not self._parts:
            self._open()
            self._on_each(lambda cursor, _: cursor.skip(0))
            self._move(0)

    def _open(self) -> None:
        if self._parts:
            return
        context, lanes = self._context, self._lanes
        marks = [{**mark, "start": self._row} for mark in self._saved_marks()]
        if self._whole.executor == THREAD or self._plan.purpose.is_probe or context.status.watcher:
            self._parts = open_lanes(lanes, context, marks)
        else:
            from feedline.ops.ranks.lane_groups import LaneWorkers  # slow to import

            self._workers = LaneWorkers(
                self._whole, self._whole.executor, context.scope, len(lanes)
            )
            self._parts = self._workers.open(lanes, context, marks)

    def _move(self, steps: int) -> None:
        self._steps += steps
        self._row += steps * self._whole.rows_per_step
        if self._parts:
            marks = [cursor.mark() for cursor, _ in self._parts]
            self._marks = self._workers.lanes_in(marks) if self._workers else marks

    def _on_each(self, work: Callable[[Cursor, int], _Result]) -> list[_Result]:
        """Calls `work` with each part's cursor and rows, on as many threads as can gain."""
        parts, scope = self._parts, self._context.scope
        threads = len(parts) if self._workers else min(len(parts), scope.runtime.cpu.size)
        if threads == 1:
            return [work(*part) for part in parts]
        results: list[Any] = [None] * len(parts)
        waiting = iter(range(len(parts)))

        def serve() -> None:
            for at in waiting:
                scope.check()
                results[at] = work(*parts[at])

        tasks = [scope.submit(self._queue, serve) for _ in range(threads)]
        waits = current_meter().waits
        for task in tasks:
            waits.call(wait_for, task)  # for all, since no lane may be closed while it is read
        for task in tasks:
            result_of(task)
        return results

    @cached_property
    def _queue(self) -> TaskQueue:
        runtime = self._context.scope.runtime
        return runtime.queue(len(self._parts), None if self._workers else runtime.cpu)
