"""`Plan`, the base of a pipeline's nodes, and `node`, with which each declares itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Final,
    Literal,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import Mark
from feedline.errors import add_label
from feedline.spec.nest import Path
from feedline.spec.specs import NeedsData
from feedline.tags import stored

if TYPE_CHECKING:
    from feedline.engine.plan.context import OpenContext

INFINITE_CARDINALITY: Final = -1
"""What `Dataset.cardinality` returns for a dataset that never ends."""
UNKNOWN_CARDINALITY: Final = -2
"""What `Dataset.cardinality` returns if only reading the dataset tells its length."""
# The tag of a node that exists only while a pipeline runs, or cannot outlive its process.
NOT_STORED: Final = ""

# How a node asks for an input's element spec, or for its cardinality.
SpecOf: TypeAlias = Callable[["Plan"], Any]
CountOf: TypeAlias = Callable[["Plan"], int]
FieldPaths: TypeAlias = frozenset[Path]
NO_FIELDS: Final[FieldPaths] = frozenset()

_Kind = TypeVar("_Kind", bound="Plan")
_Error = TypeVar("_Error", bound=Exception)


class Declaration(NamedTuple):
    """What `node` was told about a class. The docstring of `node` explains the fields."""

    selects: Selects | None = None
    drains: Drains | None = None
    inputs: tuple[str, ...] = ()
    seed: str | None = None
    work: Work = Work.OTHER
    traits: int = 0
    is_stored: bool = False

    @property
    def is_timed(self) -> bool:
        return self.work is not Work.BOOKKEEPING

    @property
    def has_lanes(self) -> bool:
        return bool(self.traits & Trait.HAS_LANES)


# The classes that have an `op`.
OPERATORS: list[type[Plan]] = []


def set_by_lowering(*, default: Any, init: Literal[False] = False) -> Any:
    """A field that only `Plan.rewritten` sets. It is no argument, and so is never stored."""
    return field(default=default, init=init)


@dataclass_transform(
    eq_default=False, frozen_default=True, field_specifiers=(field, set_by_lowering)
)
def node(
    tag: str | None = None,
    *,
    op: str | None = None,
    selects: Selects | None = None,
    drains: Drains | None = None,
    inputs: tuple[str, ...] | None = None,
    seed: str | None = None,
    work: Work | None = None,
    traits: int = 0,
) -> Callable[[type[_Kind]], type[_Kind]]:
    """Makes a subclass of `Plan` a dataclass, and records what it declares.

    What is left out is inherited, and `traits` add to the bases'. Only the type checker freezes the
    class: generating real frozen dataclasses took a third of the time to import feedline.

    Args:
        tag: Its name in stored pipelines, or `NOT_STORED`. Only a base class has none.
        op: The public name of the operator. States hold it, so it never changes.
        selects: What decides which inputs make its outputs. It has no default.
        drains: Whether it reads its inputs to their ends. It has no default.
        inputs: The fields that hold an input, a tuple of inputs, or None.
        seed: The field that may hold a `Seed`.
        work: What its time goes to, for the advice of `Iterator.stats`.
        traits: Bits of `Trait`.
    """

    def declare(kind: type[_Kind]) -> type[_Kind]:
        given = Declaration(selects, drains, inputs, seed, work, traits, bool(tag))  # type: ignore[arg-type]
        kind.declared = _inherit(given, kind)
        if op is not None:
            kind.op = op
        if tag is not None:
            if not (hasattr(kind, "op") and kind.declared.selects and kind.declared.drains):
                raise TypeError(f"{kind.__name__} must declare its op, selects and drains")
            OPERATORS.append(kind)
        kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` works out a signature for it
        dataclass(eq=False, repr=False)(kind)
        return stored(tag)(kind) if tag else kind

    return declare


def _inherit(given: Declaration, kind: type[Plan]) -> Declaration:
    bases = [vars(base)["declared"] for base in kind.__mro__[1:] if "declared" in vars(base)]
    settings = {}
    for name, default in Declaration._field_defaults.items():
        inherited = (value for base in bases if (value := getattr(base, name)) != default)
        own = getattr(given, name)
        settings[name] = next(inherited, default) if own is None else own
    settings["traits"] |= Trait.SEEDED if settings["seed"] else 0
    for base in kind.__mro__:
        settings["traits"] |= vars(base).get("implied_trait", 0)
    for base in bases:
        settings["traits"] |= base.traits
    return Declaration(**settings)


@node()
class Plan:
    """One node of a pipeline. It never changes, so any number of cursors can be opened on it.

    A subclass is decorated with `node`, lists its arguments as fields, and writes `open` and
    `ordering`; also `spec` and `cardinality` if they follow from its inputs'. What only some nodes
    can do is in `capabilities`, and what follows for a whole tree is in `tree`.
    """

    op: ClassVar[str]
    declared: ClassVar[Declaration]
    # What `tree.summary_of` has found, and the node that this one is a rewritten copy of.
    summary: ClassVar[tuple[int, int] | None] = None
    _logical: ClassVar[Any] = None
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        """A cursor at `mark`, which is empty at the start. Only `OpenContext.open` calls this."""

    @abstractmethod
    def ordering(self) -> dict[str, Any] | None:
        """The arguments that fix the order, as JSON; None if the node is no stage of a state."""

    def spec(self, of: SpecOf) -> Any:
        """The element spec, from its inputs'. A TypeError or ValueError refuses those."""
        raise NeedsData

    def cardinality(self, of: CountOf) -> int:
        """The number of positions, from the inputs' counts. It must be true, or unknown."""
        return UNKNOWN_CARDINALITY

    def kind_of_work(self) -> Work:
        """The declared work. A node overrides this if its arguments decide it."""
        return self.declared.work

    def traits(self) -> int:
        """The declared traits. A node overrides this if its arguments decide one."""
        return self.declared.traits

    def input_purpose(self, purpose: Purpose) -> Purpose:
        """What the node needs of its inputs, given what is needed of it."""
        return purpose.in_fixed_order()

    def input_spans(self, number: int, wanted: FieldPaths) -> FieldPaths:
        """The fields that an input may give as spans, given those that the node may give so."""
        return wanted if self.traits() & Trait.PASSES_COLUMNS else NO_FIELDS

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        """Says how two results of `ordering` differ and what to do; None if it does not matter."""
        key = next(key for key in {**current, **saved} if saved.get(key) != current.get(key))
        return (
            f"was saved with {key}={saved.get(key)!r}, but this pipeline has "
            f"{key}={current.get(key)!r}, so the order would differ. Use {key}={saved.get(key)!r} "
            "to continue that run"
        )

    def notes(self, options: Options) -> list[str]:
        """What `Dataset.explain` says about how the lowered node runs."""
        return []

    def caveats(self) -> list[str]:
        """What `Iterator.stats` says if this installation runs the node in a slow way."""
        return []

    @property
    def label(self) -> str:
        """How errors name the node."""
        return label_of(self.op, self.name)

    def label_error(self, error: _Error) -> _Error:
        """Returns `error`, with the node's label before its message."""
        add_label(error, self.label)
        return error

    def inputs(self) -> Sequence[Plan]:
        found: list[Plan] = []
        for name in self.declared.inputs:
            if type(value := getattr(self, name)) is tuple:
                found += value
            elif value is not None:
                found.append(value)
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Only the arguments are pickled, and nothing that was worked out from them."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}

    def rewritten(self, **changes: Any) -> Self:
        """A copy for the lowered plan, with some fields changed. No argument is checked again."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _logical=self.logical, summary=None, **changes)
        return copy

    @property
    def logical(self) -> Self:
        """The node that the user built, of which this one may be a rewritten copy."""
        return self._logical or self


@node(selects=Selects.NOTHING, drains=Drains.ALWAYS)
class Source(Plan):
    """The base of the nodes that have no input. Subclasses write `open` and `ordering`."""

    def inputs(self) -> Sequence[Plan]:
        return ()


@node(inputs=("source",))
class Unary(Plan):
    """The base of the nodes that have one input, `source`.

    Subclasses write `open` and `ordering`, and declare `selects` and `drains`. They get the input's
    spec, unless they write `spec`.
    """

    source: Plan

    def inputs(self) -> Sequence[Plan]:
        return (self.source,)

    def spec(self, of: SpecOf) -> Any:
        return of(self.source)


def fields_under(prefix: Path, fields: FieldPaths) -> FieldPaths:
    """The rest of each path that starts with `prefix`."""
    return frozenset(path[len(prefix) :] for path in fields if path[: len(prefix)] == prefix)


def infinite_or_unknown(count: int) -> int:
    """The cardinality of a node that makes any number of outputs, and ends when its input does."""
    return count if count == INFINITE_CARDINALITY else UNKNOWN_CARDINALITY


def label_of(op: str, name: str | None) -> str:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{op}: name must be a str, not {name!r}")
    return f"{op} {name!r}" if name else op
