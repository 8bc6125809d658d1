"""`interleave`: tf.data's round robin over the datasets made from each input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.plan.capabilities import SkipsInPart, TakesPurpose
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, Plan, infinite_or_unknown, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.executors import THREAD
from feedline.ops.combine.interleaving import InterleaveCursor
from feedline.runtime.cores import AUTOTUNE
from feedline.tags import stored, tag_of


@stored("Parallelism")
@dataclass(frozen=True)
class Parallelism:
    """How children are read ahead, on the runtime's threads."""

    workers: int = AUTOTUNE  # how many are read at once; AUTOTUNE for the storage pool's size
    deterministic: bool | None = None  # None leaves it to the options
    elements_ahead: int = AUTOTUNE  # in each child
    children_ahead: int = 0  # that are read before their turn has come
    executor: str = THREAD  # with another, each thread only fetches from one of `workers`


@node(
    "Interleave",
    op="interleave",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source", "also_checked"),
    seed="seed",
    work=Work.CHILDREN,
    traits=Trait.OPENS_FILES | Trait.SEEDS_CHILDREN,
)
class Interleave(TakesPurpose, SkipsInPart):
    """Takes turns among the datasets, its children, that a function makes of the inputs.

    Subclasses get the cursor. They write `spec` and `cardinality` if they know their children.
    """

    source: Plan
    make_child: Callable[..., Any]
    cycle_length: int = 1
    block_length: int = 1
    parallelism: Parallelism | None = None
    seed: Seed | None = None  # for the random operators in the children, if they can have any
    also_checked: Plan | None = None  # what else a state must find unchanged

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return InterleaveCursor(self, context, mark)

    def ordering(self) -> dict[str, Any] | None:
        return {"cycle_length": self.cycle_length, "block_length": self.block_length}

    def cardinality(self, of: CountOf) -> int:
        # As in tf.data, only a parallel interleave says that it is endless.
        return infinite_or_unknown(of(self.source)) if self.parallelism else UNKNOWN_CARDINALITY

    def traits(self) -> int:
        # What a user's function makes is not known until it is called, and may be a generator.
        is_own = tag_of(self.make_child) or tag_of(type(self.make_child))
        return super().traits() | (0 if is_own else Trait.CALLS_USER | Trait.LIVE)

    def notes(self, options: Options) -> list[str]:
        notes = [f"takes turns among {self.cycle_length} datasets"] * (self.cycle_length > 1)
        if parallelism := self.parallelism:
            most = parallelism.workers
            notes.append("parallel" if most == AUTOTUNE else f"parallel, {most} at once")
            notes += [f"in {self.executor} workers"] * (self.executor != THREAD)
            notes += ["sloppy"] * (self.sloppy_multiple(options) > 0)
        return notes

    def work_to_skip(self) -> tuple[str, Plan]:
        return (
            f"makes each dataset and {'reads' if self.parallelism else 'skips in'} it",
            self.source,
        )

    @property
    def executor(self) -> str:
        return self.parallelism.executor if self.parallelism else THREAD

    def sloppy_multiple(self, options: Options) -> int:
        """As in `Purpose`, but 0 unless a sloppy order was asked for too."""
        if not self.parallelism:
            return 0
        own = self.parallelism.deterministic
        is_wanted = (options.deterministic if own is None else own) is False
        return self.purpose.sloppy_multiple if is_wanted else 0

    def child_purpose(self, options: Options) -> Purpose:
        parallelism = self.parallelism or Parallelism()
        purpose = self.purpose.among(self.cycle_length + parallelism.children_ahead)
        is_plain = parallelism.elements_ahead == AUTOTUNE and parallelism.executor == THREAD
        if not is_plain or self.sloppy_multiple(options):
            return purpose
        turns = self.purpose.awaited // (self.cycle_length * self.block_length)
        return purpose._replace(awaited=max(1, turns * self.block_length))


@node("FlatMap", op="flat_map")
class FlatMap(Interleave):
    """An interleave of one child at a time."""

    def ordering(self) -> dict[str, Any] | None:
        return {}
