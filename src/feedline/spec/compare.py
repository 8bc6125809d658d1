"""Comparing specs."""

from typing import Any

from feedline.spec import nest
from feedline.spec.specs import (
    DatasetSpec,
    RaggedTensorSpec,
    Shape,
    TensorSpec,
    as_dense,
    is_ragged_row,
    to_spec,
)


def is_assignable(target: Any, source: Any) -> bool:
    """Whether every value that fits `source` also fits `target`. Both go through `to_spec`.

    The nesting, kinds and dtypes must be the same, and each of the target's dimensions either the
    source's or None.
    """
    target, source = to_spec(target), to_spec(source)
    try:
        require_fit(target, source, exact=True)
    except (TypeError, ValueError):
        return False
    return True


def require_fit(target: Any, source: Any, exact: bool = False, path: nest.Path = ()) -> None:
    """Raises TypeError, or ValueError for a shape, if `source`'s values do not fit `target`.

    Unless `exact`, a dimension that `source` does not know may fit.
    """

    def check(path: nest.Path, wanted: Any, found: Any) -> None:
        _require_same_kind(path, wanted, found)
        if isinstance(wanted, DatasetSpec):
            require_fit(wanted.element_spec, found.element_spec, exact, path)
        else:
            require_shape(path, wanted.shape, found.shape, exact)

    nest.map_leaves(check, target, source, path=path)


def require_shape(path: nest.Path, wanted: Shape, found: Shape, exact: bool = False) -> None:
    if wanted is None or wanted == found or (found is None and not exact):
        return
    if (
        found is None
        or len(wanted) != len(found)
        or any(
            size not in (None, other) and (exact or other is not None)
            for size, other in zip(wanted, found, strict=True)
        )
    ):
        raise ValueError(
            f"{nest.describe_path(path)} should have the shape {wanted}, but has {found}"
        )


def common_spec(first: Any, second: Any, path: nest.Path = ()) -> Any:
    """The most exact spec that the values of both `first` and `second` fit.

    Raises TypeError if the two differ in more than their shapes.
    """

    def merge(path: nest.Path, one: Any, other: Any) -> Any:
        if one == other:
            return one
        _require_same_kind(path, one, other)
        if isinstance(one, DatasetSpec):
            return DatasetSpec(common_spec(one.element_spec, other.element_spec, path))
        shape = common_shape(one.shape, other.shape)
        if not shape:
            return as_dense(one).with_shape(shape)
        return (other if is_ragged_row(other) else one).with_shape(shape)

    return nest.map_leaves(merge, first, second, path=path)


def common_shape(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _require_same_kind(path: nest.Path, wanted: Any, found: Any) -> None:
    if nest.is_nest(found):
        raise TypeError(
            f"{nest.describe_path(path)} should be a {wanted}, but is {nest.describe(found)}"
        )
    if _kind_of(wanted) != _kind_of(found):
        raise TypeError(f"{nest.describe_path(path)} should be a {wanted}, but is a {found}")


def _kind_of(spec: Any) -> tuple[Any, ...]:
    if isinstance(spec, RaggedTensorSpec):
        if spec.ragged_rank:
            return RaggedTensorSpec, spec.dtype, spec.ragged_rank, spec.row_splits_dtype
        return TensorSpec, spec.dtype
    return (DatasetSpec,) if isinstance(spec, DatasetSpec) else (type(spec), spec.dtype)
