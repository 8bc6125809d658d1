"""Immutable plan nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Final,
    NamedTuple,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed, SeedAndEpoch
from feedline.errors import add_label
from feedline.formats.storage import Storage
from feedline.spec.dtypes import Indices
from feedline.spec.specs import NeedsData

if TYPE_CHECKING:
    from feedline.engine.plan.context import OpenContext

INFINITE_CARDINALITY: Final = -1
UNKNOWN_CARDINALITY: Final = -2

# How a node asks for an input's element spec, or for its cardinality.
SpecOf: TypeAlias = Callable[["Plan"], Any]
CountOf: TypeAlias = Callable[["Plan"], int]
Files: TypeAlias = dict[str, Storage]

_Kind = TypeVar("_Kind")
_Error = TypeVar("_Error", bound=Exception)


class Rows(NamedTuple):
    """A plan's elements by index."""

    length: int
    make: Callable[[Indices], Block]
    row_bytes: int = 8
    lot: int = 1  # how many are worth making at once, though fewer were asked for


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def plan_node(kind: type[_Kind]) -> type[_Kind]:
    """A dataclass that only the type checker freezes.

    Generating the methods of real frozen dataclasses took a third of the time to import feedline.
    """
    kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` works out a signature for it
    return dataclass(eq=False, repr=False)(kind)


class _Node:
    """A base without `ABC`'s slow `isinstance`: each child of an interleave has its tree walked."""


@plan_node
class Plan(_Node, ABC):
    """One node of a pipeline."""

    # The public name of the operator. States hold it, so it never changes.
    op: ClassVar[str]
    # Whether an input may use a sloppy order; see `OpenContext.grain`.
    allows_sloppy_input: ClassVar[bool] = False
    # Whether it must be asked for an element after its last, though nobody wants one.
    needs_its_end: ClassVar[bool] = False
    _is_per_rank: ClassVar[bool | None] = None
    _inputs: ClassVar[list[Plan] | None] = None
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        """A cursor at `mark`, which is empty at the start. Only `OpenContext.open` calls this."""

    @abstractmethod
    def ordering(self) -> dict[str, Any] | None:
        """What about this node fixes the order, as JSON; None if it is one-to-one."""

    def spec(self, of: SpecOf) -> Any:
        """The element spec, from its inputs'. A TypeError or ValueError refuses those."""
        raise NeedsData

    def cardinality(self, of: CountOf) -> int:
        """How many positions it has, from its inputs' counts. Known wherever tf.data's is."""
        return UNKNOWN_CARDINALITY

    def why_not_indexed(self) -> str | None:
        """None if `rows` works, given that the inputs' do."""
        return f"{self.label} can only give its elements in order. Put global_shuffle before it"

    def rows(self, context: OpenContext) -> Rows:
        raise NotImplementedError

    def why_unsaveable(self) -> str | None:
        """What `state_dict` says if this node cannot be opened from a mark."""
        return None

    def has_own_start(self) -> bool:
        """Whether it may start elsewhere each time, so that even its start needs a real mark."""
        return False

    def files(self) -> Files:
        """The files that this node reads, for a cache to notice changes in."""
        return {}

    def fixed_seeds(self, in_function: bool) -> dict[Seed, int]:
        """What unseeded operators before this node take in place of their own draws."""
        return {}

    def salt(self) -> int | None:
        """A number that a later `random_map` mixes into its key."""
        return None

    def is_per_rank(self) -> bool:
        """Whether its elements are one rank's part of something, because of a `sharded_batch`."""
        # Remembered, since each new dataset asks, and must not walk its whole tree.
        waiting = [self] if self._is_per_rank is None else []
        while waiting:
            node, found = waiting[-1], False
            for each in node.inputs():
                if each._is_per_rank is None:
                    waiting.append(each)
                elif each._is_per_rank:
                    found = True
            if waiting[-1] is node:
                waiting.pop()._is_per_rank = found  # type: ignore[misc]
        return bool(self._is_per_rank)

    def pin_device(self) -> dict[Any, Any]:
        """Asked in the consumer's thread as an iteration starts."""
        return {}

    def needs_consumers_thread(self) -> bool:
        """Whether a `prefetch` after it must not move it to a thread of its own."""
        return False

    def where_it_runs(self) -> str | None:
        """The executor of its function, if it has the choice."""
        return None

    def why_not_shared(self) -> str | None:
        """None if every process that runs this node can get the same elements from it."""
        return None

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        """Says how two results of `ordering` differ and what to do; None if it does not matter."""
        key = next(key for key in {**current, **saved} if saved.get(key) != current.get(key))
        return (
            f"was saved with {key}={saved.get(key)!r}, but this pipeline has "
            f"{key}={current.get(key)!r}, so the order would differ. Use {key}={saved.get(key)!r} "
            "to continue that run"
        )

    def parts(self) -> list[Any]:
        return list(vars(self).values())

    def inputs(self) -> Sequence[Plan]:
        if self._inputs is not None:
            return self._inputs
        found: list[Any] = []
        for part in vars(self).values():
            if isinstance(part, _Node):
                found.append(part)
            elif type(part) is tuple and part and isinstance(part[0], _Node):
                found += part
        self._inputs = found  # type: ignore[misc]
        return found

    def walk(self) -> list[Plan]:
        """Every node of the tree, inputs before the nodes that read them."""
        nodes, waiting = [], [self]
        while waiting:
            nodes.append(waiting.pop())
            waiting += nodes[-1].inputs()
        return nodes[::-1]

    def seeds(self) -> list[Seed]:
        """The seeds of the tree's random operators."""
        found = [part for node in self.walk() for part in node.parts() if isinstance(part, Seed)]
        return found and list(dict.fromkeys(found))

    def settle(
        self, draws: dict[Seed, SeedAndEpoch], in_function: bool
    ) -> dict[Seed, SeedAndEpoch]:
        """The draws of the tree's seeds, with its `fixed_seeds`."""
        for node in self.walk():
            for seed, value in node.fixed_seeds(in_function).items():
                draws[seed] = draws[seed]._replace(seed=value)
        return draws

    def all_files(self) -> Files:
        return {path: storage for node in self.walk() for path, storage in node.files().items()}

    def salts(self) -> list[int]:
        return [salt for node in self.walk() if (salt := node.salt()) is not None]

    @property
    def label(self) -> str:
        return label_of(self.op, self.name)

    def summary(self) -> str:
        """Names the node in an error; a source of files names them."""
        return self.label

    def label_error(self, error: _Error) -> _Error:
        """Returns `error`, with this operator's label before its message."""
        add_label(error, self.label)
        return error


@plan_node
class Unary(Plan):
    """A node with one input, whose spec it keeps unless it says otherwise."""

    source: Plan

    def spec(self, of: SpecOf) -> Any:
        return of(self.source)


@plan_node
class OneToOne(Unary):
    """Gives one output for each input, in place, and adds nothing to a state."""

    allows_sloppy_input = True

    def ordering(self) -> None:
        return None

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def why_not_indexed(self) -> None:
        return None

    def rows(self, context: OpenContext) -> Rows:
        return context.rows(self.source)


def before_one_to_one(plan: Plan, add: Callable[[Plan], Plan]) -> Plan:
    """Adds an operator that only picks positions, but before the plan's last one-to-one nodes.

    The elements are the same, and those nodes can still work ahead on their threads.
    """
    if isinstance(plan, OneToOne):
        return replace(plan, source=before_one_to_one(plan.source, add))
    return add(plan)


def cardinality_of(plan: Plan) -> int:
    return plan.cardinality(cardinality_of)


def label_of(op: str, name: str | None) -> str:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{op}: name must be a str, not {name!r}")
    return f"{op} {name!r}" if name else op
