"""`from_lanes`: a fixed number of pipelines, each of which gives its rows of every global batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any

from feedline.engine.data.block import Block
from feedline.engine.execute.cursor_tree import lane_context
from feedline.engine.execute.specs import PlanHolder
from feedline.engine.plan.capabilities import Files, HasLanes, ReadsFiles
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import INFINITE_CARDINALITY, CountOf, Plan, SpecOf, node
from feedline.engine.plan.ranks import require_shared_order
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import cardinality_of, files_of, is_per_rank, summary_of, walk
from feedline.engine.state.seeds import Seed
from feedline.io.passes import PassFiles
from feedline.ops.ranks.fillers import first_sound_row
from feedline.ops.ranks.lane_rows import LaneRows
from feedline.ops.ranks.part import Part
from feedline.ops.ranks.rank_batches import RankBatches
from feedline.ops.ranks.shard import Shard
from feedline.spec.arguments import checking

# The traits of lanes that the operators after them must know of.
_INHERITED = Trait.CALLS_USER | Trait.LIVE | Trait.READS_SKIPPED | Trait.OPENS_FILES | Trait.MIXES


def plan_of_lane(make_lane: Callable[[int], Any], index: int) -> Plan:
    made = make_lane(index)
    if not isinstance(made, PlanHolder):
        raise TypeError(f"make_lane({index}) must return a Dataset, not {type(made).__name__}")
    if is_per_rank(made._plan):
        raise ValueError(
            f"make_lane({index}) calls sharded_batch or from_lanes, so the data would be split "
            "twice. A lane gives single rows, which from_lanes batches"
        )
    return made._plan


@node("Lanes", op="from_lanes", seed="seed")
class Lanes(RankBatches, HasLanes, ReadsFiles):
    """A rank's batches of the lanes' rows. It builds only the lanes that its slice touches."""

    make_lane: Callable[[int], Any] = field(kw_only=True)
    count: int = field(kw_only=True)
    executor: str = field(kw_only=True)
    seed: Seed = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % self.count:
            raise ValueError(
                f"global_batch_size, {self.size}, must be a multiple of num_lanes, {self.count}"
            )

    @property
    def rows_per_step(self) -> int:
        """How many rows each lane gives to a global batch."""
        return self.size // self.count

    def own_lanes(self) -> Mapping[int, Plan]:
        return self._own_lanes

    @cached_property
    def _own_lanes(self) -> dict[int, Plan]:
        start, rows = self.rank * self.local_size, self.rows_per_step
        indices = range(start // rows, (start + self.local_size - 1) // rows + 1)
        with PassFiles():  # so that the lanes share one look at their files
            return {index: self.build_lane(index) for index in indices}

    def build_lane(self, index: int) -> Plan:
        plan = plan_of_lane(self.make_lane, index)
        with checking(f"lane {index}"):
            require_shared_order(plan, "a resume would repeat and miss records")
        return plan

    @cached_property
    def lengths(self) -> tuple[int, ...] | None:
        """Each lane's length; None if they must never end. If they have any, all are built."""
        own = {index: cardinality_of(plan) for index, plan in self._own_lanes.items()}
        if max(own.values()) < 0:
            return None
        with PassFiles():
            lengths = [
                own[index] if index in own else cardinality_of(self.build_lane(index))
                for index in range(self.count)
            ]
        if min(lengths) < 0:
            raise ValueError(
                f"lane {lengths.index(max(lengths))} has a known length, but lane "
                f"{lengths.index(min(lengths))} has none, so the ranks could not end in step. "
                "Give all lanes a length, or make them all endless with repeat()"
            )
        return tuple(lengths)

    def steps_after(self, row: int) -> int:
        """How many global batches are left once each lane has given `row` rows; -1 for no end."""
        if self.lengths is None:
            return INFINITE_CARDINALITY
        if self.pads:
            return max(0, -((row - max(self.lengths)) // self.rows_per_step))
        return max(0, (min(self.lengths) - row) // self.rows_per_step)

    def dropped_rows(self) -> int:
        """How many rows of lanes with lengths are in no global batch."""
        if self.pads or self.lengths is None:
            return 0
        return sum(self.lengths) - self.steps_after(0) * self.size

    def warnings(self) -> list[str]:
        """What to tell the user of data that no global batch will hold."""
        return [text for text in (self._unread_parts(), self._uneven_lengths()) if text]

    def _unread_parts(self) -> str | None:
        """The warning for a `part` that has the lane's index, but a count above the lanes'."""
        index = max(self._own_lanes)
        parts = [node for node in walk(self._own_lanes[index]) if isinstance(node, Part | Shard)]
        for part in parts:
            indices = {each.index for each in parts if each.count == part.count}
            # The index 0 is no sign, since a lane may well take the first part as a sample.
            if index and part.count > self.count and indices == {index}:
                return (
                    f"{self.label}: lane {index} reads {part.label}({part.count}, {index}), but "
                    f"there are only {self.count} lanes, so the later parts may never be read. "
                    f"Give {part.op} the count {self.count}."
                )
        return None

    def _uneven_lengths(self) -> str | None:
        """The warning for lengths that lose more than a remainder would."""
        if self.lengths is None or (dropped := self.dropped_rows()) <= self.size:
            return None
        return (
            f"{self.label}: the lanes have from {min(self.lengths)} to {max(self.lengths)} rows, "
            f"and the shortest ends the epoch, so {dropped} rows are dropped. Cut the data evenly "
            'with part(), or pass remainder="pad".'
        )

    def own_rows(self) -> Plan:
        return LaneRows(self, name=self.name)

    def filler_lane(self, index: int) -> Plan:
        """The lane whose first row pads lane `index`: itself, unless it is empty."""
        if self.lengths is None or self.lengths[index] or not any(self.lengths):
            return self._own_lanes[index]
        return self._first_with_rows

    @cached_property
    def _first_with_rows(self) -> Plan:
        return self.build_lane(next(at for at, rows in enumerate(self.lengths or ()) if rows))

    def first_row(self, context: OpenContext) -> Block | None:
        index = min(self._own_lanes)
        plan, epoch = self.filler_lane(index), context.draws[self.seed].epoch
        found = first_sound_row(lane_context(context, plan, index, epoch, {}), plan)
        return found[1] if found else None

    def files(self) -> Files:
        return dict(item for plan in self._own_lanes.values() for item in files_of(plan).items())

    def traits(self) -> int:
        traits = super().traits()
        for plan in self._own_lanes.values():
            traits |= summary_of(plan)[0] & _INHERITED
        return traits

    def ordering(self) -> dict[str, Any]:
        return {"num_lanes": self.count, **super().ordering()}

    def as_saved(self, saved: Mapping[str, Any]) -> Plan:
        # It only skips, which opens no lane. So it does not matter which lanes it has.
        return self.rewritten(size=saved["global_batch_size"], rank=0, world_size=1)

    def spec(self, of: SpecOf) -> Any:
        return self.batch_spec(self.own_rows(), of)

    def cardinality(self, of: CountOf) -> int:
        return self.steps_after(0)
