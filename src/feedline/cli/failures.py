"""Turns exceptions into exit statuses, and into messages for someone at a shell."""

from __future__ import annotations

from typing import Any, NamedTuple

from feedline.errors import Cure, DataLossError, Explanation, ParseError, StateError, explanation_of

OK, DAMAGED, MISUSED = 0, 1, 2

# What the command line says in place of each cure that is worded for Python. None says nothing.
SHELL_CURES: dict[str, str | None] = {
    Cure.RESTORE_OR_IGNORE: None,
    Cure.COPY_OR_IGNORE_COUNTS: None,
    Cure.READ_UNCOUNTED: "or name those files in place of the folder",
    Cure.TAKE_AS_UTF8: None,
    Cure.READ_AS_TFRECORDS: None,
    Cure.GIVE_ENCODING: "convert the file to UTF-8",
    Cure.GIVE_ELEMENT_SPEC: None,
    Cure.CHECK_STORAGE_OPTIONS: "check your credentials, or --storage-option",
    Cure.RETRY_LONGER: "to keep trying for longer, pass --storage-option retry_seconds=600",
    Cure.OPEN_ONE_OF: "name one of",
}


class Misuse(Exception):
    """The command cannot do what was asked. The message says what to do instead."""


class Failure(NamedTuple):
    """An error as the command line reports it."""

    explanation: Explanation
    path: str | None
    offset: int | None
    record: int | None
    tensor: str | None

    @property
    def message(self) -> str:
        return str(self.explanation)

    @property
    def message_without_place(self) -> str:
        return str(self.explanation._replace(place=""))

    def to_json(self) -> dict[str, Any]:
        place = {"path": self.path, "offset": self.offset, "record": self.record}
        return {"message": self.message, **place, "tensor": self.tensor}


def is_damage(error: Exception) -> bool:
    return isinstance(error, DataLossError | ParseError | StateError)


def status_of(error: Exception) -> int:
    return DAMAGED if is_damage(error) else MISUSED


def describe(error: Exception, tensor: str | None = None) -> Failure:
    place = vars(error) if is_damage(error) else {"path": getattr(error, "filename", None)}
    path, offset, record = map(place.get, ("path", "offset", "record"))
    return Failure(_explain(error), path, offset, record, tensor)


def nothing_written(damage: Exception) -> DataLossError:
    """The error with which `convert` stops at `damage`. It suggests --skip-damaged."""
    failure = describe(damage)
    cure = "Nothing was written; --skip-damaged keeps what is sound"
    message = f"{failure.message.rstrip('.')}. {cure}."
    return DataLossError(message, failure.path, failure.offset, failure.record)


def _explain(error: Exception) -> Explanation:
    if hasattr(error, "format_message"):  # typer's usage error, whose class differs by version
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "feedline"
        return Explanation(error.format_message().rstrip("."), (f"See `{command} --help`",), ".")
    if isinstance(error, MemoryError):
        return Explanation("there is not enough memory")
    if isinstance(error, OSError) and error.strerror:
        return Explanation(error.strerror, labels=(repr(error.filename),) if error.filename else ())
    explanation = explanation_of(error)
    cures = tuple(filter(None, (SHELL_CURES.get(cure, cure) for cure in explanation.cures)))
    is_expected = is_damage(error) or isinstance(error, Misuse | OSError | ImportError | ValueError)
    kind = () if is_expected else (type(error).__name__,)
    return explanation._replace(cures=cures, labels=(*kind, *explanation.labels))
