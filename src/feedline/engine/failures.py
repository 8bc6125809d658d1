"""Handing failures to the consumer.

Raising an exception adds the consumer's frames to it, and those refer to the iterator. If a cursor
on a thread still held that exception, a dropped iterator would never be freed, nor its threads end.
So the consumer gets a copy, unless the user's code has the exception too, and could tell.
"""

import contextlib
import sys
from types import GetSetDescriptorType, MemberDescriptorType

from feedline.engine.block import Block


class NoteOnShared(str):
    """Marks an exception that the user's code refers to. Built-in ones take no weak reference."""


def references_to(error: Exception) -> int:
    return sys.getrefcount(error)


def _references_in_a_handler() -> int:
    try:
        raise Exception
    except Exception as error:
        return references_to(error)


# What `references_to` gives a handler, if nothing else refers to the exception.
UNSHARED = _references_in_a_handler()


def for_consumer(block: Block) -> Block:
    """The block as objects, with failures that no cursor or cache holds."""
    failures = block.failures and {
        at: error if _is_shared(error) else copy_error(error)
        for at, error in block.failures.items()
    }
    return Block.of(block.elements(), failures)


def _is_shared(error: Exception) -> bool:
    return any(type(note) is NoteOnShared for note in getattr(error, "__notes__", ()))


def copy_error(error: Exception) -> Exception:
    """With its traceback and cause. Unlike `copy.copy`, it calls no constructor of the user's."""
    kinds = type(error).__mro__
    builtin = next(k for k in kinds if k.__module__ == "builtins" and issubclass(k, Exception))
    try:
        copy = builtin.__new__(type(error), *error.args)
    except (TypeError, ValueError):
        return error  # only its own constructor can make one, as with an extension's types
    for kind in kinds:
        for name, field in vars(kind).items():
            if (
                isinstance(field, MemberDescriptorType | GetSetDescriptorType)
                and name != "__dict__"
            ):
                with contextlib.suppress(AttributeError):  # it is unset, or read-only
                    # The built-in fields read as None while unset, but print a None that was set.
                    if (value := field.__get__(error)) is not getattr(copy, name, field):
                        field.__set__(copy, value)
    vars(copy).update(vars(error))
    if notes := vars(error).get("__notes__"):
        vars(copy)["__notes__"] = list(notes)
    return copy
