"""A lowered plan as text."""

from collections.abc import Iterator

from feedline.engine.lower import lower
from feedline.engine.plan.capabilities import ShowsInputs, SkipsInPart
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
    options = options_of(plan)
    rows = list(_rows(lower(plan, ITERATING), options, "", "", None))
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:{width}}  {notes}".rstrip() for name, notes in rows]
    if options.max_threads is not None:
        lines.append(
            f"All of these share max_threads={options.max_threads}. "
            "An operator that gets no thread works in its consumer's."
        )
    return _Explanation("\n".join(lines))


def _rows(
    node: Plan, options: Options, head: str, indent: str, share: str | None
) -> Iterator[tuple[str, str]]:
    """Each node's name and notes. `share` is how much of its work a rank does, before a split."""
    if share and node.traits() & (Trait.READS_SKIPPED | Trait.HOLDS_INPUTS):
        share = _REPEATED
    note, read_in_full = share, None
    if share == _OWN_SHARE and isinstance(node, SkipsInPart):
        work, read_in_full = node.work_to_skip()
        note = f"every rank {work}"
    yield head + node.label, "; ".join([*node.notes(options), *filter(None, [note])])
    if node.traits() & Trait.SPLITS:
        share = _OWN_SHARE
    inputs = node.shown_inputs() if isinstance(node, ShowsInputs) else node.inputs()
    for number, each in enumerate(inputs[:_MOST_INPUTS], start=1):
        branch, below = ("└─ ", "   ") if number == len(inputs) else ("├─ ", "│  ")
        its_share = _REPEATED if each is read_in_full else share
        yield from _rows(each, options, indent + branch, indent + below, its_share)
    if len(inputs) > _MOST_INPUTS:
        yield f"{indent}└─ {len(inputs) - _MOST_INPUTS} more inputs", ""
