"""The lanes in a state: taking them out of a position, and finding them again on any rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.engine.execute.cursor_tree import lane_context
from feedline.engine.execute.epochs import warn_user
from feedline.engine.execute.settling import (
    Settling,
    nodes_after,
    refusal,
    require_acceptable,
    shares_before,
)
from feedline.engine.lower import lower
from feedline.engine.plan.addresses import addressed
from feedline.engine.plan.capabilities import ChangeableCount, ChangeableSize, HasLanes, Mixture
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.fingerprint import Change, Fingerprint
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, Plan
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import cardinality_of, has, walk
from feedline.engine.state.layout import lane_as_text, lane_from_text
from feedline.engine.state.marks import START, Mark, advanced, dicts_in
from feedline.engine.state.past import (
    Reweighting,
    eras_from_json,
    latest_lane_mark,
    needed_eras,
)
from feedline.errors import StateError

_FIRST_ADDRESS = "from_lanes"


def lanes_in(plan: Plan) -> dict[str, HasLanes]:
    """Each `from_lanes` of a plan, by the first of its addresses."""
    found = {n: address for address, n in list(addressed(plan))[::-1] if isinstance(n, HasLanes)}
    return {address: node for node, address in found.items()}


def marks_of_lanes(position: Mark, address: str) -> list[Mark]:
    """The marks of one `from_lanes` in a position that has been through JSON."""
    return [mark for mark in dicts_in(position) if mark.get("lanes_of") == address]


def take_out_lanes(
    position: Mark, plan: Plan, fingerprint: Fingerprint, epochs: Mapping[Plan, int]
) -> dict[str, str]:
    """Removes the lanes' marks from a position that has been through JSON, and returns entries."""
    marks = defaultdict(list)
    for outer in dicts_in(position):
        for mark in outer.pop("lanes", ()) if "lanes_of" in outer else ():
            own = {"pass": outer["pass"], "row": mark["row"], "at": mark["at"]}
            if eras := needed_eras(eras_from_json(mark.get("eras", {})), mark["at"]):
                own["eras"] = eras
            marks[_key(outer["lanes_of"], mark["lane"])].append(own)
    texts = {}
    for address, node in lanes_in(plan).items():
        for index, lane in fingerprint.lanes[node].items():
            key = _key(address, index)
            entry = {"epoch": epochs[node], "pipeline": lane.stages, "marks": marks[key]}
            texts[key] = lane_as_text(key, entry)
    return texts


def _key(address: str, index: int) -> str:
    return str(index) if address == _FIRST_ADDRESS else f"{address}:{index}"


@dataclass
class _SavedLane:
    plan: Plan
    marks: list[Mark]
    changes: list[Change]


