"""From exceptions to exit statuses, and to words for someone at a shell."""

from __future__ import annotations

from typing import Any, TypeAlias

from feedline.errors import DataLossError, ParseError, StateError
from feedline.formats.records.record_file import RESTORE_OR_IGNORE

OK, DAMAGED, MISUSED = 0, 1, 2

# As `--json` prints it.
Problem: TypeAlias = dict[str, Any]

# The library's cures name Python's arguments.
_REWORDED = {
    f" {RESTORE_OR_IGNORE}.": "",
    " Copy the shard again, or pass check_counts=False to read what is there.": "",
    " To take its bytes as they are, pass encoding='utf-8'.": "",
    "; pass element_spec": "",
    "; read it with TFRecordDataset": "",
    "; give the reader the file's encoding=": "; convert the file to UTF-8",
    "check storage_options": "check your credentials, or --storage-option",
    "Pass allow_code=True": "Pass --allow-code",
    "; open one of": "; name one of",
}


class Misuse(Exception):
    """The command cannot do that. The message says what to do instead."""


def is_damage(error: Exception) -> bool:
    return isinstance(error, DataLossError | ParseError | StateError)


def status_of(error: Exception) -> int:
    return DAMAGED if is_damage(error) else MISUSED


def suggest_skipping(error: Exception) -> None:
    problem = describe(error)["message"].rstrip(".")
    error.args = (f"{problem}. Nothing was written; --skip-damaged keeps what is sound.",)


def describe(error: Exception, tensor: str | None = None) -> Problem:
    message = _message_of(error)
    for old, new in _REWORDED.items():
        message = message.replace(old, new)
    place = vars(error) if is_damage(error) else {"path": getattr(error, "filename", None)}
    return {
        "message": message,
        **{key: place.get(key) for key in ("path", "offset", "record")},
        "tensor": tensor,
    }


def _message_of(error: Exception) -> str:
    if hasattr(error, "format_message"):  # the parser's, whose class differs between its versions
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "feedline"
        return f"{error.format_message().rstrip('.')}. See `{command} --help`."
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename!r}: {error.strerror}" if error.filename else error.strerror
    if is_damage(error) or isinstance(error, Misuse | OSError | ImportError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}"
