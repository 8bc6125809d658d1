"""The base of the public writers."""

import contextlib
import os
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import TracebackType
from typing import Self

from feedline.io.atomic import AtomicFile
from feedline.redaction import redact_path


class FileWriter(ABC):
    """A writer whose file appears whole at its end, or not at all.

    A subclass writes `_leave` and `_complete`, and a public method that calls `_end`. It writes to
    the file inside `with self._lock, self._writing()`. It gets the `with` protocol, a warning if it
    is never ended, and the refusal of writes after a failure or a fork.
    """

    _ENDED = "closed"
    _file: AtomicFile | None = None

    def __init__(self, path: str, file: AtomicFile) -> None:
        self._path = redact_path(path)
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._file = file

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self._leave()
        else:
            self._discard()

    def __del__(self) -> None:
        if self._file and self._pid == os.getpid():
            self._discard()
            warnings.warn(
                f"{self._path!r} was not written, because its {type(self).__name__} was never "
                f"{self._ENDED}; use it in a `with` block",
                RuntimeWarning,
                stacklevel=1,
            )

    @abstractmethod
    def _leave(self) -> None:
        """Calls the public method that ends the writer, which a user's subclass may extend."""

    @abstractmethod
    def _complete(self, file: AtomicFile) -> None:
        """Writes what is left, and commits."""

    def _end(self) -> None:
        with self._lock:
            if self._file or self._failure:
                with self._writing() as file:
                    self._complete(file)
                    self._file = None

    def _check_open(self) -> AtomicFile:
        if self._failure:
            raise OSError(f"{self._path!r} was not written: a write failed") from self._failure
        if not self._file:
            raise ValueError(f"the {type(self).__name__} for {self._path!r} is {self._ENDED}")
        if self._pid != os.getpid():
            raise RuntimeError(
                f"the {type(self).__name__} for {self._path!r} belongs to another process"
            )
        return self._file

    @contextlib.contextmanager
    def _writing(self) -> Iterator[AtomicFile]:
        """Gives the file. If the block fails, the file is discarded and the writer refuses more."""
        file = self._check_open()
        try:
            yield file
        except BaseException as error:
            self._failure = error
            self._discard()
            raise

    def _discard(self) -> None:
        file, self._file = self._file, None
        if file and self._pid == os.getpid():
            file.discard()