class SavedLanes:
    """What a state has of one `from_lanes`, compared with this rank's lanes."""

    def __init__(
        self,
        address: str,
        node: HasLanes,
        fingerprints: Mapping[int, Fingerprint],
        texts: Mapping[str, str],
        epoch: int,
    ) -> None:
        self.address, self.node, self._epoch = address, node, epoch
        self._own = own = node.own_lanes()
        self._saved = {
            index: self._compared(index, own[index], fingerprints[index], texts)
            for index in own
            if _key(address, index) in texts
        }
        prefix = _key(address, 0)[:-1]
        others = [key.removeprefix(prefix) for key in texts if key.startswith(prefix)]
        if not self._saved and (index := next(map(int, filter(str.isdecimal, others)), -1)) >= 0:
            # Another rank's lane shows whether the pipeline and its files are still the same.
            plan = node.build_lane(index)
            self._saved[index] = self._compared(index, plan, Fingerprint(plan), texts)

    def require_step(self, position: Mark) -> None:
        """Raises StateError if a lane is past the saved position, as in a blend of states."""
        stops = marks_of_lanes(position, self.address)
        for mark in (mark for lane in self._saved.values() for mark in lane.marks):
            rows = [stop["row"] for stop in stops if stop["pass"] == mark["pass"]]
            if rows and mark["row"] > max(rows):
                raise StateError(
                    "cannot resume: the state has lanes of a later step than its own. Join the "
                    "ranks' states of one step, with merge_states."
                )

    def changes(self) -> list[Change]:
        """The changes of the first lane that has any."""
        return next((lane.changes for lane in self._saved.values() if lane.changes), [])

    def accept_changes(self, context: OpenContext, position: Mark) -> list[Reweighting]:
        """Carries the lanes over to their changed pipelines, at a position that has no `skip`."""
        stops = marks_of_lanes(position, self.address)
        for index, lane in self._saved.items():
            if lane.changes and index in self._own:
                lane.marks = [self._accept(context, index, lane, stop) for stop in stops]
        [first, *others] = [shares_before(each.plan, each.changes) for each in self._saved.values()]
        is_alike = all(other == first for other in others)
        shares = first[0] if is_alike and not any(map(_removes_source, self.changes())) else None
        if shares is not None and not first[1]:
            return []
        return [Reweighting(stop["pass"], stop["row"], shares, first[1]) for stop in stops]

    def marks(
        self, context: OpenContext, position: Mark, reweightings: list[Reweighting]
    ) -> dict[int, list[Mark]]:
        """The marks of this rank's lanes. One that the state lacks has to skip to the step."""
        missing = [index for index in self._own if index not in self._saved]
        has_begun = any(mark["row"] for mark in marks_of_lanes(position, self.address))
        if has_begun and any(_skips_slowly(self._own[index]) for index in missing):
            warn_user(
                f"{self.node.label}: the state lacks {len(missing)} of this rank's lanes, which "
                "must now read all their data up to the saved step. To restore at once, load the "
                "states of all ranks, joined by fl.merge_states."
            )
        found = {index: lane.marks for index, lane in self._saved.items() if index in self._own}
        return found | {index: self._replayed(context, index, reweightings) for index in missing}

    def _compared(
        self, index: int, plan: Plan, fingerprint: Fingerprint, texts: Mapping[str, str]
    ) -> _SavedLane:
        key = _key(self.address, index)
        entry = lane_from_text(key, texts[key])
        if entry["epoch"] != self._epoch:
            raise StateError(
                f"cannot resume: the state is of epoch {self._epoch}, but its lane {index} is of "
                f"epoch {entry['epoch']}. Join the ranks' states of one step, with merge_states."
            )
        changes = fingerprint.changes_since(entry["pipeline"], f" of lane {index}")
        require_acceptable(plan, changes)
        for change in changes:
            self._require_same_rows(plan, change)
        return _SavedLane(plan, entry["marks"], changes)

    def _require_same_rows(self, plan: Plan, change: Change) -> None:
        """Refuses a change that alters a lane's past rows, by which its end and place are found."""
        if isinstance(change.node, ChangeableSize):
            raise refusal(change, "it is inside a lane, where no batch size can change")
        if isinstance(change.node, ChangeableCount):
            if self.node.pads:
                raise refusal(change, 'remainder="pad" may already have padded some lanes')
            for node in nodes_after(plan, change.node):
                if isinstance(node, ChangeableCount) and node.counts_passes:
                    raise refusal(change, f"the lane's {node.label} may have passed the old count")

    def _accept(self, context: OpenContext, index: int, lane: _SavedLane, stop: Mark) -> Mark:
        mark = latest_lane_mark(lane.marks, stop["pass"], stop["row"])
        return self._settled(
            context, index, mark, stop["row"], partial(Settling.accept, changes=lane.changes)
        )

    def _replayed(
        self, context: OpenContext, index: int, reweightings: list[Reweighting]
    ) -> list[Mark]:
        """The marks of a missing lane after the changes of weights that the others have seen."""
        if not reweightings:
            return []
        model = next(iter(self._saved.values()), None)
        is_alike = model and shares_before(model.plan, []) == shares_before(self._own[index], [])
        marks: dict[tuple[int, ...], Mark] = {}
        for in_pass, row, shares, changed in reweightings:
            if shares is None or not is_alike:
                raise StateError(
                    f"cannot resume: the state lacks lane {index}, whose earlier weights cannot "
                    "be replayed, since the lanes' weights differ or a source was removed. Load "
                    "the states of all ranks, joined by fl.merge_states."
                )
            mark = marks.get(tuple(in_pass), {"pass": in_pass, "row": 0, "at": START})
            reweigh = partial(Settling.reweigh, shares=shares, changed=changed)
            marks[tuple(in_pass)] = self._settled(context, index, mark, row, reweigh)
        return list(marks.values())

    def _settled(
        self,
        context: OpenContext,
        index: int,
        mark: Mark,
        row: int,
        change: Callable[[Settling], None],
    ) -> Mark:
        """A lane's mark at `row`, after a change there. A padded lane stays at its end."""
        plan, (key, *salts) = self._own[index], mark["pass"]
        if self.node.pads and 0 <= (length := cardinality_of(plan)) < row:
            row = length
        eras = eras_from_json(mark.get("eras", {}))
        context = context._replace(key=key, pass_key=key, salts=tuple(salts))
        context = lane_context(context, plan, index, self._epoch, eras)
        position = advanced(mark["at"], row - mark["row"])
        change(
            settling := Settling(plan, partial(lower, purpose=Purpose()), context, position, eras)
        )
        return {**mark, "row": row, "at": settling.position, "eras": settling.eras}


def _removes_source(change: Change) -> bool:
    """Whether a source is gone, without which no lane can be replayed from its start."""
    node = change.node
    return isinstance(node, Mixture) and bool(change.saved["sources"].keys() - node.named_inputs())


def _skips_slowly(lane: Plan) -> bool:
    """Whether skipping costs about as much as reading, as it does in files that have no index."""
    sources = [node for node in walk(lane) if node.traits() & Trait.OPENS_FILES]
    has_no_index = any(cardinality_of(node) == UNKNOWN_CARDINALITY for node in sources)
    return has_no_index or has(lane, Trait.READS_SKIPPED | Trait.LIVE | Trait.MIXES)


def tallied_lanes(texts: Mapping[str, Any]) -> list[Mark]:
    """The latest mark of each lane in a state."""
    entries = [lane_from_text(key, text) for key, text in texts.items()]
    return [entry["marks"][-1] for entry in entries if entry["marks"]]
