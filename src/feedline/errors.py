"""The errors that feedline raises."""


class FeedlineError(Exception):
    """The base of feedline's own errors."""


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
        self.path = path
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
        self.path = path
        self.record = record


class StateError(FeedlineError):
    """A state cannot be loaded into this pipeline."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker process or a Ray actor was lost, and doing its work again did not help."""


def mark_as_loss(error: Exception) -> None:
    """Says that this error fills one position, but stands for any number of elements."""
    vars(error)["_is_loss"] = True


def is_loss(error: Exception) -> bool:
    return "_is_loss" in vars(error)


def add_label(error: Exception, label: str | None) -> None:
    """Puts `label`, if there is one, before the message of an error of feedline's own making."""
    if label:
        error.args = (f"{label}: {error}",)
