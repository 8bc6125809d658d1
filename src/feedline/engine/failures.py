"""Handing failures to the consumer.

Raising an exception adds the consumer's frames to it, and those refer to the iterator. If a cursor
on a thread still held that exception, a dropped iterator would never be freed, nor its threads end.
So the consumer gets a copy.
"""

import contextlib
from types import GetSetDescriptorType, MemberDescriptorType

from feedline.engine.block import Block


def for_consumer(block: Block) -> Block:
    """The block as objects, with failures that no cursor or cache holds."""
    failures = block.failures and {at: copy_error(error) for at, error in block.failures.items()}
    return Block.of(block.elements(), failures)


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
