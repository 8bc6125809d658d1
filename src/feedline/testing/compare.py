"""Deep comparison of elements."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.errors import StateError
from feedline.faults import is_machine_fault
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.values import RaggedTensor, SparseTensor

_NOTHING = object()


@dataclass
class Raised:
    """Stands for a failed element.

    Only the error's type is compared, since its message may hold addresses and paths.
    """

    error: Exception

    def __repr__(self) -> str:
        return f"the error {self.error!r}"


def assert_same(a: Any, b: Any) -> None:
    """Asserts that two elements, lists of elements or datasets match in nesting, dtypes and values.

    NaN matches NaN. Python's numbers count as NumPy's, and so does a list beside an array. Datasets
    are read, as epoch 0, and must end. The message names the first difference.
    """
    if difference := find_difference(a, b, "value"):
        raise AssertionError(difference)


def find_difference(a: Any, b: Any, place: str) -> str | None:
    return next(_differences(a, b, place), None)


def _differences(a: Any, b: Any, place: str) -> Iterator[str]:
    a, b = _normalize(a, b), _normalize(b, a)
    if _kind(a) != _kind(b):
        yield f"{place} is {_kind(a)} ({a!r:.100}) against {_kind(b)} ({b!r:.100})"
    elif isinstance(a, Dataset):
        with a.iterator(0) as first, b.iterator(0) as second:
            yield from _item_differences(outcomes(first), outcomes(second), place)
    elif isinstance(a, list):
        yield from _item_differences(iter(a), iter(b), place)
    elif nest.is_nest(a):
        for key in nest.keys_of(a):
            yield from _differences(a[key], b[key], f"{place}[{key!r}]")
    elif isinstance(a, SparseTensor | RaggedTensor):
        for part in a.__slots__:
            yield from _differences(getattr(a, part), getattr(b, part), f"{place}.{part}")
    elif isinstance(a, np.ndarray):
        yield from _array_differences(a, b, place)
    elif _compares_by_identity(a) and hasattr(a, "__dict__") and a is not b:
        yield from _differences(vars(a), vars(b), f"vars({place})")
    elif not isinstance(a, Raised) and a != b:
        yield f"{place} is {a!r:.200} against {b!r:.200}"


def outcomes(iterator: Any) -> Iterator[Any]:
    """Yields each element, or a `Raised` for each that failed.

    An error that comes twice at one position is raised, since the iterator is not moving on.
    """
    last_failed_at = None
    while True:
        try:
            outcome = next(iterator)
        except StopIteration:
            return
        except Exception as error:
            if isinstance(error, StateError) or is_machine_fault(error):
                raise
            state = _state_of(iterator)
            if state is not None and state == last_failed_at:
                raise
            outcome, last_failed_at = Raised(error), state
        yield outcome


def _state_of(iterator: Any) -> Any:
    with contextlib.suppress(StateError):
        return iterator.state_dict()


def _item_differences(a: Iterator[Any], b: Iterator[Any], place: str) -> Iterator[str]:
    for index, (one, other) in enumerate(itertools.zip_longest(a, b, fillvalue=_NOTHING)):
        if one is _NOTHING or other is _NOTHING:
            shorter = "first" if one is _NOTHING else "second"
            yield f"{place} differs in length: the {shorter} ends after {index} items"
        else:
            yield from _differences(one, other, f"{place}[{index}]")


def _array_differences(a: Any, b: Any, place: str) -> Iterator[str]:
    if a.dtype != b.dtype:
        yield f"{place} has the dtype {a.dtype} against {b.dtype}"
    elif a.shape != b.shape:
        yield f"{place} has the shape {a.shape} against {b.shape}"
    elif a.dtype == object:
        for index in np.ndindex(a.shape):
            yield from _differences(a[index], b[index], f"{place}{list(index) or ''}")
    else:
        for at in np.argwhere((a != b) & ((a == a) | (b == b)))[:1].tolist():
            yield f"{place}{at or ''} is {a[tuple(at)]} against {b[tuple(at)]}"


def _compares_by_identity(value: Any) -> bool:
    return not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _normalize(value: Any, other: Any) -> Any:
    if isinstance(value, bytes | str) or (isinstance(value, int) and value.bit_length() > 63):
        return value
    if isinstance(value, int | float | complex | np.generic) or is_foreign_array(value):
        return to_array(value)
    return to_array(value) if isinstance(value, list) and isinstance(other, np.ndarray) else value


def _kind(value: Any) -> str:
    if nest.is_nest(value):
        return nest.describe(value)
    if isinstance(value, Raised):
        return f"a raised {type(value.error).__name__}"
    if isinstance(value, Dataset | np.ndarray):
        return "a dataset" if isinstance(value, Dataset) else "an array"
    return f"a {type(value).__name__}"
