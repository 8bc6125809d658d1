"""Making values fit a declared spec."""

import contextlib
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.compare import require_fit, require_shape
from feedline.spec.convert import describe_values
from feedline.spec.dtypes import STRING, Array, DType, dtype_name
from feedline.spec.specs import DatasetSpec, DatasetValue, NeedsData, TensorSpec, as_dense
from feedline.spec.values import RaggedTensor, SparseTensor

_NOT_DENSE = (SparseTensor, RaggedTensor, DatasetValue)


def conform(spec: Any, value: Any, lenient: bool = False) -> Any:
    """`value`, with Python's numbers and lists converted to the spec's dtypes.

    Where the spec has a tuple, a list passes for one. `lenient` follows tf.data's rules for
    generators: arrays are converted too, and a namedtuple also passes for a tuple.

    Raises:
        TypeError: The nesting, a kind or an array's dtype is wrong.
        ValueError: A shape is wrong.
    """

    def fit(path: nest.Path, wanted: Any, leaf: Any) -> Any:
        if isinstance(dense := as_dense(wanted), TensorSpec) and not isinstance(leaf, _NOT_DENSE):
            return _fit_dense(path, dense, leaf, lenient)
        try:
            require_fit(wanted, describe_values(leaf, _derived_spec), path=path)
        except NeedsData:
            if not isinstance(wanted, DatasetSpec) or nest.is_nest(leaf):
                raise nest.nesting_error(path, wanted, leaf) from None
        return leaf

    return nest.map_leaves(fit, spec, _with_tuples(spec, value, lenient))


def cast(value: Any, dtype: DType, place: str) -> Array:
    """`value` as an array of `dtype`. Floats may be rounded; nothing else may change."""
    try:
        array = to_array(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    if dtype.kind in "iu" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        array = np.array(value, object)  # NumPy makes floats of integers on both sides of 2**63
    elif dtype == STRING or array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise _cannot_hold(value, array, dtype, place)
    with contextlib.suppress(OverflowError, ValueError), np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if dtype.kind in "biu":
            kept = (converted == array).all()
        else:
            kept = (np.isfinite(converted) == np.isfinite(array)).all()
        if kept:
            return converted
    raise _cannot_hold(value, array, dtype, place)


def _cannot_hold(value: Any, array: Array, dtype: DType, place: str) -> TypeError:
    shown = repr(value) if array.size <= 8 else f"values of the dtype {dtype_name(array.dtype)}"
    return TypeError(f"{place} should be {dtype_name(dtype)}, which cannot hold {shown:.80}")


def _fit_dense(path: nest.Path, spec: TensorSpec, leaf: Any, lenient: bool) -> Any:
    is_array = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "SUT"
    if is_array and leaf.dtype == spec.dtype:
        require_shape(path, spec.shape, leaf.shape)
        return leaf
    place = nest.describe_path(path)
    # tf.data's generators may yield a tuple of numbers for a vector.
    if nest.is_nest(leaf) and not (lenient and type(leaf) is tuple and spec.shape != ()):
        raise TypeError(f"{place} should be a {spec}, but is {nest.describe(leaf)}")
    if is_foreign_array(leaf):
        return _fit_dense(path, spec, to_array(leaf), lenient)
    if is_array and not lenient:
        raise TypeError(
            f"{place} should be {dtype_name(spec.dtype)}, but is {dtype_name(leaf.dtype)}"
        )
    if spec.dtype == STRING and not (
        is_array or isinstance(leaf, list | tuple | np.ndarray | int | float | complex)
    ):
        require_shape(path, spec.shape, ())
        return leaf
    array = cast(leaf, spec.dtype, place)
    if not array.size and spec.shape and not is_array:
        with contextlib.suppress(ValueError):  # an empty list has no inner shape of its own
            array = array.reshape([size or 0 for size in spec.shape])
    require_shape(path, spec.shape, array.shape)
    return array if array.ndim else array[()]


def _with_tuples(spec: Any, value: Any, lenient: bool) -> Any:
    """`value`, with tuples where `spec` has them: for lists, and if `lenient` for namedtuples."""
    if type(spec) is tuple and (isinstance(value, list) or (lenient and isinstance(value, tuple))):
        value = tuple(value)
    if not isinstance(spec, tuple | dict):
        return value
    # Most specs are one level of arrays, and this runs for each element.
    is_flat = set(map(type, spec.values() if isinstance(spec, dict) else spec)) == {TensorSpec}
    if is_flat or nest.layout(value) != nest.layout(spec):
        return value
    items = [_with_tuples(spec[key], value[key], lenient) for key in nest.keys_of(value)]
    return nest.rebuild(value, items)


def _derived_spec(dataset: DatasetValue) -> Any:
    return dataset._derived_spec()
