"""`Step`, the base of what `map_fields` applies to a field, and `Chain`, which runs steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from feedline._kernels import Recycler
from feedline.engine.data.columns import Column, Objects
from feedline.errors import ParseError
from feedline.formats.example.parse_errors import Origin
from feedline.runtime.sharing import WorkSharing
from feedline.spec.dtypes import Array


class Fault(NamedTuple):
    """Why steps failed on one row, and the record that the value came from, if that is known."""

    text: str
    origin: Origin | None = None
    kind: type[Exception] = ParseError


Faults: TypeAlias = dict[int, Fault]
Later: TypeAlias = dict[Callable[[list[Any]], None], list[Any]]


@dataclass
class Job:
    """What a chain needs for one column, besides the column.

    Attributes:
        rows: How many rows the column has.
        failed: The rows that failed earlier. They hold any filler, and need no result.
        keys: A uint64 for each row, from which random steps draw.
        shares_draws: Whether all the values in a row get the same draws.
        is_fused: Whether several steps may run as one pass. The results must be the same.
        sharing: The threads that may help with the work.
        memory: Where to get large outputs from, so that their pages are used again.
        later: The tasks that `put_off` has collected for each kernel. The jobs of a block share it.
        shared: Where chains keep work that another field of the same block may use again.
    """

    rows: int
    failed: Collection[int] = ()
    keys: Array | None = None
    shares_draws: bool = False
    is_fused: bool = False
    sharing: WorkSharing = field(default_factory=WorkSharing)
    memory: Recycler = field(default_factory=Recycler)
    later: Later | None = None
    shared: dict[Any, Any] = field(default_factory=dict)

    def put_off(self, kernel: Callable[[list[Any]], None], task: Any) -> None:
        """Has `kernel` do `task`, which only fills arrays, before the block is given out.

        It gets all the fields' tasks in one call, since each return may wait for the GIL.
        """
        if self.later is None:
            kernel([task])
        else:
            self.later.setdefault(kernel, []).append(task)


class Chain(ABC):
    """The steps of one field, ready to run. Threads share it.

    Each family of steps has a subclass, which writes `spec` and `apply`. Its constructor raises
    ValueError if the steps cannot follow each other.
    """

    # Whether each value takes much work and may give a much larger result, as an image does.
    is_heavy: ClassVar[bool] = False
    # Whether steps of another family may follow its first, which it then hands its results to.
    precedes_others: ClassVar[bool] = False

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)

    @property
    def reads_strings(self) -> bool:
        """Whether the input is strings, which a parser can then leave in their records."""
        return True

    @property
    def hash_buckets(self) -> int | None:
        """The number of buckets, if the steps only hash strings, which a parser can do too."""
        return None

    @abstractmethod
    def spec(self, leaf: Any) -> Any:
        """The spec of the results. Raises TypeError or ValueError if no such leaf can work."""

    @abstractmethod
    def apply(self, column: Column, job: Job) -> tuple[Column, Faults]:
        """The results, with filler in the rows that failed, and the faults of those rows."""

    def caveat(self) -> str | None:
        """What `Iterator.stats` says if these steps run in a slow way in this installation."""
        return None


class Step(ABC):
    """A frozen value that says how to change one field. `Dataset.map_fields` applies it."""

    # Whether the step draws random numbers. `map_fields` then needs a seed, and a call an `rng`.
    _is_random: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def _chain_type() -> type[Chain]:
        """The class that runs this family of steps."""

    def __call__(self, value: Any, rng: Any = None) -> Any:
        """Applies the step to one value, which may have leading axes.

        A random step needs `rng`, a `np.random.Generator` such as `random_map` gives.
        """
        name, job = type(self).__name__, Job(1)
        if self._is_random:
            if not isinstance(rng, np.random.Generator):
                raise TypeError(f"{name} is random, so rng must be a np.random.Generator: {rng!r}")
            job.keys = rng.integers(1 << 64, size=1, dtype=np.uint64)
        if (chain := vars(self).get("_chain")) is None:
            chain = vars(self)["_chain"] = chain_of([self])
        column, faults = chain.apply(Objects([value]), job)
        if faults:
            raise faults[0].kind(f"{name}: {faults[0].text}")
        return column.rows()[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chain"}


def chain_of(steps: Sequence[Step]) -> Chain:
    kind = steps[0]._chain_type()
    for step in () if kind.precedes_others else steps:
        if step._chain_type() is not kind:
            raise TypeError(f"{type(step).__name__} cannot follow {type(steps[0]).__name__}")
    return kind(steps)
