"""Pickles exceptions for another process, with their types, attributes, causes and tracebacks."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import tblib

from feedline.errors import builtin_base
from feedline.formats.pickles import ClassKeepingPickler


def reduce_error(error: BaseException) -> Any:
    """Returns what `__reduce__` would, but works for every exception."""
    frames = error.__traceback__ and tblib.Traceback(error.__traceback__).as_dict()
    links = {
        name: link
        for name in ("__cause__", "__context__", "__suppress_context__")
        if (link := getattr(error, name)) is not error
    }
    return _restore, (_dump(error), frames, links)


def _restore(data: bytes, frames: Any, links: dict[str, Any]) -> BaseException:
    error = _load(data)
    for name, link in links.items():
        object.__setattr__(error, name, link)  # which even a frozen dataclass allows
    return error.with_traceback(frames and tblib.Traceback.from_dict(frames).as_traceback())


def _dump(error: BaseException) -> bytes:
    """Pickles the error by the first recipe whose result loads, or else as a RuntimeError."""
    for recipe in (_by_own_reduce, _by_parts, _by_sound_parts):
        with contextlib.suppress(Exception):
            data = ClassKeepingPickler().dumps(recipe(error))
            _load(data)
            return data
    text = f"{type(error).__name__}: {error}"
    notes = {"__notes__": getattr(error, "__notes__", [])}
    return pickle.dumps((RuntimeError, (text,), notes))


def _load(data: bytes) -> BaseException:
    make, arguments, attributes = pickle.loads(data)
    error: BaseException = make(*arguments)
    for name, value in attributes.items():
        object.__setattr__(error, name, value)
    return error


def _by_own_reduce(error: BaseException) -> Any:
    if type(error).__reduce__ is builtin_base(type(error)).__reduce__:
        raise TypeError("the default calls the constructor, which may take other arguments")
    return pickle.loads, (ClassKeepingPickler().dumps(error),), vars(error)


def _by_parts(error: BaseException, keep: Callable[[Any], Any] = lambda part: part) -> Any:
    kind = type(error)
    reduced: Any = builtin_base(kind).__reduce__(error)
    _, arguments, *state = reduced
    slots = object.__getstate__(error)
    attributes = {**vars(error), **dict(*state), **(slots[1] if type(slots) is tuple else {})}
    return (
        _without_constructor,
        (kind, tuple(map(keep, arguments))),
        {name: keep(value) for name, value in attributes.items()},
    )


def _by_sound_parts(error: BaseException) -> Any:
    def keep(part: Any) -> Any:
        try:
            pickle.loads(ClassKeepingPickler().dumps(part))
        except Exception:
            return repr(part)
        return part

    return _by_parts(error, keep)


def _without_constructor(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    base = builtin_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error
