"""What each stage of an iteration has cost. Cursors are timed from outside, where they are opened.

A thread's time goes to the meter that it started last, so no meter holds its inputs' time.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from feedline._kernels import Stopwatch, running_stopwatch

if TYPE_CHECKING:
    from feedline.engine.plan.node import Plan

# If a node has more inputs than this, they share their meters, as an interleave's children do.
_MOST_SEPARATE_INPUTS = 8
# Timing an input would cost over 2% if, after so many openings, each has taken less than this.
_OPENINGS_JUDGED = 128
_SECONDS_WORTH_TIMING = 200e-6


class Meter(Stopwatch):
    """The times of one stage. It keeps no node that a function made, which may hold much data.

    Attributes:
        waits: The time that the stage waited for threads which work ahead for it.
        pool: The time of its pool's tasks.
        workers: The size of that pool.
        has_lanes: Whether the stage runs lanes or is in them. Those are always timed, since they
            are opened many times at the start, and then last.
        only_timed: None, or the only inputs that have meters. The time of the others, which are
            opened too often to be worth timing, counts as this stage's.
    """

    def __init__(self, plan: Plan | None, fixed: set[Plan]) -> None:
        self.op = plan.op if plan else "iterator"
        self.name = plan.name if plan else None
        self.work = plan.kind_of_work() if plan else None  # None for the iterator itself
        self.executor: str | None = getattr(plan, "executor", None)
        self.caveats = plan.caveats() if plan else []
        self.inputs: dict[Hashable, Meter] = {}
        self.waits = Stopwatch()
        self.pool = Stopwatch()
        self.workers = 0
        self.only_timed: set[Hashable] | None = None
        self._fixed = fixed
        self._openings = 0
        self.has_lanes = bool(plan and plan.declared.has_lanes)
        self._fills = 0.0
        self._looks = 0

    def input_for(self, plan: Plan) -> Meter:
        """The meter of an input. Nodes made while iterating share one with others of their kind."""
        key = plan.logical if plan.logical in self._fixed else (plan.op, plan.name)
        meter = self.inputs.get(key) or self.inputs.setdefault(key, Meter(plan, self._fixed))
        meter._openings += 1
        meter.has_lanes |= self.has_lanes
        if meter._openings == _OPENINGS_JUDGED and not (meter.is_detached or meter.has_lanes):
            seconds = meter.seconds_in_calls()
            if seconds < _OPENINGS_JUDGED * _SECONDS_WORTH_TIMING:
                self.charge(seconds)
                self.inputs.pop(key, None)
                self.only_timed = set(self.inputs)
        return meter

    def seconds_in_calls(self) -> float:
        """How long the calls from this stage's consumer took, with its inputs' time."""
        inputs = [each for each in list(self.inputs.values()) if not each.is_detached]
        return self.seconds + self.waits.seconds + sum(map(Meter.seconds_in_calls, inputs))

    def note_fill(self, fill: float) -> None:
        """Says how full the stage's buffer was when its consumer came for more."""
        self._fills += fill
        self._looks += 1

    @property
    def mean_fill(self) -> float | None:
        return self._fills / self._looks if self._looks else None

    def clear(self) -> None:
        for watch in (self, self.waits, self.pool):
            watch.zero()
        self._fills, self._looks = 0.0, 0
        for meter in list(self.inputs.values()):
            meter.clear()


def iterator_meter(plan: Plan) -> Meter:
    """The root of an iteration's meters. Its own time is that of handing the elements over."""
    fixed, waiting = set(), [plan]
    while waiting:
        fixed.add(node := waiting.pop())
        waiting += inputs if len(inputs := node.inputs()) <= _MOST_SEPARATE_INPUTS else ()
    return Meter(None, fixed)


def meter_for_input(plan: Plan) -> Meter | None:
    """The meter of a node that this thread's stage is about to open; None if it is not timed."""
    meter = running_stopwatch()
    if type(meter) is Meter and (meter.only_timed is None or plan.logical in meter.only_timed):
        return meter.input_for(plan) if plan.declared.is_timed else None
    return None


def current_meter() -> Meter:
    """The meter of the stage that this thread works for; outside an iterator, a throwaway one."""
    meter = running_stopwatch()
    return meter if isinstance(meter, Meter) else Meter(None, set())
