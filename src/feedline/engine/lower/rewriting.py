"""The two ways in which a pass goes through a tree."""

from collections.abc import Callable
from typing import Any

from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import has


def map_inputs(node: Plan, change: Callable[[Plan], Plan]) -> Plan:
    """The node on top of what `change` makes of each input; itself, if none of them changes."""
    changes: dict[str, Any] = {}
    for name in node.declared.inputs:
        if (old := getattr(node, name)) is not None:
            new = tuple(map(change, old)) if type(old) is tuple else change(old)
            if new != old:
                changes[name] = new
    return node.rewritten(**changes) if changes else node


def rewrite_from_sources(plan: Plan, trait: int, rewrite: Callable[[Plan], Plan]) -> Plan:
    """Rewrites the nodes that have the trait, each after its inputs."""

    def visit(node: Plan) -> Plan:
        if not has(node, trait):
            return node
        node = map_inputs(node, visit)
        return rewrite(node) if node.traits() & trait else node

    return visit(plan)
