"""`Iterator.stats`: where an iteration's time went."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from feedline.engine.cursors.meters import Meter
from feedline.engine.execute.iteration import Iteration
from feedline.engine.plan.node import label_of
from feedline.stats.advice import advice_for
from feedline.stats.blame import blamed_stages

# A consumer that waits for less of its time than this is itself the bottleneck.
_NEGLIGIBLE_WAIT = 0.05
_TEXT_WIDTH = 90
_MOST_ROWS, _MOST_SOURCES = 20, 6


@dataclass(frozen=True)
class StageStats:
    """One operator of a pipeline, as `Iterator.stats` found it.

    Attributes:
        name: The operator, with its `name=` if it has one.
        depth: 0 for a stage of the main chain; one more in each input of a stage that has several,
            such as the datasets that an `interleave` makes.
        elements: How many it has given to the next stage. Those that were skipped do not count.
        seconds: Its own time, summed over its threads, without its inputs' time.
        share: The part of the consumer's wait that it caused, from 0 to 1.
        buffer_fill: How full its buffer was on average when the next stage came for more, from 0
            to 1; None if it does not work ahead.
        source: The name of the `mix` source that it belongs to, if any. The like stages of all
            lanes are one.
    """

    name: str
    depth: int
    elements: int
    seconds: float
    share: float
    buffer_fill: float | None
    source: str | None = None


@dataclass(frozen=True, repr=False)
class Stats:
    """Where an iterator's time went. It prints as a table, which sums up a large mixture's sources.

    Attributes:
        stages: From the source to the last, `"iterator"`, which hands the elements over.
        elapsed_seconds: From the first `next()` to the latest that had to fetch elements.
        waited_seconds: How much of that the consumer spent inside `next()`.
        bottleneck: The stage with the largest share; None if the consumer hardly waited.
        advice: What to try.
    """

    stages: tuple[StageStats, ...]
    elapsed_seconds: float
    waited_seconds: float
    bottleneck: StageStats | None
    advice: str

    def __repr__(self) -> str:
        if not self.elapsed_seconds:
            return self.advice
        rows = [("stage", "elements", "own time", "share of wait", "buffer")]
        source = None
        for stage in _condensed(self.stages, self.bottleneck):
            if stage.source not in (None, source):
                rows.append(("  " * (stage.depth - 1) + f"{stage.source}:", "", "", "", ""))
            source = stage.source
            fill = "" if stage.buffer_fill is None else f"{stage.buffer_fill:.0%}"
            figures = f"{stage.elements:,}", f"{stage.seconds:.3f} s", f"{stage.share:.0%}", fill
            rows.append(("  " * stage.depth + stage.name, *figures))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        waited, elapsed = self.waited_seconds, self.elapsed_seconds
        verdict = ""
        if worst := self.bottleneck:
            verdict = f"Bottleneck: {worst.name}{f' in {worst.source!r}' if worst.source else ''}. "
        wait = f"The consumer waited {waited:.3f} s of {elapsed:.3f} s ({waited / elapsed:.0%})."
        return "\n".join([*lines, "", wait, textwrap.fill(verdict + self.advice, _TEXT_WIDTH)])


def _condensed(stages: Sequence[StageStats], bottleneck: StageStats | None) -> list[StageStats]:
    """The rows of a long table: one for each of a mixture's sources, but the bottleneck's in full.

    Of many sources, those that caused the least wait share a row.
    """
    if len(stages) + len({stage.source for stage in stages}) <= _MOST_ROWS:
        return list(stages)

    def outer_source(stage: StageStats | None) -> str | None:
        return stage.source.partition("/")[0] if stage and stage.source else None

    def total(name: str, parts: Sequence[StageStats], depth: int, elements: int) -> StageStats:
        seconds, share = sum(part.seconds for part in parts), sum(part.share for part in parts)
        return StageStats(name, depth, elements, seconds, share, None)

    rows: list[StageStats] = []
    for is_source, run in itertools.groupby(stages, lambda stage: bool(stage.source)):
        if not is_source:
            rows += run
            continue
        groups = [(name, list(own)) for name, own in itertools.groupby(run, outer_source)]
        in_full = [s for name, own in groups if name == outer_source(bottleneck) for s in own]
        sums = [
            total(f"{name}: {len(own)} stages", own, own[-1].depth - 1, own[-1].elements)
            for name, own in groups
            if name != outer_source(bottleneck)
        ]
        if len(sums) > _MOST_SOURCES:
            sums.sort(key=lambda row: -row.share)
            rest = sums[_MOST_SOURCES - 1 :]
            elements = sum(row.elements for row in rest)
            sums[-len(rest) :] = [total(f"{len(rest)} more sources", rest, rest[0].depth, elements)]
        rows += sums + in_full
    return rows


NOTHING_READ = Stats((), 0.0, 0.0, None, "Nothing has been read in this process yet.")


def stats_of(iteration: Iteration) -> Stats:
    root, given = iteration.meter, iteration.elements_given()
    elapsed, waited = root.last_served - root.first_served, root.served_seconds
    if not waited:
        return NOTHING_READ
    rows = blamed_stages(root, elapsed)
    total = sum(row.blame for row in rows) or 1.0
    stages = [
        StageStats(
            label_of(row.meter.op, row.meter.name),
            row.depth,
            given if row.meter is root else row.meter.elements,
            row.load.seconds,
            row.blame / total,
            row.meter.mean_fill,
            row.source,
        )
        for row in rows
    ]
    caveats = dict.fromkeys(caveat for row in rows for caveat in row.meter.caveats)
    if waited < _NEGLIGIBLE_WAIT * elapsed:
        advice = "The pipeline keeps up: the time goes to the loop that consumes it."
        return Stats(tuple(stages), elapsed, waited, None, " ".join([advice, *caveats]))
    worst = max(range(len(rows)), key=lambda at: rows[at].blame)
    is_prefetched = any(_works_ahead(row.meter) for row in rows[worst:])
    advice = advice_for(rows[worst].load, 1 - waited / elapsed, is_prefetched)
    return Stats(tuple(stages), elapsed, waited, stages[worst], " ".join([advice, *caveats]))


def _works_ahead(meter: Meter) -> bool:
    return any(each.is_detached for each in list(meter.inputs.values()))
