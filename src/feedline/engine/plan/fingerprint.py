"""Fingerprints: the operators and arguments that fix an order, which a state must match."""

from typing import Any

from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import walk
from feedline.errors import StateError
from feedline.formats.container import checksum_of

# A state lists this many stages at most, and has one checksum for those in the middle.
_MOST_STAGES = 48
_MOST_DIGESTS = 1024

_digests: dict[str, int] = {}


class Fingerprint:
    """The stages of a logical plan and their `ordering`. Making one looks at the plan's files."""

    def __init__(self, plan: Plan) -> None:
        orderings = [(node, node.ordering()) for node in walk(plan)]
        self._nodes: list[Plan | None] = [
            node for node, ordering in orderings if ordering is not None
        ]
        self.stages = [{"op": node.op, **o} for node, o in orderings if o is not None]
        if len(self.stages) > _MOST_STAGES:
            middle = slice(_MOST_STAGES // 4, -_MOST_STAGES // 4)
            left_out = self.stages[middle]
            self.stages[middle] = [{"op": f"{len(left_out)} more", "digest": checksum_of(left_out)}]
            self._nodes[middle] = [None]

    def digest(self) -> int:
        # The children of an interleave are often alike, and JSON is slow to write.
        text = repr(self.stages)
        if (digest := _digests.get(text)) is None:
            if len(_digests) >= _MOST_DIGESTS:
                _digests.clear()
            digest = _digests[text] = checksum_of(self.stages)
        return digest

    def require_same(self, saved: list[dict[str, Any]]) -> None:
        if [stage["op"] for stage in saved] != [stage["op"] for stage in self.stages]:
            raise StateError(
                f"cannot resume: the state was saved from {_chain(saved)}, but this pipeline is "
                f"{_chain(self.stages)} (one-to-one operators such as map do not count). Build "
                "the same pipeline, or start without the state."
            )
        stages = zip(self._nodes, saved, self.stages, strict=True)
        for number, (node, then, now) in enumerate(stages, start=1):
            if then != now and node is None:
                raise StateError(
                    f"cannot resume: one of the {now['op']} stages after stage {number - 1} has "
                    "changed. Build the same pipeline, or start without the state."
                )
            if then != now and node and (change := node.explain_change(then, now)):
                raise StateError(
                    f"cannot resume: stage {number} ({node.label}) {change}, or start without the "
                    "state."
                )


def _chain(stages: list[dict[str, Any]]) -> str:
    return " -> ".join(stage["op"] for stage in stages)
