"""`from_sequence`: a `map` from each index to the sequence's item there."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.plan.node import Plan, node
from feedline.engine.plan.traits import Work
from feedline.ops.elementwise.map import Map
from feedline.sources.numbers import Range
from feedline.tags import stored


@node("SequenceIndices", op="from_sequence")
class _Indices(Range):
    def ordering(self) -> dict[str, Any]:
        return {"length": self.length}


@node("SequenceItems", op=_Indices.op, work=Work.PYTHON_SOURCE)
class _Items(Map):
    pass


@stored("ItemAt")
@dataclass(frozen=True)
class _ItemAt:
    sequence: Any

    def __call__(self, index: np.int64) -> Any:
        return self.sequence[int(index)]


def from_sequence(sequence: Any, workers: int | None, signature: Any, name: str | None) -> Plan:
    if not (hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")):
        raise TypeError(
            f"a sequence needs __len__ and __getitem__, and {type(sequence).__name__} lacks one. "
            "For an iterable, use from_generator"
        )
    indices = _Indices(range(len(sequence)), np.dtype(np.int64), name=name)
    return _Items(indices, workers, _ItemAt(sequence), signature, name=name)
