"""Seeds, epochs, and the keys that counter-based randomness starts from."""

import os
from typing import NamedTuple

from feedline import _kernels


class SeedAndEpoch(NamedTuple):
    """What fixes one random operator's order in one iteration."""

    seed: int
    epoch: int


class Seed:
    """A random operator's seed and epoch counter, shared by the datasets derived from it."""

    def __init__(self, given: int | None, drawn: int | None = None, next_epoch: int = 0) -> None:
        self.given = given
        if drawn is None:
            drawn = new_seed() if given is None else given
        self._drawn = drawn
        self._next_epoch = next_epoch

    def draw(self, epoch: int | None) -> SeedAndEpoch:
        """The draw for `epoch`, or for the next one if that is None."""
        if epoch is None:
            epoch = self._next_epoch
            self._next_epoch = epoch + 1
        return SeedAndEpoch(self._drawn, epoch)

    @property
    def next_epoch(self) -> int:
        return self._next_epoch

    def continue_after(self, draw: SeedAndEpoch) -> None:
        self._drawn, self._next_epoch = draw.seed, draw.epoch + 1


class FreshSeed(Seed):
    """A seed that is drawn anew for each iteration, so that even copies of a dataset differ."""

    def draw(self, epoch: int | None) -> SeedAndEpoch:
        return SeedAndEpoch(new_seed(), super().draw(epoch).epoch)


def new_seed() -> int:
    return int.from_bytes(os.urandom(6))  # 48 bits survive any JSON reader


def derive_key(key: int, *numbers: int) -> int:
    """A key that is unrelated to those for other numbers. Saved states depend on it."""
    for number in numbers:
        key = _kernels.random_at(key, number % (1 << 64))
    return key
