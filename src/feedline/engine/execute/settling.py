"""Carrying a position over to a changed pipeline, by replaying it as it was saved.

The replay starts no thread, and hands on one element at a time wherever a mixture is upstream. How
far it reads each node then depends only on the position, and not on where its marks happened to
lie. So ranks that each load their own state of one step agree on where a change takes effect.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.data.block import Block
from feedline.engine.execute.cursor_tree import past_by_node
from feedline.engine.execute.transform import Transform
from feedline.engine.lower.rewriting import map_inputs
from feedline.engine.plan.addresses import addressed
from feedline.engine.plan.capabilities import ChangeableCount, ChangeableSize, Mixture
from feedline.engine.plan.context import OpenContext, Status, Upcoming, skipped_on
from feedline.engine.plan.fingerprint import Change
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Selects, Trait
from feedline.engine.plan.tree import has, walk
from feedline.engine.state.marks import START, Mark, advanced, dicts_in, plain, to_json, without
from feedline.engine.state.past import FOREVER, Era, Eras, Shares
from feedline.errors import StateError
from feedline.formats.container import checksum_of
from feedline.runtime.scope import Scope
from feedline.spec.dtypes import Indices


def holder_after(plan: Plan, target: Plan) -> Plan | None:
    """A node after `target` whose marks do not say exactly how much of its input it has used."""
    return next(filter(_holds, nodes_after(plan, target)), None)


def nodes_after(plan: Plan, target: Plan) -> list[Plan]:
    """The nodes that the elements of `target` pass through, the nearest first."""
    found: list[Plan] = []
    waiting: list[tuple[Plan, list[Plan]]] = [(plan, [])]
    while waiting:
        node, later = waiting.pop()
        if node is target:
            found += later
        waiting += [(each, [node, *later]) for each in node.inputs()]
    return found


def _holds(node: Plan) -> bool:
    holds = node.traits() & (Trait.HOLDS_INPUTS | Trait.READS_SKIPPED)
    return bool(holds) or node.declared.selects is Selects.BY_CONTENT


def require_acceptable(plan: Plan, changes: list[Change]) -> None:
    """Raises StateError for a change that a later operator rules out, at any position."""
    for change in changes:
        if isinstance(change.node, ChangeableCount):
            continue
        for node in nodes_after(plan, change.node):
            if isinstance(change.node, ChangeableSize) and _holds(node):
                raise refusal(change, f"the {node.label} after it may hold batches of the old size")
            if node.traits() & (Trait.SPLITS | Trait.PER_RANK) == Trait.SPLITS:
                raise refusal(
                    change,
                    f"each index of the {node.label} after it would start the change at another "
                    "element, and the shards would overlap",
                )


def shares_before(plan: Plan, changes: list[Change]) -> tuple[dict[str, Shares], list[str]]:
    """The shares that each mixture had before these changes, and which mixtures have changed."""
    saved = {change.node: change.saved for change in changes}
    mixtures = {address: node for address, node in addressed(plan) if isinstance(node, Mixture)}
    shares = {
        address: node.shares_in(saved.get(node) or node.ordering() or {})
        for address, node in mixtures.items()
    }
    return shares, [address for address, node in mixtures.items() if node in saved]


@dataclass
class Settling:
    """A position of a logical plan, on its way through changes. The methods move it on.

    Attributes:
        prepare: Makes the tree to open of a logical plan.
    """

    plan: Plan
    prepare: Callable[[Plan], Plan]
    context: OpenContext
    position: Mark
    eras: Eras

    def accept(self, changes: list[Change]) -> None:
        """Makes the position one of the changed plan. With no changes, it only loses its `skip`."""
        shares, reweighted = shares_before(self.plan, changes)
        others = [change for change in changes if not isinstance(change.node, Mixture)]
        if others or not reweighted:
            self._recount(others, self._with_open_eras(shares))
        if reweighted:
            self.reweigh(shares, reweighted)

    def reweigh(self, shares: Mapping[str, Shares], changed: Collection[str]) -> None:
        """Ends the era of `shares` for the changed mixtures, as soon as all ranks can agree on."""
        nodes = dict(addressed(self.plan))
        changed = [address for address in changed if address in nodes]
        eras, tree, watcher = self._with_open_eras(shares), self.prepare(self.plan), _Watcher({})
        with self._opened(tree, eras, watcher) as cursor:
            self.position = to_json(cursor.mark())
            ended = [each for each in watcher.cursors if each.has_ended]
            if any(holder_after(self.plan, nodes[address]) for address in changed):
                _read_past_all_marks(tree, cursor, watcher)
        for address in changed:
            ends: dict[int, int] = {}
            for each in watcher.cursors_of(nodes[address]):
                end = FOREVER if each in ended else each.position
                ends[each.place] = max(ends.get(each.place, 0), end)
            cut = [_cut(era, ends) for era in eras[address]]
            self.eras = {**self.eras, address: [era for era in cut if era.until]}

    def _recount(self, changes: list[Change], eras: Eras) -> None:
        """Resolves all skipping under the saved sizes and counts, and converts the marks."""
        counted = [change for change in changes if isinstance(change.node, ChangeableCount)]
        watcher = _Watcher({c.node: (at, c.saved["count"]) for at, c in enumerate(counted)})
        tree = self.prepare(_with_saved_sizes(self.plan, changes))
        with self._opened(tree, eras, watcher) as cursor:
            position = to_json(cursor.mark())
        upcoming = {node.logical for each in watcher.upcoming for node in walk(each)}
        for change in counted:
            cursors = watcher.cursors_of(change.node)
            if any(each.has_ended for each in cursors) or not (cursors or change.node in upcoming):
                raise refusal(change, "the operators after it have already seen it end")
            for each in cursors:
                _recounted(change, each.latest)
        for mark in dicts_in(position):
            while "recount" in mark:
                change, skip = counted[mark.pop("recount")], mark.pop("skip", 0)
                kept = {key: mark.pop(key) for key in ("steps", "closed") if key in mark}
                converted = advanced(_recounted(change, dict(mark)), skip)
                mark.clear()
                mark.update(converted, **kept)
        self.position = position

    def _with_open_eras(self, shares: Mapping[str, Shares]) -> Eras:
        """The eras so far, and for each mixture one of these shares that has no end yet."""
        eras = dict(self.eras)
        for address, own in shares.items():
            earlier = eras.get(address, [])
            number = checksum_of([address, own, [era.id for era in earlier]])
            eras[address] = [*earlier, Era(number, own, None)]
        return eras

    @contextlib.contextmanager
    def _opened(self, tree: Plan, eras: Eras, watcher: _Watcher) -> Iterator[Cursor]:
        outer = self.context.status
        status = Status(restoring=True, watcher=watcher, past=outer.past, files=outer.files)
        context = self.context._replace(
            scope=Scope(max_threads=0), status=status, past=past_by_node(self.plan, eras)
        )
        context = context.listening(Upcoming, lambda event: watcher.upcoming.extend(event.inputs))
        cursor = None
        try:
            yield (cursor := context.restore(tree, self.position))
        finally:
            context.close(cursor)


def _read_past_all_marks(tree: Plan, root: Cursor, watcher: _Watcher) -> None:
    """Reads one more output of the tree, and then of each of its branches.

    Another rank's mark of the same position may lie past inputs that a filter has rejected, but
    never past the next output.
    """
    has_ended = root.read(1) is None
    # The input of a `take` that has ended is a branch too, since a later change may go on with it.
    forks = [
        node.inputs()
        for node in walk(tree)
        if len(node.inputs()) > 1 or (has_ended and isinstance(node, ChangeableCount))
    ]
    branches = {each.logical for inputs in forks for each in inputs}
    for cursor in watcher.cursors:
        if cursor.node in branches:
            cursor.read(1)


def _cut(era: Era, ends: dict[int, int]) -> Era:
    """The era, as far as the replay has reached in each pass."""
    until = [[place, min(end, era.end_in(place))] for place, end in ends.items()]
    return era._replace(until=[entry for entry in until if entry[1]])


def _with_saved_sizes(plan: Plan, changes: list[Change]) -> Plan:
    saved = {c.node: c.saved for c in changes if isinstance(c.node, ChangeableSize)}

    def visit(node: Plan) -> Plan:
        node = map_inputs(node, visit)
        if isinstance(node, ChangeableSize) and node.logical in saved:
            return node.as_saved(saved[node.logical])
        return node

    return visit(plan) if saved else plan


def _recounted(change: Change, mark: Mark) -> Mark:
    assert isinstance(change.node, ChangeableCount)
    if (converted := change.node.recounted(mark, change.saved["count"])) is None:
        raise refusal(change, "the run has already passed one of those counts")
    return converted


def refusal(change: Change, reason: str) -> StateError:
    return StateError(
        f"cannot resume: {change.stage} {change.words}, or start without the state. "
        f"allow_changes cannot accept this change, since {reason}."
    )


class _Watcher:
    """Opens the cursors of a replay, and watches those that a change concerns."""

    def __init__(self, counts: Mapping[Plan, tuple[int, int]]) -> None:
        """`counts` has the number of each node whose count has changed, and its saved count."""
        self._counts = counts
        self.cursors: list[_Watched] = []  # each before those of its inputs
        self.upcoming: list[Plan] = []

    def __call__(self, context: OpenContext, plan: Plan, mark: Mark) -> Cursor:
        skip, mark = mark.get("skip", 0), without(mark, "skip", "recount")
        if isinstance(plan, Transform):
            plan = plan.rewritten(workers=None)
        number, count = self._counts.get(plan.logical, (None, None))
        if number is None and not has(plan, Trait.MIXES):
            return skipped_on(plan.open(context, mark), plan, skip)
        self.cursors.append(cursor := _Watched(plan.logical, context.place, number))
        cursor.open(context, plan if number is None else plan.rewritten(count=count), mark)
        return skipped_on(cursor, plan, skip)

    def cursors_of(self, node: Plan) -> list[_Watched]:
        return [cursor for cursor in self.cursors if cursor.node is node]


@dataclass(eq=False)
class _Watched(Cursor):
    """A cursor that reads one element at a time, and notes how far it has come.

    Attributes:
        number: If the node's count has changed, what its marks hold under `recount`.
        latest: For such a node, its latest mark.
        position: For a mixture, how many elements it has given.
    """

    node: Plan
    place: int
    number: int | None
    position: int = 0
    has_ended: bool = False

    def open(self, context: OpenContext, plan: Plan, mark: Mark) -> None:
        self._source, self.latest = NO_INPUT, START
        self._source = plan.open(context, mark)
        self._note(plain(mark["mixed"])["position"] if "mixed" in mark else 0, False)

    def read(self, n: int) -> Block | None:
        block = self._source.read(1)
        self._note(len(block or ()), block is None)
        return block

    def skip(self, n: int) -> int:
        passed = self._source.skip(n)
        self._note(passed, passed < n)
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self._source.pick(positions)
        self._note(passed, not passed)
        return block, passed

    def mark(self) -> Mark:
        mark = self._source.mark()
        return mark if self.number is None else {**mark, "recount": self.number}

    def close(self) -> None:
        source, self._source = self._source, NO_INPUT
        source.close()

    def _note(self, passed: int, has_ended: bool) -> None:
        if self._source is not NO_INPUT:
            self.position += passed
            self.has_ended |= has_ended
            self.latest = START if self.number is None else self._source.mark()
