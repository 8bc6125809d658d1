"""Keeping count at the end of a pipeline that has a mixture or lanes.

Such a pipeline is read one element at a time from its last operator that is not one-to-one. Each
element then has a mark of its own, from which `Iterator.progress` reads its counts. The marks also
number the steps, so that `merge_states` can tell whether all ranks stand at the same one.
"""

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import UnaryCursor
from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import Mixture
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, CountOf, Plan, Unary, node
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import Mark, without
from feedline.engine.state.progress import Closed
from feedline.spec.dtypes import Indices


def is_tracked(plan: Plan) -> bool:
    return has(plan, Trait.MIXES | Trait.HAS_LANES)


def tracked(plan: Plan) -> Plan:
    """A lowered plan, which keeps count if it has to."""
    if not is_tracked(plan):
        return plan
    if isinstance(plan, Unary) and plan.declared.selects is Selects.ONE_TO_ONE:
        return plan.rewritten(source=tracked(plan.source))
    if isinstance(plan, Mixture) and not has(plan, Trait.HAS_LANES):
        return plan  # whose marks are exact inside a block too
    return _Tracker(plan)


def steps_at(position: Mark) -> int:
    """How many elements lie before a position of a pipeline that has a mixture or lanes."""
    return int(position.get("steps", 0) + position.get("skip", 0))


@node(
    NOT_STORED,
    op="tracker",
    selects=Selects.ONE_TO_ONE,
    drains=Drains.ALWAYS,
    work=Work.BOOKKEEPING,
)
class _Tracker(Unary):
    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _TrackingCursor(self, context, mark)

    def ordering(self) -> None:
        return None

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


class _TrackingCursor(UnaryCursor):
    """Adds two keys to its input's marks.

    `steps` counts the elements, for `merge_states`. `closed` has the tallies of the mixture that
    was closed last, since an operator that has ended forgets its input's mark.
    """

    def __init__(self, plan: _Tracker, context: OpenContext, mark: Mark) -> None:
        self._steps: int = mark.get("steps", 0)
        closed = self._closed = {"closed": mark["closed"]} if "closed" in mark else {}
        context = context.listening(Closed, lambda event: closed.update(closed=event.tallies))
        super().__init__(context.open(plan.source, without(mark, "steps", "closed")))

    def read(self, n: int) -> Block | None:
        block = self.source.read(1)
        self._steps += block is not None
        return block

    def skip(self, n: int) -> int:
        passed = self.source.skip(n)
        self._steps += passed
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self.source.pick(positions[:1])
        self._steps += passed
        return block, passed

    def position(self) -> Mark:
        mark = self.source.mark()
        # Opening the mark counts its `skip` again.
        return {**mark, "steps": self._steps - mark.get("skip", 0), **self._closed}
