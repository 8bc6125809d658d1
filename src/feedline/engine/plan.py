"""Immutable plan nodes, and the run that they are opened in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Final, NamedTuple, TypeAlias, TypeVar, dataclass_transform
from weakref import WeakKeyDictionary

from feedline.engine.block import Block
from feedline.engine.cursor import Cursor
from feedline.engine.marks import START, Mark
from feedline.engine.meters import meter_for_input
from feedline.engine.options import Options
from feedline.engine.seeds import Draw, Seed, derive_key
from feedline.engine.workers import BUFFER_BYTES, Scope
from feedline.errors import StateError, add_label
from feedline.formats.storage import Storage
from feedline.spec.dtypes import Indices
from feedline.spec.specs import NeedsData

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
    # Whether an input may use a sloppy order; see `Run.grain`.
    allows_sloppy_input: ClassVar[bool] = False
    # Whether it must be asked for an element after its last, though nobody wants one.
    needs_its_end: ClassVar[bool] = False
    _is_per_rank: ClassVar[bool | None] = None
    _inputs: ClassVar[list[Plan] | None] = None
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def open(self, run: Run, mark: Mark) -> Cursor:
        """A cursor at `mark`, which is empty at the start. Only `Run.open` calls this."""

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

    def rows(self, run: Run) -> Rows:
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

    def settle(self, draws: dict[Seed, Draw], in_function: bool) -> dict[Seed, Draw]:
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

    def sign(self, error: _Error) -> _Error:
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

    def rows(self, run: Run) -> Rows:
        return run.rows(self.source)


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


@dataclass
class Status:
    """What all the cursors of one iterator share."""

    # While a mark is being opened, nothing reads ahead and nothing is reported a second time.
    restoring: bool = False
    errors_ignored: int = 0
    # Set once a source has been read that cannot be opened from a mark; see `why_unsaveable`.
    unsaveable: str | None = None
    # Whether the iteration only looks for an element spec, and so must take nothing from others.
    probing: bool = False
    # What a node found out about its files, and must not find out anew when it is opened again.
    findings: WeakKeyDictionary[Plan, Any] = field(default_factory=WeakKeyDictionary)


class Run(NamedTuple):
    """What a cursor knows about the iteration that it is part of."""

    draws: Mapping[Seed, Draw]
    scope: Scope
    status: Status
    options: Options
    # Tells apart the passes of a `repeat` and the children of an `interleave`.
    key: int = 0
    # The `salts` of what made this child, which a `random_map` in it cannot see.
    salts: tuple[int, ...] = ()
    # Whether a `shard` follows, so that other processes must find the same order.
    sharded: bool = False
    # How many elements here make one of the iterator's, or 0 if the order must be the fixed one.
    # A sloppy order cannot be replayed, so its blocks end at each multiple of this: then every
    # output has a mark of its own, and no state needs a `skip`.
    grain: int = 0
    # Is told the files of each dataset that a function makes, while a cache is being filled.
    note_files: Callable[[Files], None] | None = None
    # The input of the nearest `batch`, which only copies that input's elements.
    stacked: Plan | None = None
    # Whether the `batch` that is opened next leaves its elements for its consumer to stack.
    unstacked: bool = False
    # Is told of each error that `is_loss`, even if it is skipped.
    note_loss: Callable[[], None] = lambda: None

    @property
    def buffer_bytes(self) -> int:
        return self.options.buffer_bytes or BUFFER_BYTES

    def open(self, plan: Plan, mark: Mark = START) -> Cursor:
        run = self._replace(grain=0) if self.grain and not plan.allows_sloppy_input else self
        opening = _open_and_skip if "skip" in mark else type(plan).open
        if meter := meter_for_input(plan):
            return meter.watch(meter.call(opening, plan, run, mark))
        return opening(plan, run, mark)

    def rows(self, plan: Plan) -> Rows:
        """An input's elements by index."""
        if not (meter := meter_for_input(plan)):
            return plan.rows(self)
        length, make, *hints = meter.call(plan.rows, self)
        return Rows(length, partial(meter.call_and_count, make), *hints)

    def child(self, index: int) -> Run:
        return self._replace(key=derive_key(self.key, index))

    def branch(self, number: int) -> Run:
        """The run of one of several inputs whose elements end up in one stream."""
        # Below -1, so unlike any operator's salt.
        return self._replace(salts=(*self.salts, -1 - number)) if number else self

    def in_new_scope(self) -> Run:
        return self._replace(scope=Scope(self.scope))

    def random_key(self, seed: Seed, each_epoch: bool) -> int:
        """The key of a random operator. With `each_epoch`, each epoch and pass has its own."""
        value, epoch = self.draws[seed]
        return derive_key(0, value, *((epoch, self.key) if each_epoch else (0, 0)))


def _open_and_skip(plan: Plan, run: Run, mark: Mark) -> Cursor:
    cursor = plan.open(run, {key: value for key, value in mark.items() if key != "skip"})
    if cursor.skip(mark["skip"]) < mark["skip"]:
        cursor.close()
        raise replay_error(plan, "ended before the saved position")
    return cursor


def replay_error(plan: Plan, what: str) -> StateError:
    return StateError(
        f"cannot resume: when replayed, {plan.label} {what}. Either its data has changed, or a "
        "function in it does not decide the same way twice, such as a filter on global randomness. "
        "Make it repeatable, or start without the state."
    )
