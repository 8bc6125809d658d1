"""Calling a user's function on elements."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block
from feedline.engine.execute.failures import note_users_error, references_to
from feedline.errors import StateError, WorkerError
from feedline.faults import is_machine_fault
from feedline.io.errors import is_own_failure
from feedline.runtime.scope import Scope
from feedline.runtime.threads import Stopped
from feedline.spec.arrays import list_to_array
from feedline.spec.copies import unshared
from feedline.spec.values import RaggedTensor, SparseTensor

_adopt_last = _kernels.Adopter(list_to_array, (SparseTensor, RaggedTensor), unshared).adopt_last


class BlockFull(Exception):
    """A transform's outputs `done` have filled a block before it reached the inputs `rest`."""

    def __init__(self, done: Block, rest: Block) -> None:
        self.done = done
        self.rest = rest


def call_on_each(
    function: Callable[..., Any],
    block: Block | int,
    scope: Scope,
    label: str,
    adopt: bool,
    unpack: bool = True,
    finish: Callable[[Any], Any] | None = None,
    max_bytes: int = sys.maxsize,
) -> tuple[list[Any], dict[int, Exception]]:
    """The results, with None at failed positions, and the failures old and new.

    Args:
        block: The inputs, or how many calls to make without any.
        adopt: Whether to make the results elements that the function can no longer reach. The block
            is then used up, so that an input which nothing else refers to passes without a copy.
        unpack: Whether a tuple is unpacked into the function's arguments.
        finish: With `adopt`, what each result is replaced by at once.
        max_bytes: With `adopt`, how much the results may hold.

    Raises:
        BlockFull: The results have reached `max_bytes`, and inputs are left.
    """
    waiting: list[Any]
    if isinstance(block, int):
        waiting, failures = [()] * block, {}
    else:
        waiting = block.elements(views=not adopt)
        failures = dict(block.failures) if block.failures else {}
        if adopt:
            waiting.reverse()
        else:
            waiting = waiting[::-1]
    results: list[Any] = []
    unpacked = tuple if unpack else None
    for position in range(len(waiting)):
        if scope.stopped:
            raise Stopped
        if failures and position in failures:
            waiting.pop()
            results.append(None)
            continue
        try:
            if type(waiting[-1]) is unpacked:
                results.append(function(*waiting.pop()))
            else:
                results.append(function(waiting.pop()))
            if adopt:
                nbytes = _adopt_last(results)
                if finish:
                    results[-1] = finish(results[-1])
                if nbytes and (max_bytes := max_bytes - nbytes) <= 0:
                    break
        except (StateError, WorkerError):
            raise
        except Exception as error:
            is_missing_extra = isinstance(error, ImportError) and is_own_failure(error)
            if is_missing_extra or is_machine_fault(error):
                raise  # no fault of this element
            results[position:] = [None]
            references = references_to(error)
            failures[position] = _as_failure(error, label, references)
    if waiting:
        count = len(results)
        done = {at: error for at, error in failures.items() if at < count}
        later = {at - count: error for at, error in failures.items() if at >= count}
        raise BlockFull(Block.of(results, done), Block.of(waiting[::-1], later))
    return results, failures


def call_unpacked(function: Callable[..., Any], element: Any, *more: Any) -> Any:
    return function(*element, *more) if type(element) is tuple else function(element, *more)


def adopted(value: Any) -> Any:
    """`value` as an element that shares no array with it."""
    results = [value]
    _adopt_last(results)
    return results[0]


def as_verdict(value: Any) -> bool:
    if isinstance(value, (bool, np.bool_)) or (
        getattr(value, "shape", None) == () and str(getattr(value, "dtype", "")).endswith("bool")
    ):
        return bool(value)
    raise ValueError(f"the predicate must return one bool, not {_describe(value)}")


def as_integer(value: Any, what: str) -> int:
    """A function's result that must be an integer scalar."""
    if type(value) is int:
        return value
    if isinstance(value, np.integer) or (
        getattr(value, "shape", None) == () and "int" in str(getattr(value, "dtype", ""))
    ):
        return int(value)
    raise ValueError(f"{what} must be an integer scalar, not {_describe(value)}")


def as_key(value: Any) -> int:
    """The result of a function that sorts elements into groups."""
    key = value if type(value) is int else as_integer(value, "the key")
    if not -(1 << 63) <= key < 1 << 63:
        raise ValueError(f"the key {key} does not fit int64")
    return key


def _describe(value: Any) -> str:
    if not hasattr(value, "shape"):
        return type(value).__name__
    dtype = str(getattr(value, "dtype", "")).removeprefix("torch.")
    return f"{dtype} of the shape {tuple(value.shape)}"


def _as_failure(error: Exception, label: str, references: int) -> Exception:
    if isinstance(error, StopIteration):
        # Raised from `next()`, it would end the user's loop as if the data had run out.
        cause, error = error, RuntimeError("the function raised StopIteration")
        error.__cause__, references = cause, 0
    # The first entry is the loop in `call_on_each`, whose frame would keep the whole block alive.
    if error.__traceback__:
        error.with_traceback(error.__traceback__.tb_next)
    note_users_error(error, label, references)
    return error
