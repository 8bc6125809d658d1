"""`random_map`: a `map` over the elements, zipped with a key for each position."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Dense
from feedline.engine.execute.calls import call_unpacked
from feedline.engine.execute.indexed import ENDLESS, Indexed
from feedline.engine.plan.capabilities import Rows, Salted
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import INFINITE_CARDINALITY, CountOf, Plan, SpecOf, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Trait, Work
from feedline.engine.plan.tree import salts_of
from feedline.engine.state.seeds import Seed, derive_key
from feedline.ops.combine.zip import Zip
from feedline.ops.elementwise.map import Map
from feedline.spec.dtypes import Array, Indices
from feedline.spec.specs import TensorSpec
from feedline.tags import stored

# Unlike any shard's index, and keeps the keys apart from a shuffle's of the same seed.
_SALT = -1


@node("RandomMap", op="random_map")
class RandomMap(Map):
    pass


def random_map(
    source: Plan,
    function: Callable[..., Any],
    seed: Seed,
    workers: int | None,
    signature: Any,
    executor: str,
    name: str | None,
) -> Plan:
    keys = PositionKeys(seed, tuple(salts_of(source)), name=name)
    keyed = Keyed.pair(source, keys)
    return RandomMap(keyed, workers, _WithGenerator(function), signature, executor, name=name)


@node(
    "PositionKeys",
    op="random_map",
    seed="seed",
    work=Work.BOOKKEEPING,
    traits=Trait.ENDLESS | Trait.SEEDS_VALUES,
)
class PositionKeys(Indexed, Salted):
    seed: Seed
    earlier_salts: tuple[int, ...]

    def rows(self, context: OpenContext) -> Rows:
        key = derive_key(
            context.random_key(self.seed, True), *context.salts, *self.earlier_salts, _SALT
        )

        def make(indices: Indices) -> Block:
            return Block([Dense(_kernels.random_at_each(key, indices))], len(indices))

        return Rows(ENDLESS, make)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given}

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), np.uint64)

    def cardinality(self, of: CountOf) -> int:
        return INFINITE_CARDINALITY

    def notes(self, options: Options) -> list[str]:
        return ["a random key for each position"]

    def salt(self) -> int:
        return _SALT


@node("WithKeys", op="random_map", drains=Drains.ALWAYS, work=Work.BOOKKEEPING)
class Keyed(Zip):
    """Pairs each element with the key of its position."""

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose  # since it passes each of the first input's blocks on whole

    def ordering(self) -> None:
        return None

    def notes(self, options: Options) -> list[str]:
        return ["pairs each element with its key"]


@stored("WithGenerator")
@dataclass(frozen=True)
class _WithGenerator:
    function: Callable[..., Any]

    def __call__(self, element: Any, key: np.uint64) -> Any:
        bits = np.random.PCG64(_seeds_type()(int(key)))
        return call_unpacked(self.function, element, np.random.Generator(bits))


@functools.cache
def _seeds_type() -> Any:
    """The class of seed sequences, made on first use since numpy.random is slow to import."""

    class Seeds(np.random.bit_generator.ISpawnableSeedSequence):
        """Seeds a generator from a key, several times as fast as `SeedSequence` does."""

        def __init__(self, key: int) -> None:
            self._key = key
            self._spawner: Any = None

        def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
            return _kernels.random_at_each(self._key, np.arange(n_words)).astype(dtype, copy=False)

        def spawn(self, n_children: int) -> Any:
            self._spawner = self._spawner or np.random.SeedSequence(self._key)
            return self._spawner.spawn(n_children)

        def __reduce__(self) -> tuple[Any, ...]:
            return np.random.SeedSequence, (self._key,)

    return Seeds
