"""The connection to one worker, whichever executor runs it."""

from abc import ABC, abstractmethod

from feedline.executors.wire import Packed


class WorkerDied(Exception):
    """A worker ended or was lost. The message says how."""


class WorkerConnection(ABC):
    """The base of the connections to one worker, which runs a `Service`.

    Subclasses write `greet`, `exchange`, `stop` and `close`. `WorkerPool` then does the lending,
    and replaces workers that die.
    """

    @abstractmethod
    def greet(self) -> None:
        """Waits until the worker has started. Raises WorkerDied if it does not."""

    @abstractmethod
    def exchange(self, request: Packed) -> Packed:
        """Sends a request, and returns the reply. Raises WorkerDied if there is none."""

    def note_torch(self) -> None:  # noqa: B027
        """Called when the worker has imported torch, which later workers could be spared."""

    @abstractmethod
    def stop(self) -> None:
        """Ends any wait in another thread. It must not block."""

    @abstractmethod
    def close(self) -> None:
        """Ends the worker. It may be called twice."""
