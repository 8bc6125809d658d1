"""Stacking elements into a batch."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.spec.arrays import is_foreign_array, object_array, to_array
from feedline.spec.dtypes import Array
from feedline.spec.nest import Path, describe_path, is_nest, rebuild
from feedline.spec.values import RaggedTensor, SparseTensor, splits_of

_PAD = "Use padded_batch or ragged_batch, or make them alike with map() first"


def stack(elements: list[Any], path: Path = ()) -> Any:
    """Stacks elements into one whose leaves have a new first axis.

    Raises ValueError if the elements do not match.
    """
    first = elements[0]
    if type(first) is dict and (stacked := _kernels.stack_dict_values(elements)) is not None:
        return {
            key: _stack_item(elements, key, path) if array is None else array
            for key, array in zip(first, stacked, strict=True)
        }
    if (array := _kernels.stack_values(elements)) is not None:
        return array
    if len(set(map(type, elements))) > 1:
        require_same(elements, _kind_of, "kind", path)
    kind = _kind_of(first)
    if kind == "dict":
        _require_same_keys(elements, path)
        return rebuild(first, [_stack_item(elements, key, path) for key in first])
    if kind == "tuple":
        require_same(elements, len, "length", path)
        return rebuild(first, [_stack_item(elements, at, path) for at in range(len(first))])
    if kind == "array":
        elements = [to_array(x) if is_foreign_array(x) else x for x in elements]
        require_same(elements, np.shape, "shape", path, _PAD)
        require_same(elements, _content_of, "type", path)
        return np.stack(elements)
    if kind == "SparseTensor":
        return _stack_sparse(elements, path)
    if kind == "RaggedTensor":
        return stack_ragged(elements, first.row_splits.dtype, path)
    return None if all(element is None for element in elements) else object_array(elements)


def stack_ragged(rows: list[Any], splits_dtype: Any, path: Path = ()) -> RaggedTensor:
    """Stacks `rows`, which are arrays or RaggedTensors, into a RaggedTensor."""
    return RaggedTensor(_join_any_rows(rows, path), splits_of(list(map(len, rows)), splits_dtype))


def _stack_item(nests: list[Any], key: Any, path: Path) -> Any:
    return stack([nest[key] for nest in nests], (*path, key))


def _kind_of(value: Any) -> str:
    if isinstance(value, bytes | str):
        return "string"
    if isinstance(value, np.ndarray | np.generic) or is_foreign_array(value):
        return "array"
    if isinstance(value, SparseTensor | RaggedTensor):
        return type(value).__name__
    if isinstance(value, tuple) and is_nest(value):
        return "tuple"
    return "dict" if isinstance(value, dict) else "object"


def _content_of(array: Array) -> str:
    """The group of dtypes that the array belongs to, such as numbers or strings.

    NumPy promotes dtypes within a group. Across groups it would turn numbers into text.
    """
    kind = array.dtype.kind
    return "numbers" if kind in "biufc" else "strings" if kind in "OSUT" else str(array.dtype)


def _stack_sparse(parts: list[SparseTensor], path: Path) -> SparseTensor:
    require_same(parts, lambda part: len(part.dense_shape), "rank", path)
    rows = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
    return SparseTensor(
        np.column_stack([rows, np.concatenate([part.indices for part in parts])]),
        join_rows([part.values for part in parts], path),
        [len(parts), *np.max([part.dense_shape for part in parts], axis=0)],
    )


def join_rows(parts: list[Array], path: Path) -> Array:
    # An empty list has no dtype of its own, and must not turn integers into floats.
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({(part.dtype, part.shape[1:]) for part in parts}) > 1:
        require_same(parts, lambda part: part.shape[1:], "inner shape", path)
        require_same(parts, _content_of, "type", path)
        return np.concatenate(parts)
    return _kernels.concatenate_rows(list(map(np.ascontiguousarray, parts)))  # recycles memory


def _join_any_rows(parts: list[Any], path: Path) -> Array | RaggedTensor:
    require_same(parts, _kind_of, "ragged rank", path)
    if not isinstance(parts[0], RaggedTensor):
        return join_rows(parts, path)
    lengths = np.concatenate([part.row_lengths() for part in parts])
    splits = splits_of(lengths, parts[0].row_splits.dtype)
    return RaggedTensor(_join_any_rows([part.values for part in parts], path), splits)


def require_same(
    values: list[Any],
    aspect: Callable[[Any], Hashable],
    what: str,
    path: Path,
    cure: str = "Make them alike with map() first",
) -> None:
    expected = aspect(values[0])
    for index, value in enumerate(values):
        if (found := aspect(value)) != expected:
            raise ValueError(
                f"cannot stack {describe_path(path)}: its {what} is {expected} in the "
                f"batch's element 0 but {found} in element {index}. {cure}"
            )


def _require_same_keys(dicts: list[Any], path: Path) -> None:
    for index, each in enumerate(dicts):
        if differing := each.keys() ^ dicts[0].keys():
            key = min(differing, key=str)
            has, lacks = (index, 0) if key in each else (0, index)
            raise ValueError(
                f"cannot stack {describe_path(path)}: the keys differ. The batch's element {has} "
                f"has {key!r}, but element {lacks} lacks it. Fill it in with map(), or filter() "
                "first"
            )
