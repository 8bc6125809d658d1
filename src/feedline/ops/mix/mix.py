"""The node of `mix`."""

import math
import numbers
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.execute.specs import common_spec_of
from feedline.engine.execute.transform import OneToOne
from feedline.engine.plan.capabilities import Expands, Mixture, Salted, SkipsInPart
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    NOT_STORED,
    UNKNOWN_CARDINALITY,
    CountOf,
    Plan,
    SpecOf,
    node,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import cardinality_of, is_endless_and_not_live, salts_of
from feedline.engine.state.marks import Mark
from feedline.engine.state.past import Shares
from feedline.engine.state.seeds import derive_key
from feedline.ops.mix.mixing import MixingCursor, empty_source


@node(
    "Mix",
    op="mix",
    selects=Selects.BY_POSITION,
    drains=Drains.NOT_ALWAYS,
    inputs=("sources",),
    traits=Trait.MIXES,
)
class Mix(Mixture, Expands, Salted, SkipsInPart):
    """Takes each element from the source that is furthest behind its share of the elements."""

    sources: tuple[Plan, ...]
    names: tuple[str, ...]  # in sorted order, so that the order of a user's dict does not count
    weights: tuple[float, ...]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return MixingCursor(self, context, mark)

    def size_function(self) -> Callable[..., Any] | None:
        return None

    def named_inputs(self) -> Mapping[str, Plan]:
        return dict(zip(self.names, self.sources, strict=True))

    @cached_property
    def shares(self) -> Shares:
        return self.shares_in(self.ordering())

    def shares_in(self, stage: Mapping[str, Any]) -> Shares:
        total = math.fsum(stage["weights"].values())
        # They are rounded, so that 7 and 3 give the very shares that 0.7 and 0.3 do.
        return {name: float(f"{w / total:.12g}") for name, w in stage["weights"].items() if w}

    @cached_property
    def can_jump(self) -> bool:
        """Whether the shares alone say which element comes where, so that skipping is cheap."""
        return self.size_function() is None and all(map(is_endless_and_not_live, self.sources))

    def traits(self) -> int:
        return super().traits() | (0 if self.can_jump else Trait.READS_SKIPPED)

    def expanded(self) -> Plan:
        named = (_NamedSource(source, name=name) for name, source in self.named_inputs().items())
        return self.rewritten(sources=tuple(named))

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.among(len(self.sources))

    def ordering(self) -> dict[str, Any]:
        weights = dict(zip(self.names, self.weights, strict=True))
        return {"weights": weights, "by_size": self.size_function() is not None}

    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        return bool(saved["by_size"] == self.ordering()["by_size"])

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        if not self.can_change_from(saved):
            had = "with" if saved["by_size"] else "without"
            return f"was saved {had} by=, and counts its shares so. Go on {had} it"
        then, now = saved["weights"], current["weights"]
        if then.keys() == now.keys() and self.shares_in(saved) == self.shares:
            return None
        news = [f"{name!r} is new" for name in now if name not in then]
        news += [f"{name!r} is gone" for name in then if name not in now]
        remark = f" ({', '.join(news)})" if news else ""
        return (
            f"was saved with the weights {then}, but this pipeline has {now}{remark}. Use the "
            "saved ones to continue that run"
        )

    def spec(self, of: SpecOf) -> Any:
        return common_spec_of(self.sources, of)

    def cardinality(self, of: CountOf) -> int:
        counts = {of(source) for name, source in self.named_inputs().items() if name in self.shares}
        return INFINITE_CARDINALITY if counts == {INFINITE_CARDINALITY} else UNKNOWN_CARDINALITY

    def salt(self) -> int | None:
        """One salt for the shards in all the sources, which stays when a like source is added."""
        salts = {salt for source in self.sources for salt in salts_of(source) if salt >= 0}
        return derive_key(0, *sorted(salts)) >> 1 if salts else None

    def work_to_skip(self) -> tuple[str, None]:
        return "goes through all the choices", None

    def notes(self, options: Options) -> list[str]:
        shares = (f"{name} {self.shares.get(name, 0):.3g}" for name in self.names)
        return [
            f"shares of the {'size' if self.size_function() else 'elements'}: {', '.join(shares)}"
        ]


@node("MixBySize", selects=Selects.BY_CONTENT, work=Work.SERIAL_FUNCTION, traits=Trait.CALLS_USER)
class MixBySize(Mix):
    """A mixture whose shares are counted in what a function says of each element."""

    by: Callable[..., Any]

    def size_function(self) -> Callable[..., Any]:
        return self.by


@node(NOT_STORED, op="source", work=Work.ONE_SOURCE)
class _NamedSource(OneToOne):
    """Gives a source's stages its name, in `Iterator.stats` and `Dataset.explain`."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return context.open(self.source, mark)


def mix(
    sources: Mapping[str, Plan], weights: Any, by: Callable[..., Any] | None, name: str | None
) -> Mix:
    """The plan of `Dataset.mix`."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict with the names of datasets, not {weights!r}")
    if lacking := [key for key in sources if key not in weights]:
        raise ValueError(f"weights has no entry for {lacking[0]!r}; give 0 to leave it out")
    if unknown := [key for key in weights if key not in sources]:
        raise ValueError(f"weights names {unknown[0]!r}, but the datasets are {list(sources)}")
    names = tuple(sorted(sources))
    checked = tuple(_as_weight(weights[key], key) for key in names)
    if not 0 < sum(checked) < math.inf:
        raise ValueError(f"the weights must add up to a positive number, but are {dict(weights)}")
    for key, weight in zip(names, checked, strict=True):
        if weight and cardinality_of(sources[key]) == 0:
            raise empty_source(key)
    plans = tuple(sources[key] for key in names)
    if by is None:
        return Mix(plans, names, checked, name=name)
    return MixBySize(plans, names, checked, by, name=name)


def _as_weight(value: Any, name: str) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"the weight of {name!r} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"the weight of {name!r} must be finite and not negative, not {value}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
