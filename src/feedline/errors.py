"""The errors that feedline raises, and the fields from which their messages are built.

The fields live in an exception's `__dict__`. So built-in types can have them too, and they survive
copying and pickling.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from feedline.redaction import redact, redact_path

_Error = TypeVar("_Error", bound=Exception)

# Keys in an exception's `__dict__`, which users' pickles hold.
_EXPLANATION = "_explanation"
_IS_LOSS = "_is_loss"


class FeedlineError(Exception):
    """The base of feedline's own errors."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(each) if isinstance(each, str) else each for each in args))


class DataLossError(FeedlineError):
    """A file is damaged, cut short, or not of the expected kind.

    Attributes:
        path: The file.
        offset: Where the record starts, in uncompressed bytes.
        record: The record's number in the file, from 0.
    """

    def __init__(
        self,
        message: str,
        path: str | None = None,
        offset: int | None = None,
        record: int | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path and redact_path(path)
        self.offset = offset
        self.record = record


class ParseError(FeedlineError, ValueError):
    """A record does not hold what was asked for.

    Attributes:
        feature: The feature's name, or None if the record is no Example.
        path: The record's file, where that is known.
        record: The record's number in that file, from 0.
    """

    def __init__(
        self,
        message: str,
        feature: str | None = None,
        path: str | None = None,
        record: int | None = None,
    ) -> None:
        super().__init__(message)
        self.feature = feature
        self.path = path and redact_path(path)
        self.record = record


class StateError(FeedlineError):
    """A state cannot be loaded into this pipeline."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker process or a Ray actor was lost, and doing its work again did not help."""


class Cure(enum.StrEnum):
    """The cures that are worded for Python. `cli/failures.py` has the shell's words for each."""

    RESTORE_OR_IGNORE = "Restore the file, or go on without the damaged part by ignore_errors()"
    COPY_OR_IGNORE_COUNTS = "Copy the shard again, or pass check_counts=False to read what is there"
    READ_UNCOUNTED = "or pass check_counts=False to read those files as they are"
    TAKE_AS_UTF8 = "To take its bytes as they are, pass encoding='utf-8'"
    READ_AS_TFRECORDS = "read it with TFRecordDataset"
    GIVE_ENCODING = "give the reader the file's encoding="
    GIVE_ELEMENT_SPEC = "pass element_spec"
    CHECK_STORAGE_OPTIONS = "check storage_options"
    RETRY_LONGER = "to keep trying for longer, raise retry_seconds in storage_options"
    OPEN_ONE_OF = "open one of"


class Explanation(NamedTuple):
    """The fields of an error's message. `str` joins them, as in "label: place: problem; cure".

    Attributes:
        problem: What is wrong, with no full stop.
        cures: What to do: each a `Cure`, or text that suits the command line too. A cure with a
            capital starts a sentence, and any other follows a semicolon.
        ending: What follows the cures: a full stop, or the names for `Cure.OPEN_ONE_OF`.
        place: The error's `path`, `offset` and `record` in words, which a table can leave out.
        labels: What `add_label` has put in front, the outermost first.
    """

    problem: str
    cures: tuple[str, ...] = ()
    ending: str = ""
    place: str = ""
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        start = "".join(f"{part}: " for part in (*self.labels, self.place) if part)
        cures = "".join(f". {cure}" if cure[0].isupper() else f"; {cure}" for cure in self.cures)
        return redact(start + self.problem + cures + self.ending)


def make_error(kind: Callable[..., _Error], explanation: Explanation, *details: Any) -> _Error:
    """Returns `kind(message, *details)`, which keeps the fields of its message."""
    error = kind(str(explanation), *details)
    vars(error)[_EXPLANATION] = explanation
    return error


def explanation_of(error: Exception) -> Explanation:
    """The fields of any error's message.

    The whole message is the `problem` if the error has no fields, or its `args` were changed since.
    """
    message = str(error)
    kept: Explanation | None = vars(error).get(_EXPLANATION)
    return kept if kept and str(kept) == message else Explanation(message)


def add_label(error: Exception, label: str | None) -> None:
    """Puts `label`, if there is one, before the message of an error that feedline raised."""
    if label:
        old = explanation_of(error)
        new = vars(error)[_EXPLANATION] = old._replace(labels=(label, *old.labels))
        error.args = (str(new),)  # from which the built-in types print


def mark_as_loss(error: Exception) -> None:
    """Records that the error fills one position, but stands for any number of lost elements."""
    vars(error)[_IS_LOSS] = True


def is_loss(error: Exception) -> bool:
    return _IS_LOSS in vars(error)


def builtin_base(kind: type[BaseException]) -> type[BaseException]:
    """The nearest built-in exception class, whose `__new__` runs no constructor of the user's."""
    bases = (base for base in kind.__mro__ if base.__module__ == "builtins")
    return next(base for base in bases if issubclass(base, BaseException))
