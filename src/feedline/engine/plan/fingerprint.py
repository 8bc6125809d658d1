"""Fingerprints: the operators and arguments that fix an order, which a state must match."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.engine.plan.capabilities import Changeable, HasLanes, Mixture
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has, walk_to_mixtures
from feedline.engine.state.marks import without
from feedline.errors import StateError
from feedline.formats.container import checksum_of
from feedline.memo import Memo

# A state lists this many stages at most, and has one checksum for those in the middle.
_MOST_STAGES = 48

_digests: Memo[str, int] = Memo(1024)


class Change(NamedTuple):
    """A difference from a state that `allow_changes` can accept.

    Attributes:
        saved: The node's stage in the state.
        stage: The node's stage in words, such as "stage 2 (take)".
        words: What has changed, and how to undo that.
    """

    node: Changeable
    saved: dict[str, Any]
    stage: str
    words: str


class Fingerprint:
    """The stages of a logical plan and their `ordering`. Making one looks at the plan's files.

    A mixture's stage holds the stages of its sources, by name. Lanes are in no stage, since each
    rank has others.
    """

    def __init__(self, plan: Plan) -> None:
        orderings = [(node, node.ordering()) for node in walk_to_mixtures(plan)]
        self._nodes: list[Plan | None] = [
            node for node, ordering in orderings if ordering is not None
        ]
        self.stages = [{"op": node.op, **o} for node, o in orderings if o is not None]
        self._sources: dict[Plan, dict[str, Fingerprint]] = {}
        self.lanes: dict[Plan, dict[int, Fingerprint]] = {}
        if has(plan, Trait.MIXES | Trait.HAS_LANES):
            self._add_inner_pipelines()
        if len(self.stages) > _MOST_STAGES:
            middle = slice(_MOST_STAGES // 4, -_MOST_STAGES // 4)
            left_out = self.stages[middle]
            self.stages[middle] = [{"op": f"{len(left_out)} more", "digest": checksum_of(left_out)}]
            self._nodes[middle] = [None]

    def _add_inner_pipelines(self) -> None:
        for node, stage in zip(self._nodes, self.stages, strict=True):
            if isinstance(node, HasLanes):
                self.lanes[node] = {at: Fingerprint(lane) for at, lane in node.own_lanes().items()}
            elif isinstance(node, Mixture):
                inner = {name: Fingerprint(each) for name, each in node.named_inputs().items()}
                stage["sources"] = {name: each.stages for name, each in inner.items()}
                self._sources[node] = inner
                for each in inner.values():
                    self.lanes.update(each.lanes)

    def digest(self) -> int:
        # The children of an interleave are often alike, and JSON is slow to write.
        text = repr(self.stages)
        if (digest := _digests.get(text)) is None:
            digest = _digests[text] = checksum_of(self.stages)
        return digest

    def source_names(self) -> Iterator[str]:
        """The names of the sources of all mixtures, perhaps with repeats."""
        for sources in self._sources.values():
            for name, inner in sources.items():
                yield name
                yield from (f"{name}/{each}" for each in inner.source_names())
        for node in self._nodes:
            for lane in self.lanes[node].values() if isinstance(node, HasLanes) else ():
                yield from lane.source_names()

    def changes_since(self, saved: list[dict[str, Any]], where: str = "") -> list[Change]:
        """How the stages differ from a state's. Raises StateError if no state can go on so.

        `where` names this part of a larger pipeline, as in " of lane 3".
        """
        if saved == self.stages:
            return []
        if [stage["op"] for stage in saved] != [stage["op"] for stage in self.stages]:
            raise StateError(
                f"cannot resume: the state{where} was saved from {_chain(saved)}, but this "
                f"pipeline is {_chain(self.stages)} (one-to-one operators such as map do not "
                "count). Build the same pipeline, or start without the state."
            )
        changes = []
        stages = zip(self._nodes, saved, self.stages, strict=True)
        for number, (node, then, now) in enumerate(stages, start=1):
            if then == now:
                continue
            if node is None:
                raise StateError(
                    f"cannot resume: one of the {now['op']} stages after stage {number - 1}{where} "
                    "has changed. Build the same pipeline, or start without the state."
                )
            for name, inner in self._sources.get(node, {}).items():
                if name in then["sources"]:
                    its_place = f" of the source {name!r}{where}"
                    changes += inner.changes_since(then["sources"][name], its_place)
            own = without(then, "sources"), without(now, "sources")
            if own[0] != own[1] and (words := node.explain_change(*own)):
                stage = f"stage {number} ({node.label}){where}"
                if not (isinstance(node, Changeable) and node.can_change_from(then)):
                    raise StateError(f"cannot resume: {stage} {words}, or start without the state.")
                changes.append(Change(node, then, stage, words))
        return changes


def _chain(stages: list[dict[str, Any]]) -> str:
    return " -> ".join(stage["op"] for stage in stages)
