"""The iterator over a dataset."""

import sys
from collections.abc import Mapping
from typing import Any, Self

from feedline.engine.specs import element_spec
from feedline.engine.stream import Stream
from feedline.sources.borrowed import lend, withdraw


class Iterator:
    """One epoch of a dataset. `iter(dataset)` and `dataset.iterator()` make one.

    An element that failed is raised by `next()`, and a later `next()` goes on after it. An I/O
    failure, `MemoryError` or `KeyboardInterrupt` leaves the position where it was.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._ready = stream.ready
        self._handle: str | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        ready = self._ready
        if not ready:
            try:
                while not ready:
                    self._stream.refill()
            finally:
                del self  # a failure's traceback keeps this frame, but must not keep the threads
        # Not pop(): Python raises KeyboardInterrupt after calls, which would lose the element.
        element = ready[-1]
        del ready[-1]
        return element

    next = __next__  # as on tf.data's NumPy iterator

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands, as JSON data whose size does not depend on any buffer's.

        It never waits for the workers, and may be called from a signal handler.

        Raises:
            StateError: The pipeline cannot be resumed; the message says why. Iterating goes on.
        """
        return self._stream.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to where an iterator of the same pipeline stood, in this process or an earlier one.

        The state's epoch, and its seeds where none were given, become the dataset's: the next
        `iter(dataset)` is the epoch after it.

        Raises:
            StateError: The pipeline or its files have changed, or the state is damaged. The
                iterator then stays as it was.
        """
        self._stream.load(state)

    def reset(self) -> None:
        """Starts the same epoch again."""
        self._stream.reset()

    def close(self) -> None:
        """Ends the threads and closes the files, as dropping the iterator does.

        `state_dict` still works afterwards. `next()` raises `ValueError` until `reset` or
        `load_state_dict` is called.
        """
        self._stream.close()

    def string_handle(self) -> str:
        """A name by which `Dataset.from_string_handle` draws from this iterator while it lives."""
        self._handle = self._handle or lend(self._stream)
        return self._handle

    @property
    def element_spec(self) -> Any:
        """Its dataset's `element_spec`."""
        return element_spec(self._stream.plan)

    @property
    def errors_ignored(self) -> int:
        """How many errors `ignore_errors` has dropped for this iterator, read-ahead included."""
        return self._stream.status.errors_ignored

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._handle and not sys.is_finalizing():
            withdraw(self._handle)
        self._stream.drop()

    def __reduce__(self) -> Any:
        raise TypeError("an iterator cannot be pickled or copied; save its state_dict() instead")
