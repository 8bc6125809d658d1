"""Sharing a consumer's wait out between the stages that caused it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from feedline.engine.cursors.meters import Meter
from feedline.engine.plan.traits import Work
from feedline.executors import THREAD

# A stage that keeps fewer cores than this busy waits for something, such as a disk.
WAITING_CORES = 0.2
# Threads that keep fewer than this busy take turns at the GIL.
GIL_CORES = 1.3
# A stage that is at work for this much of the time is never kept waiting by the others.
_NEARLY_ALWAYS = 0.9
_DECODING = (Work.PARSING, Work.STRINGS, Work.IMAGES, Work.FUNCTION)


class Load(NamedTuple):
    """How one stage spent its time."""

    work: Work | None  # None for the iterator itself
    executor: str | None
    workers: int  # of its pool, if it has one
    seconds: float
    cpu_seconds: float
    span_seconds: float  # in which at least one of its threads worked
    elements: int = 0
    is_interleaved: bool = False  # whether it is, or is inside, a parallel interleave
    has_lanes: bool = False  # whether it is, or is inside, lanes that run side by side
    follows_decoding: bool = False  # whether a parser, a step or a function makes its inputs
    fills_cache: bool = False  # whether a cache after it keeps its results
    is_by_index: bool = False  # whether a `global_shuffle` after it chooses what it reads

    @staticmethod
    def of(meter: Meter, is_interleaved: bool) -> Load:
        seconds = meter.seconds + meter.pool.seconds
        cpu_seconds = seconds - meter.idle_seconds - meter.pool.idle_seconds
        span = max(meter.span_seconds, meter.pool.span_seconds)
        figures = meter.workers, seconds, cpu_seconds, span, meter.elements
        is_spread = is_interleaved or meter.executor not in (None, THREAD)
        return Load(
            meter.work, meter.executor, *figures, is_interleaved, is_spread and meter.has_lanes
        )

    def with_child(self, child: Load) -> Load:
        return self._replace(
            seconds=self.seconds + child.seconds,
            cpu_seconds=self.cpu_seconds + child.cpu_seconds,
            span_seconds=max(self.span_seconds, child.span_seconds),
        )

    @property
    def cores(self) -> float:
        """How many cores the stage kept busy while it worked."""
        return self.cpu_seconds / self.span_seconds if self.span_seconds else 0.0


@dataclass
class Stage:
    meter: Meter
    depth: int
    load: Load
    blame: float  # the seconds that the consumer waited for it
    source: str | None = None  # of the mixture that it is behind


def blamed_stages(root: Meter, elapsed: float) -> list[Stage]:
    """Each stage with its part of the consumer's wait, from the sources to the iterator."""
    stages = list(_stages(root, 0, 1.0, False))
    maps = [stage for stage in stages if stage.load.work is Work.FUNCTION]
    hog = max(maps, key=lambda stage: stage.load.cpu_seconds, default=None)
    if hog and _hogs_the_gil(hog.load, elapsed):
        # Whenever another stage lets go of the GIL, it waits milliseconds to get it back.
        for stage in stages:
            if stage is not hog and stage.load.seconds:
                stalled = stage.blame * (1 - stage.load.cpu_seconds / stage.load.seconds)
                stage.blame, hog.blame = stage.blame - stalled, hog.blame + stalled
    return stages


def _hogs_the_gil(load: Load, elapsed: float) -> bool:
    return load.span_seconds > _NEARLY_ALWAYS * elapsed and WAITING_CORES < load.cores < GIL_CORES


def _stages(meter: Meter, depth: int, weight: float, is_interleaved: bool) -> Iterator[Stage]:
    """The stages up to `meter`. `weight` is how much of its caller's time the consumer felt.

    What a stage waited for other threads is shared out by how long each stage took on those. So
    nothing behind a buffer that never runs dry is to blame, however busy it is.
    """
    inputs = list(meter.inputs.values())
    ahead = meter.pool.seconds + sum(each.seconds_in_calls() for each in inputs if each.is_detached)
    weight_ahead = weight * meter.waits.seconds / ahead if ahead else 0.0
    is_parallel = any(each.work is Work.ONE_CHILD and each.is_detached for each in inputs)
    stage = Stage(
        meter, depth, Load.of(meter, is_interleaved or is_parallel), weight * meter.seconds
    )
    stage.blame += weight_ahead * meter.pool.seconds if ahead else weight * meter.waits.seconds
    is_fork = len(inputs) > 1 and not any(each.work is Work.ONE_CHILD for each in inputs)
    is_fork |= any(each.work is Work.ONE_SOURCE for each in inputs)
    for each in inputs:
        is_child = each.work is Work.ONE_CHILD
        inner = depth + (is_fork or is_child)
        felt = weight_ahead if each.is_detached else weight
        *before, last = _stages(each, inner, felt, is_interleaved or (is_child and is_parallel))
        for own in (*before, last):
            if own.load.work in _DECODING:
                stage.load = stage.load._replace(follows_decoding=True)
            if meter.op == "global_shuffle" and not own.load.fills_cache:
                own.load = own.load._replace(is_by_index=True)
            if meter.work is Work.CACHING:
                own.load = own.load._replace(fills_cache=True)
        if is_source := each.work is Work.ONE_SOURCE:
            for own in before:
                own.source = "/".join(filter(None, [each.name, own.source]))
        yield from before
        if is_child or is_source:
            # The time of calling the function, or of fetching from a worker.
            stage.load, stage.blame = stage.load.with_child(last.load), stage.blame + last.blame
        else:
            yield last
    yield stage
