"""Running all the ranks of a job in one process."""

import itertools

import numpy as np
from common import through_json

import feedline as fl


def rows_of(batch):
    """A batch as a list of its rows, as plain data. A masked row is None."""
    if isinstance(batch, tuple):
        return [
            row if real else None for row, real in zip(rows_of(batch[0]), batch[1], strict=True)
        ]
    return np.asarray(batch["tokens"] if isinstance(batch, dict) else batch).tolist()


class Job:
    """The iterators of all ranks. `build` makes a dataset of a rank and a world size."""

    def __init__(self, build, world_size, state=None, allow_changes=False):
        self.ranks = [build(rank, world_size).iterator(0) for rank in range(world_size)]
        states = state if isinstance(state, list) else [state] * world_size
        for iterator, own in zip(self.ranks, states, strict=True):
            if own is not None:
                iterator.load_state_dict(through_json(own), allow_changes=allow_changes)

    def steps(self, count=None):
        """The next global batches. All ranks must have equally many."""
        by_rank = [list(map(rows_of, itertools.islice(each, count))) for each in self.ranks]
        return [list(itertools.chain(*step)) for step in zip(*by_rank, strict=True)]

    def states(self):
        return [through_json(each.state_dict()) for each in self.ranks]

    def merged(self):
        return through_json(fl.merge_states(self.states()))
