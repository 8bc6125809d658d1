"""Hashed crosses of features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.spec.arguments import checking
from feedline.spec.dtypes import Indices
from feedline.spec.lists import SparseStyle
from feedline.spec.values import RaggedTensor, SparseTensor, splits_of, trusted_ragged
from feedline.strings.values import LARGEST_ID, Rule, as_integers, as_leaf, as_texts, bounded

_TENSORFLOWS_KEY = 0xDECAFCAFFE
_FINGERPRINTS = Rule(None, 0)


def cross_hashed(
    columns: Sequence[Any],
    num_buckets: int = 0,
    hash_key: int | None = None,
    name: str | None = None,
) -> Any:
    """An int64 id for each way to pick one value from each column of a row.

    The ids are those of `tf.ragged.cross_hashed` if a column is ragged, and else those of
    `tf.sparse.cross_hashed`, which takes the sparse columns before the dense ones.

    Args:
        columns: Strings or integers, with a row for each element: RaggedTensors, SparseTensors or
            arrays, of rank 2. A vector has one value in each row, and a single value is one row.
        num_buckets: How many ids there are. With 0 they may be any int64 that is not negative.
        hash_key: A number that the hash starts from; by default, TensorFlow's.
        name: A name for this call, for errors.

    Returns:
        A RaggedTensor if a column is one, else a SparseTensor if a column is one, else an array of
        the highest rank among the columns.
    """
    with checking(name or "cross_hashed"):
        if not isinstance(columns, list | tuple) or not columns:
            raise TypeError("columns must be a list of one or more features")
        buckets = bounded(num_buckets, "num_buckets", 0) or LARGEST_ID
        leaves: list[Any] = []
        lists = []
        for number, column in enumerate(columns):
            with checking(f"column {number}"):
                leaves.append(as_leaf(column))
                lists.append(_as_lists(leaves[-1]))
        counts = [len(splits) - 1 for _, splits in lists]
        if len(set(counts)) > 1:
            raise ValueError(f"the columns must have equally many rows, but have {counts}")
        ragged = [leaf for leaf in leaves if isinstance(leaf, RaggedTensor)]
        key = _key_of(hash_key, bool(ragged))

    are_dense = [isinstance(leaf, np.ndarray) for leaf in leaves]
    if not ragged:
        lists = [lists[at] for at in np.argsort(are_dense, kind="stable")]
    ids, splits = _kernels.cross_hashes(lists, counts[0], key, buckets)
    if ragged:
        is_narrow = all(leaf.row_splits.dtype == np.int32 for leaf in ragged)
        return trusted_ragged(
            ids, splits.astype(np.int32) if is_narrow and len(ids) < 1 << 31 else splits
        )
    if not all(are_dense):
        return SparseStyle().batch(ids, splits)
    width = math.prod(leaf.shape[1] for leaf in leaves if leaf.ndim == 2)
    return ids.reshape((counts[0], width)[: max(leaf.ndim for leaf in leaves)])[()]


def _key_of(hash_key: Any, is_ragged: bool) -> int:
    if hash_key is None:
        return _TENSORFLOWS_KEY
    key = bounded(hash_key, "hash_key", -1 << 63, (1 << 64) - 1) % (1 << 64)
    return key if key or is_ragged else _TENSORFLOWS_KEY  # tf.sparse takes 0 for None


def _as_lists(leaf: Any) -> tuple[Indices, Indices]:
    """A column's integers or its strings' fingerprints, and their row splits."""
    if isinstance(leaf, RaggedTensor):
        if isinstance(leaf.values, RaggedTensor) or leaf.values.ndim != 1:
            raise ValueError("a RaggedTensor must have rank 2: a list of values in each row")
        flat, splits = leaf.values, leaf.row_splits.astype(np.int64)
    elif isinstance(leaf, SparseTensor):
        if len(leaf.shape) != 2:
            raise ValueError(f"a SparseTensor must have rank 2, not the shape {leaf.shape}")
        rows = leaf.indices[:, 0]
        if ((rows < 0) | (rows >= leaf.shape[0])).any():
            raise ValueError(f"the SparseTensor has indices outside its shape, {leaf.shape}")
        flat = leaf.values[np.argsort(rows, kind="stable")]
        splits = splits_of(np.bincount(rows, minlength=leaf.shape[0]))
    elif leaf.ndim > 2:
        raise ValueError(f"an array must have rank 2 or less, not the shape {leaf.shape}")
    else:
        count, width = (*leaf.shape, 1, 1)[:2]
        flat, splits = leaf.reshape(-1), np.arange(count + 1) * width
    if flat.dtype.kind in "iu":
        return as_integers(flat), splits
    if flat.size and flat.dtype != object:
        raise TypeError(
            f"expected strings or integers, not {flat.dtype}; put numbers in bins first"
        )
    return _FINGERPRINTS.ids_of(as_texts(flat)), splits
