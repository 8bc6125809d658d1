"""The arithmetic of indexing ragged values: from a key to the positions that it selects."""

import operator
from typing import Any

import numpy as np

from feedline.spec.dtypes import Array


def keys_by_axis(key: Any, rank: int) -> list[int | slice]:
    """The integers and slices in `key`, with a `...` spelled out."""
    keys = list(key) if isinstance(key, tuple) else [key]
    for at, each in enumerate(keys):
        if each is ...:
            keys[at : at + 1] = [slice(None)] * (rank + 1 - len(keys))
            break
    if len(keys) > rank:
        raise IndexError(f"a RaggedTensor of {rank} axes cannot take {len(keys)} indices")
    return [each if isinstance(each, slice) else _as_index(each) for each in keys]


def slice_runs(lengths: Array, key: slice) -> tuple[Array, Array, int]:
    """For rows of these lengths: where `key` starts in each, how many it takes, and its step."""
    # Python's own rules apply, and are asked once for each distinct length.
    distinct, places = np.unique(lengths, return_inverse=True)
    runs = [range(length)[key] for length in distinct.tolist()]
    starts = np.array([run.start for run in runs], np.int64)
    counts = np.array([len(run) for run in runs], np.int64)
    step = key.indices(0)[2]
    return starts[places], counts[places], step if counts.max(initial=0) > 1 else 1


def run_positions(starts: Array, counts: Array, step: int = 1) -> Array:
    """`starts[i] + step * arange(counts[i])` for each i, end to end."""
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    positions: Array = np.repeat(starts, counts) + step * within
    return positions


def _as_index(key: Any) -> int:
    try:
        if not isinstance(key, bool):
            return operator.index(key)
    except TypeError:
        pass
    raise TypeError(
        f"a RaggedTensor takes integers, slices and one ... as indices, not {key!r:.80}; for "
        "anything else, index its to_dense() or its values"
    )
