"""Checking what a source's methods give: columns, counts, positions and exceptions."""

import json
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Column, Dense, Lists, Objects
from feedline.engine.execute.calls import adopted
from feedline.engine.execute.failures import copy_error, note_users_error
from feedline.errors import (
    Cure,
    DataLossError,
    Explanation,
    ParseError,
    StateError,
    WorkerError,
    explanation_of,
    make_error,
)
from feedline.faults import is_machine_fault, is_network_fault
from feedline.readers.custom.api import WithErrors
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.copies import copy_element
from feedline.spec.dtypes import Array, Indices
from feedline.spec.values import RaggedTensor, rows_of


class BrokenRule(TypeError):
    """A source does not do what `feedline.extend` asks. That is no fault of any element."""


def is_element(error: Exception) -> bool:
    """Whether a source's exception is about its data, and so takes the place of an element."""
    if isinstance(error, OSError | ImportError | BrokenRule | StateError | WorkerError):
        return False
    return not (is_machine_fault(error) or is_network_fault(error))


def noted(error: Exception, where: str) -> Exception:
    """A copy of a source's own exception, with a note of where it was raised."""
    if isinstance(error, StopIteration):  # which would end the user's loop
        cause, error = error, RuntimeError("the source raised StopIteration")
        error.__cause__ = cause
    error = copy_error(error)
    note_users_error(error, where, 0)
    return error


def located(error: Exception, name: str, path: str, row: int | None) -> Exception:
    """A copy of a reader's error with its file and row. Only feedline's kinds get a new message."""
    place = repr(path) if row is None else f"row {row} of {path!r}"
    problem, cures = explanation_of(error)[:2]
    explanation = Explanation(problem.rstrip("."), cures, ".", place)
    if type(error) is ParseError:
        return make_error(ParseError, explanation, error.feature, path, row)
    if type(error) is DataLossError:
        explanation = explanation._replace(cures=cures or (Cure.RESTORE_OR_IGNORE,))
        return make_error(DataLossError, explanation, path, error.offset, row)
    return noted(error, f"{name}, at {place}")


def as_count(value: Any, method: str) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise BrokenRule(f"{method} must give a number of rows, not {value!r}")
    return operator.index(value)


def through_json(position: Any, method: str | None = None) -> Any:
    """A copy of a position, as it would come back from a state."""
    if method and position is None:
        raise BrokenRule("position must not be None after a row, since that stands for the start")
    if position is None or type(position) is int:
        return position
    try:
        return json.loads(json.dumps(position, allow_nan=False, default=operator.index))
    except (TypeError, ValueError):
        raise BrokenRule(f"position must give JSON data, not {position!r:.200}") from None


def to_block(result: Any, method: str, expected: int | None = None) -> Block:
    """A block of its own from what `method` returned, which must be `expected` rows, if given."""
    columns, errors = (
        (result.columns, result.errors) if type(result) is WithErrors else (result, {})
    )
    leaves, structure = nest.flatten(columns)
    try:
        made = _copied(list(map(_to_column, leaves)))
    except (TypeError, ValueError) as error:
        raise BrokenRule(f"{method} must return columns, but {error}") from None
    lengths = set(map(len, leaves))
    if len(lengths) != 1:
        found = [f"{nest.describe_path(path)} has {len(leaf)}" for path, leaf in _leaves(columns)]
        raise BrokenRule(
            f"{method} must return columns with equally many rows, but "
            f"{', '.join(found) or 'there is none'}"
        )
    size = lengths.pop()
    if expected not in (None, size):
        raise BrokenRule(f"{method} returned {size} rows for {expected} indices")
    if not all(0 <= at < size and isinstance(error, Exception) for at, error in errors.items()):
        raise BrokenRule(f"{method} must give an exception for each failed row, from 0 to {size}")
    failures = {int(at): error for at, error in errors.items()}
    return Block(made, size, None if structure.is_leaf() else structure, failures)


def take_apart(
    take: Callable[[Indices], Block], indices: Indices, fail: Callable[[Exception], Exception]
) -> Block:
    """`take(indices)`; where that raises, in halves, until the bad rows fail alone.

    So which rows fail does not depend on how many were asked for. `fail` is told of each exception,
    and returns it, or raises if it is no element.
    """
    try:
        return take(indices)
    except Exception as error:
        failure = fail(error)
    if len(indices) == 1:
        return Block.of_outcomes([failure])
    return concatenate([take_apart(take, half, fail) for half in np.array_split(indices, 2)])


def _leaves(columns: Any) -> list[tuple[nest.Path, Any]]:
    return [(path, leaf) for path, leaf in nest.leaves_of(columns) if leaf is not None]


def _to_column(leaf: Any) -> Column:
    if type(leaf) is list:
        is_plain = set(map(type, leaf)) <= {bytes, str}
        return Objects(leaf.copy() if is_plain else list(map(adopted, leaf)))
    if isinstance(leaf, RaggedTensor):
        if isinstance(leaf.values, RaggedTensor):
            return Objects(rows_of(copy_element(leaf)))
        lists = Lists.of(leaf)
        return Lists(_plain(lists.values), lists.splits.copy(), lists.style)
    array = to_array(leaf) if is_foreign_array(leaf) else leaf
    if not isinstance(array, np.ndarray) or not array.ndim:
        raise TypeError(f"{leaf!r:.60} is no array of rows, list or RaggedTensor")
    return Dense(_plain(array))


def _plain(array: Array) -> Array:
    """The same values in the form that kernels take."""
    if array.dtype.kind in "SUT":
        return array.astype(object, order="C")
    if type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _copied(columns: list[Column]) -> list[Column]:
    """Gives the columns arrays of their own, with one wait for the GIL for them all."""
    dense = [column for column in columns if isinstance(column, Dense)]
    lists = [column for column in columns if isinstance(column, Lists)]
    arrays = [*(column.array for column in dense), *(column.values for column in lists)]
    copies = iter(_kernels.copy_arrays(arrays))
    for column in dense:
        column.array = next(copies)
    for each in lists:
        each.values = next(copies)
    return columns
