"""`choose_from_datasets`, and `sample_from_datasets`, which makes the choices at random."""

import functools
import json
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Dense
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.specs import common_spec_of
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import ChecksRanks, SkipsInPart
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    CountOf,
    Plan,
    SpecOf,
    node,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.ranks import MAY_HANG, OUT_OF_STEP, require_shared_order
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import is_endless_and_not_live, is_per_rank
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.ops.combine.choosing import ChoosingCursor
from feedline.ops.combine.zip import Zip
from feedline.runtime.scope import Scope
from feedline.sources.numbers import Random
from feedline.spec.dtypes import Array


@node(
    "Choose",
    op="choose_from_datasets",
    selects=Selects.BY_POSITION,
    drains=Drains.NOT_ALWAYS,
    inputs=("sources", "choices"),
)
class Choose(ChecksRanks, SkipsInPart):
    """Takes each element from a chosen input. A choice that failed, or names none, is one error."""

    sources: tuple[Plan, ...]
    choices: Plan
    stop_on_empty: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        # Once one input is left, fixed weights can only choose that one or an ended one.
        ends_on_last_input = isinstance(self.choices, _ByWeights) and not self.stop_on_empty
        return ChoosingCursor(self, context, mark, ends_on_last_input)

    def warning_if_empty(self, number: int) -> str | None:
        """What to tell the user if this one of `sources` is chosen and has no element at all."""
        return None

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.among(len(self.sources))

    def traits(self) -> int:
        return super().traits() | (0 if self.has_endless_inputs else Trait.READS_SKIPPED)

    @functools.cached_property
    def has_endless_inputs(self) -> bool:
        """Whether the choices alone say which element comes where, so that skipping is cheap."""
        return all(map(is_endless_and_not_live, self.sources))

    def work_to_skip(self) -> tuple[str, Plan]:
        return "goes through all the choices", self.choices

    def why_out_of_step(self) -> str | None:
        if is_per_rank(self.choices):
            return f"{MAY_HANG}. Put it before sharded_batch"
        require_shared_order(self.choices, OUT_OF_STEP)
        return None

    def ordering(self) -> dict[str, Any]:
        return {"inputs": len(self.sources), "stop_on_empty_dataset": self.stop_on_empty}

    def spec(self, of: SpecOf) -> Any:
        return common_spec_of(self.sources, of)

    def cardinality(self, of: CountOf) -> int:
        # tf.data says "infinite" if any input is, even where the choices or another input end it.
        endless = [of(source) == INFINITE_CARDINALITY for source in self.sources]
        if all(endless):
            return of(self.choices)
        if any(endless) and not self.stop_on_empty and of(self.choices) == INFINITE_CARDINALITY:
            return INFINITE_CARDINALITY
        return UNKNOWN_CARDINALITY


@node("Sample", op="sample_from_datasets")
class Sample(Choose):
    weights: str | None  # as text, which no way of storing a state rounds

    def ordering(self) -> dict[str, Any]:
        return {**super().ordering(), "weights": self.weights}

    def warning_if_empty(self, number: int) -> str:
        if self.weights:  # `sources` lacks the user's inputs that have no weight
            number = int(np.flatnonzero(json.loads(self.weights))[number])
        effect = "ends the mixture" if self.stop_on_empty else "drops out of the mixture"
        return (
            f"{self.label}: datasets[{number}] has weight but is empty, so it {effect}. Check its "
            "files and filters, and whether a shard leaves it nothing; or give it the weight 0."
        )


def sample(
    sources: tuple[Plan, ...],
    weights: Any,
    seed: Seed,
    each_epoch: bool,
    stop_on_empty: bool,
    name: str | None,
) -> Plan:
    """The plan of `sample_from_datasets`. `weights` is None, one for each source, or a plan."""
    numbers = _Numbers(seed, each_epoch, name=name)
    if isinstance(weights, Plan):
        choices: Plan = _ByVaryingWeights(Zip.pair(numbers, weights), None, len(sources), name=name)
        return Sample(sources, choices, stop_on_empty, None, name=name)
    weights = _check_weights([1] * len(sources) if weights is None else weights, len(sources))
    # An input that is never chosen would never be seen to end.
    sources = tuple(source for source, weight in zip(sources, weights, strict=True) if weight)
    if len(sources) == 1:
        return sources[0]
    choices = _ByWeights(numbers, None, weights[weights > 0], name=name)
    return Sample(sources, choices, stop_on_empty, str(weights.tolist()), name=name)


@node("SampleNumbers", op=Sample.op)
class _Numbers(Random):
    pass


@node()
class _Draws(Transform):
    """The base of the nodes that turn random numbers into choices. Subclasses write `apply`."""

    def notes(self, options: Options) -> list[str]:
        return ["draws the choices"]


@node("ByWeights", op=Sample.op)
class _ByWeights(_Draws):
    weights: Array

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block([Dense(_draw(block.stack(0, len(block)), self.weights))], len(block))


@node("ByVaryingWeights", op=Sample.op)
class _ByVaryingWeights(_Draws):
    count: int

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block.of(*call_on_each(self._choose, block, scope, self.label, adopt=True))

    def _choose(self, number: Any, weights: Any) -> Any:
        return _draw(number, _check_weights(weights, self.count))


def _draw(numbers: Any, weights: Array) -> Any:
    bounds = weights.cumsum()
    return np.searchsorted(bounds / bounds[-1], numbers / Random.LIMIT, side="right")


def _check_weights(given: Any, count: int) -> Array:
    weights = np.asarray(given)
    if weights.dtype.kind not in "iuf":
        raise TypeError(f"weights must be numbers, not {given!r}")
    if weights.shape != (count,):
        raise ValueError(
            f"weights must hold one number for each of {count} datasets, not {given!r}"
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(
            f"weights must be finite, not negative and not all zero, but are {given!r}"
        )
    return weights.astype(np.float64)
