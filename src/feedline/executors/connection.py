"""The connection to one worker, whichever executor runs it."""

from abc import ABC, abstractmethod

from feedline.executors.wire import Packed


class WorkerDied(Exception):
    """Its message says how."""


class WorkerConnection(ABC):
    """The connection to one running `Service`."""

    @abstractmethod
    def greet(self) -> None:
        """Waits until it has started. Raises WorkerDied if it does not."""

    @abstractmethod
    def exchange(self, request: Packed) -> Packed:
        """The reply. Raises WorkerDied if there is none."""

    def note_torch(self) -> None:  # noqa: B027
        """Hears that the worker has imported torch, which takes seconds."""

    @abstractmethod
    def stop(self) -> None:
        """Ends any wait in another thread. It must not block."""

    @abstractmethod
    def close(self) -> None:
        """Ends the worker. It may be called twice."""
