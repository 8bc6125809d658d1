"""Counting and logging the errors that a pipeline goes on after."""

import logging

from feedline.engine.plan.context import Status

_logger = logging.getLogger("feedline")
_ERRORS_LOGGED = 5


def note_ignored(error: Exception, status: Status, label: str, verb: str, log_all: bool) -> None:
    """Counts an error, and logs the first few. `verb` is what `label` did, such as "dropped"."""
    if status.restoring:
        return
    status.errors_ignored = count = status.errors_ignored + 1
    if log_all or count <= _ERRORS_LOGGED:
        last = count == _ERRORS_LOGGED and not log_all
        more = " (further errors are only counted, in Iterator.errors_ignored)" if last else ""
        _logger.warning("%s %s %s: %s%s", label, verb, type(error).__name__, error, more)
    elif str(count).rstrip("0") == "1":
        _logger.warning("%s: %d errors have been %s so far", label, count, verb)
