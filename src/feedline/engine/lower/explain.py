"""A lowered plan as text."""

from collections.abc import Iterator

from feedline.engine.lower import lower
from feedline.engine.plan.node import Plan
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import ITERATING
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import options_of

# A node with more inputs shows only the first of them.
_MOST_INPUTS = 8
_OWN_SHARE = "only for this rank's elements"
_REPEATED = "repeated on every rank"


class _Explanation(str):
    def __repr__(self) -> str:
        return str(self)  # so that a notebook shows the lines


def explain(plan: Plan) -> str:
    """One line for each node, with its inputs indented below it."""
    rows = list(_rows(lower(plan, ITERATING), options_of(plan), "", "", None))
    width = max(len(name) for name, _ in rows)
    return _Explanation("\n".join(f"{name:{width}}  {notes}".rstrip() for name, notes in rows))


def _rows(
    node: Plan, options: Options, head: str, indent: str, share: str | None
) -> Iterator[tuple[str, str]]:
    """Each node's name and notes. `share` is how much of its work a rank does, before a split."""
    if share and node.traits() & (Trait.READS_SKIPPED | Trait.HOLDS_INPUTS):
        share = _REPEATED
    yield head + node.label, "; ".join([*node.notes(options), *filter(None, [share])])
    share = share or (_OWN_SHARE if node.traits() & Trait.SPLITS else None)
    inputs = node.inputs()
    for number, each in enumerate(inputs[:_MOST_INPUTS], start=1):
        branch, below = ("└─ ", "   ") if number == len(inputs) else ("├─ ", "│  ")
        yield from _rows(each, options, indent + branch, indent + below, share)
    if len(inputs) > _MOST_INPUTS:
        yield f"{indent}└─ {len(inputs) - _MOST_INPUTS} more inputs", ""
