"""Calling a user's function on elements."""

import contextlib
from collections.abc import Callable
from typing import Any

from feedline import _kernels
from feedline.engine.block import Block
from feedline.engine.workers import Scope, Stopped
from feedline.errors import StateError
from feedline.spec.arrays import list_to_array
from feedline.spec.values import RaggedTensor, SparseTensor

_adopt_last = _kernels.Adopter(list_to_array, (SparseTensor, RaggedTensor)).adopt_last


def call_on_each(
    function: Callable[..., Any], block: Block, scope: Scope, label: str, adopt: bool
) -> tuple[list[Any], dict[int, Exception]]:
    """The results, with None at failed positions, and the failures old and new.

    With `adopt`, results are made elements that the function can no longer reach, and the block is
    used up: an input that nothing else refers to can then pass through without being copied.
    """
    waiting = block.elements()
    if adopt:
        waiting.reverse()
    else:
        waiting = waiting[::-1]
    results: list[Any] = []
    failures = dict(block.failures)
    for position in range(len(waiting)):
        if scope.stopped:
            raise Stopped
        if failures and position in failures:
            waiting.pop()
            results.append(None)
            continue
        try:
            if type(waiting[-1]) is tuple:
                results.append(function(*waiting.pop()))
            else:
                results.append(function(waiting.pop()))
            if adopt:
                _adopt_last(results)
        except (MemoryError, StateError):
            raise
        except Exception as error:
            results[position:] = [None]
            failures[position] = _as_failure(error, label)
    return results, failures


def _as_failure(error: Exception, label: str) -> Exception:
    if isinstance(error, StopIteration):
        # Raised from `next()`, it would end the user's loop as if the data had run out.
        cause, error = error, RuntimeError("the function raised StopIteration")
        error.__cause__ = cause
    # The first entry is the loop above, whose frame would keep the whole block alive.
    if error.__traceback__:
        error.with_traceback(error.__traceback__.tb_next)
    note = f"Raised in feedline's operator {label}."
    if note not in getattr(error, "__notes__", ()):
        with contextlib.suppress(AttributeError):  # a frozen dataclass takes none
            error.add_note(note)
    return error
