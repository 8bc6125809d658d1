"""Handing failures to the consumer.

Raising an exception adds the consumer's frames to it, and those refer to the iterator. If a cursor
on a thread still held that exception, a dropped iterator would never be freed, nor its threads end.
So the consumer gets a copy, unless the user's code has the exception too, and could tell.
"""

import contextlib
import sys
import traceback
import weakref
from types import GetSetDescriptorType, MemberDescriptorType

from feedline.engine.data.block import Block
from feedline.errors import builtin_base

_NOTE = "Raised in feedline's operator "
# A key in the `__dict__` of a user's exception to which only feedline refers. Copies lack the key.
_MAY_BE_COPIED = "_feedline_may_copy"


def references_to(error: Exception) -> int:
    return sys.getrefcount(error)


def _references_in_a_handler() -> int:
    try:
        raise Exception
    except Exception as error:
        return references_to(error)


# What `references_to` gives a handler, if nothing else refers to the exception.
_UNSHARED = _references_in_a_handler()


def note_users_error(error: Exception, label: str, references: int) -> None:
    """Adds a note that names the operator, and records whether the error may be copied.

    `references` is what `references_to` gave in the handler that caught the error.
    """
    others = references - _UNSHARED
    if weakref.getweakrefcount(error) or (others > 0 and others > _locals_that_are(error)):
        vars(error).pop(_MAY_BE_COPIED, None)
    else:
        vars(error)[_MAY_BE_COPIED] = True
    if (note := f"{_NOTE}{label}.") not in _notes_of(error):
        with contextlib.suppress(Exception):  # a frozen dataclass takes none
            error.add_note(note)


def for_consumer(block: Block) -> Block:
    """Returns the block as Python objects, with failures that no cursor or cache holds."""
    failures = block.failures and {
        at: copy_error(error) if _may_be_copied(error) else error
        for at, error in block.failures.items()
    }
    return Block.of(block.elements(), failures)


def _locals_that_are(error: Exception) -> int:
    """Counts the locals in its traceback that hold `error`, as after `e = KeyError(); raise e`."""
    frames = {frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    return sum(
        frame.f_locals.get(name) is error
        for frame in frames
        for name in frame.f_code.co_varnames
        if name not in frame.f_code.co_cellvars
    )


def _notes_of(error: Exception) -> list[str]:
    return list(vars(error).get("__notes__", ()))


def _may_be_copied(error: Exception) -> bool:
    is_own_kind = type(error).__module__.partition(".")[0] in ("builtins", "feedline")
    is_own = is_own_kind and not any(str(note).startswith(_NOTE) for note in _notes_of(error))
    return is_own or _MAY_BE_COPIED in vars(error)


def copy_error(error: Exception) -> Exception:
    """Copies an error with its traceback and cause, without calling a constructor of the user's."""
    try:
        copy: Exception = builtin_base(type(error)).__new__(type(error), *error.args)
    except (TypeError, ValueError):
        vars(error).pop(_MAY_BE_COPIED, None)
        return error  # only its own constructor can make one, as with an extension's types
    for kind in type(error).__mro__:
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
    vars(copy).pop(_MAY_BE_COPIED, None)
    if notes := _notes_of(error):
        vars(copy)["__notes__"] = notes
    return copy
