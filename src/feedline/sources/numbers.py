"""Sources that compute each element from its index."""

import builtins
import functools
from functools import partial
from typing import Any, ClassVar

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Dense
from feedline.engine.execute.indexed import ENDLESS, Indexed
from feedline.engine.plan.capabilities import Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import INFINITE_CARDINALITY, CountOf, SpecOf, node
from feedline.engine.plan.traits import Trait
from feedline.engine.state.seeds import Seed, derive_key
from feedline.spec.dtypes import DType, Indices
from feedline.spec.specs import TensorSpec


@node("Range", op="range")
class Range(Indexed):
    """The numbers of a Python `range`."""

    numbers: builtins.range
    dtype: DType

    def __post_init__(self) -> None:
        _require_fit(self.dtype, *self.numbers[:1], *self.numbers[-1:])

    def rows(self, context: OpenContext) -> Rows:
        return Rows(self.length, partial(_count, self.numbers.start, self.numbers.step, self.dtype))

    def ordering(self) -> dict[str, Any]:
        return {"start": self.numbers.start, "stop": self.numbers.stop, "step": self.numbers.step}

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), self.dtype)

    def cardinality(self, of: CountOf) -> int:
        return self.length

    @property
    def length(self) -> int:
        numbers = self.numbers
        return max(0, -((numbers.start - numbers.stop) // numbers.step))  # len() can overflow


@node("Counter", op="counter", traits=Trait.ENDLESS)
class Counter(Indexed):
    """An endless count, which wraps around where the dtype does."""

    start: int
    step: int
    dtype: DType

    def __post_init__(self) -> None:
        _require_fit(self.dtype, self.start)

    def rows(self, context: OpenContext) -> Rows:
        return Rows(ENDLESS, partial(_count, self.start, self.step, self.dtype))

    def ordering(self) -> dict[str, Any]:
        return {"start": self.start, "step": self.step}

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), self.dtype)

    def cardinality(self, of: CountOf) -> int:
        return INFINITE_CARDINALITY


@node("Random", op="random", seed="seed", traits=Trait.ENDLESS)
class Random(Indexed):
    """Endless random numbers below `LIMIT`, each computed from its index."""

    LIMIT: ClassVar[int] = 1 << 32

    seed: Seed
    each_epoch: bool

    def rows(self, context: OpenContext) -> Rows:
        # One more step, or the numbers would be those of a shuffle with the same seed.
        key = derive_key(context.random_key(self.seed, self.each_epoch), -2)

        def make(indices: Indices) -> Block:
            numbers = _kernels.random_at_each(key, indices) >> 32
            return Block([Dense(numbers.view(np.int64))], len(indices))

        return Rows(ENDLESS, make)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given, "rerandomize_each_iteration": self.each_epoch}

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), np.int64)

    def cardinality(self, of: CountOf) -> int:
        return INFINITE_CARDINALITY


def _require_fit(dtype: DType, *numbers: int) -> None:
    if dtype.kind not in "iuf":
        raise TypeError(f"the dtype must be a number type, not {dtype}")
    for number in numbers:
        if number not in _integers_of(dtype):
            raise ValueError(f"{number} does not fit {'int64' if dtype.kind == 'f' else dtype}")


@functools.cache
def _integers_of(dtype: DType) -> builtins.range:
    limits = np.iinfo(np.int64 if dtype.kind == "f" else dtype)
    return builtins.range(limits.min, limits.max + 1)


def _count(start: int, step: int, dtype: DType, indices: Indices) -> Block:
    if (start, step) == (0, 1):
        values = indices.astype(dtype)  # a copy: other columns may be made from the same indices
    else:
        # Unsigned arithmetic wraps, so it is right whenever the result fits.
        values = indices.view(np.uint64) * np.uint64(step % (1 << 64)) + np.uint64(
            start % (1 << 64)
        )
        values = (values if dtype.kind == "u" else values.view(np.int64)).astype(dtype, copy=False)
    return Block([Dense(values)], len(indices))
