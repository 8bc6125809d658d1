"""Checks of the arguments that public functions share."""

import operator
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from feedline.errors import add_label

_Function = TypeVar("_Function", bound=Callable[..., Any])


class checking:
    """A context that puts `label` before the message of a TypeError or ValueError raised in it.

    It is a class for speed: an `interleave` builds a dataset for each element, and `contextmanager`
    would be a good part of that cost.
    """

    def __init__(self, label: str) -> None:
        self._label = label

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (TypeError, ValueError)):
            add_label(error, self._label)


def integer(value: Any, what: str, minimum: int | None = None) -> int:
    """`value` as a Python int. `what` names the argument in errors."""
    if isinstance(value, (bool, np.bool_)) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{what} must be at least {minimum}, not {number}")
    return number


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool | np.bool_) and value not in (0, 1):
        raise TypeError(f"{what} must be True or False, not {value!r}")
    return bool(value)


def choice(value: Any, what: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def function(value: _Function, what: str) -> _Function:
    if not callable(value):
        raise TypeError(f"{what} must be a function, not {value!r}")
    return value


def tensorflow_classes(kind: type) -> list[str]:
    """The names of TensorFlow's classes among a class and its bases. It imports nothing."""
    return [each.__name__ for each in kind.__mro__ if each.__module__.startswith("tensorflow.")]
