"""`part`, and its form for datasets that have their elements by index."""

from typing import Any

from feedline import _kernels
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.plan.capabilities import Probeable, RandomAccess, Rows, Salted
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, Unary, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.ranks import require_shared_order
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.ops.ranks.deals import share_of
from feedline.ops.select.global_shuffle import open_rows, require_index
from feedline.spec.dtypes import Indices


@node(
    op="part",
    selects=Selects.BY_POSITION,
    drains=Drains.NOT_ALWAYS,
    seed="seed",
    traits=Trait.MOVES_UPSTREAM | Trait.PASSES_COLUMNS,
)
class Part(Unary, RandomAccess, Probeable, Salted):
    """The base of the nodes that give one of `count` disjoint parts, and read nothing else."""

    count: int
    index: int
    seed: Seed | None  # None for the fixed deal

    def __post_init__(self) -> None:
        if self.index >= self.count:
            raise ValueError(f"index must be below count, {self.count}, not {self.index}")

    def key(self, context: OpenContext) -> int | None:
        """The key of this pass's deal, which is the same in every lane."""
        return context.for_all_parts().random_key(self.seed, True) if self.seed else None

    def ordering(self) -> dict[str, Any]:
        return {"count": self.count, "index": self.index, "seed": self.seed and self.seed.given}

    def for_probe(self) -> Plan:
        return self.source  # an empty part has the others' spec

    def salt(self) -> int:
        return self.index

    def notes(self, options: Options) -> list[str]:
        return [f"reads only part {self.index} of {self.count}"]


@node("IndexedPart", traits=Trait.READS_BY_INDEX)
class IndexedPart(Part):
    """A range of the indices; with a seed, a range of a permutation of them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_index(self.source, self.op, "files, or each element by its index", "shard()")
        require_shared_order(self.source, "the parts would overlap", ", or take the part first")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return open_rows(self, context, mark, True)

    def rows(self, context: OpenContext) -> Rows:
        length, make, *hints = context.for_all_parts().rows(self.source)
        own, key = share_of(length, self.count, self.index), self.key(context)

        def indices_at(places: Indices) -> Indices:
            places = places + own.start
            return places if key is None else _kernels.permute(key, length, places)

        return Rows(len(own), lambda places: make(indices_at(places)), *hints)

    def cardinality(self, of: CountOf) -> int:
        total = of(self.source)
        return total if total < 0 else len(share_of(total, self.count, self.index))
