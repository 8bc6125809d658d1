"""The iterator over a dataset."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from feedline.dataset.base import plan_of, wrap
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.specs import element_spec, require_spec_fit, spec_if_any
from feedline.engine.execute.states import progress_in
from feedline.io.atomic import write_atomic
from feedline.io.names import Path, as_path
from feedline.io.storage import Storage
from feedline.serialization.files import SealedPlan, may_hold_secrets, seal_plan
from feedline.sources.borrowed import lend, withdraw
from feedline.sources.unset import Unset
from feedline.spec.arguments import checking, flag, integer
from feedline.spec.specs import to_spec
from feedline.stats import Stats, stats_of

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Optional:
    """An element or none, as `Iterator.get_next_as_optional` returns it."""

    def __init__(self, elements: tuple[Any, ...]) -> None:
        self._elements = elements

    def has_value(self) -> bool:
        """Whether there was an element."""
        return bool(self._elements)

    def get_value(self) -> Any:
        """The element. Raises ValueError if there is none."""
        if not self._elements:
            raise ValueError("the Optional is empty, as the iterator had ended; ask has_value()")
        return self._elements[0]


class Iterator:
    """One epoch of a dataset. `iter(dataset)` and `dataset.iterator()` make one.

    An element that failed is raised by `next()`, and a later `next()` goes on after it. An I/O
    failure, `MemoryError` or `KeyboardInterrupt` leaves the position where it was.
    """

    def __init__(self, iteration: Iteration) -> None:
        self._iteration = iteration
        self._ready = iteration.ready
        self._handle: str | None = None
        self._spec: Any = None  # settled before `restore` or `reset` changes the pipeline

    @staticmethod
    def from_structure(element_spec: Any) -> Iterator:
        """An empty iterator for any pipeline whose elements fit `element_spec`.

        It raises `StateError` until `restore` or `reset(dataset)` gives it one.
        """
        with checking("from_structure"):
            plan = Unset(to_spec(element_spec))
        iterator = Iterator(Iteration(plan, None))
        iterator._spec = plan.signature
        return iterator

    @staticmethod
    def load(
        path: Path, allow_code: bool = False, *, storage_options: Mapping[str, Any] | None = None
    ) -> Iterator:
        """An iterator that continues the pipeline which `save` wrote. See `restore`."""
        sealed = _read(path, allow_code, storage_options)
        iterator = Iterator(Iteration(Unset(None), None))
        iterator._iteration.load(sealed.state(), sealed.plan())
        return iterator

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        ready = self._ready
        if not ready:
            try:
                while not ready:
                    self._iteration.refill()
            finally:
                del self  # a failure's traceback keeps this frame, but must not keep the threads
        # Not pop(): Python raises KeyboardInterrupt after calls, which would lose the element.
        element = ready[-1]
        del ready[-1]
        return element

    next = __next__  # as on tf.data's NumPy iterator

    def get_next(self) -> Any:
        """`next(self)`. At the end it raises `StopIteration`, for tf.data's `OutOfRangeError`."""
        try:
            return next(self)
        finally:
            del self  # as in `__next__`

    def get_next_as_optional(self) -> Optional:
        """The next element in an `Optional`, which is empty at the end."""
        try:
            return Optional(tuple(itertools.islice(self, 1)))
        finally:
            del self  # as in `__next__`

    def skip(self, count: int) -> int:
        """Passes `count` elements with as little work as `Dataset.skip`, failed ones included.

        Returns:
            How many were passed, which is fewer only at the end.
        """
        with checking("skip"):
            count = integer(count, "count", 0)
        return self._iteration.skip(count)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where the consumer stands, as JSON data whose size does not depend on any buffer's.

        It never waits for the workers, and may be called from a signal handler.

        Args:
            consumed: For a consumer that reads ahead, how many elements it has used since the
                iterator was made, reset or loaded. The state then resumes right after them. It can
                be up to 32 fewer than `next()` has returned.

        Raises:
            StateError: The pipeline cannot be resumed; the message says why. Iterating goes on.
        """
        return self._iteration.state(None if consumed is None else integer(consumed, "consumed", 0))

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Goes to where an iterator of the same pipeline stood, in this process or an earlier one.

        The state's epoch, and its seeds where none were given, become the dataset's: the next
        `iter(dataset)` is the epoch after it.

        Args:
            allow_changes: Whether to accept changes that leave the past alone: other weights and
                sources in a `mix`, a `take` or `repeat` count that has not been passed, and
                another batch size at the end. No source then repeats or loses an element.

        Raises:
            StateError: The pipeline or its files have changed, or the state is damaged. The
                iterator then stays as it was.
        """
        with checking("load_state_dict"):
            allowed = flag(allow_changes, "allow_changes")
        self._iteration.load(state, self._iteration.plan, allowed)

    def progress(self, state: Mapping[str, Any] | None = None) -> dict[str, dict[str, float]]:
        """What each source of a `mix` has given in this epoch, by name. A restore keeps it.

        A source's dict has its `"elements"`, their `"size"` by the mixture's `by`, and the
        `"passes"` that its `repeat` has finished. Elements that a later `shuffle` holds count too.

        After `from_lanes` it is this rank's part: the ranks' elements and sizes add up to the
        job's, and passes are the mean over the lanes.

        Args:
            state: A state to describe instead, such as the whole job's from `merge_states`.
        """
        return self._iteration.progress() if state is None else progress_in(state)

    def save(self, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Writes the pipeline and the position to one file, which appears whole or not at all.

        Arrays in memory go into it, and files by their paths. Your functions and objects are
        stored with cloudpickle. If it holds `storage_options` or a URL's secrets, only its owner
        can read it.

        Raises:
            StateError: Something cannot be saved; the message names it. Iterating goes on.
        """
        pieces = list(seal_plan(self._iteration.plan, self._iteration.state()))
        write_atomic(as_path(path), pieces, Storage(storage_options), may_hold_secrets(pieces))

    def restore(
        self,
        path: Path,
        allow_code: bool = False,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Continues the pipeline that `save` wrote, whichever this iterator had.

        Args:
            allow_code: Whether to unpickle the functions and objects in the file, which can run
                any code. A pipeline of built-in operators and arrays has none.

        Raises:
            StateError: The file is damaged or needs `allow_code`, the elements do not fit this
                iterator's `element_spec`, or the pipeline's files have changed. The iterator then
                stays as it was.
        """
        sealed = _read(path, allow_code, storage_options)
        state = sealed.state()
        sealed.require_fit(self._fixed_spec(), "this iterator's spec")
        self._iteration.load(state, sealed.plan())

    def reset(self, dataset: Dataset | None = None) -> None:
        """Starts the same epoch again; or the next epoch of `dataset`, as `iter(dataset)` would.

        Raises:
            TypeError: `dataset` has another nesting or dtype than this iterator's `element_spec`.
            ValueError: It has another shape.
        """
        plan = None if dataset is None else plan_of(dataset, "reset: dataset")
        if plan:
            with checking("reset: the dataset does not fit this iterator's spec"):
                require_spec_fit(self._fixed_spec(), plan)
        self._iteration.reset(plan)

    def close(self) -> None:
        """Ends the threads and closes the files, as dropping the iterator does.

        `state_dict` still works afterwards. `next()` raises `ValueError` until `reset` or
        `load_state_dict` is called.
        """
        self._iteration.close()

    def stats(self) -> Stats:
        """Where the time has gone since this iterator began, was reset or was restored.

        `print(it.stats())` shows each stage's elements, own time and buffer fill, how long the
        consumer waited, the bottleneck, and what to try. It works at any time, from any thread.
        """
        return stats_of(self._iteration)

    def string_handle(self) -> str:
        """A name by which `Dataset.from_string_handle` draws from this iterator while it lives."""
        self._handle = self._handle or lend(self._iteration)
        return self._handle

    @property
    def element_spec(self) -> Any:
        """What `from_structure` was given, or else its first dataset's `element_spec`."""
        return element_spec(self._iteration.plan if self._spec is None else Unset(self._spec))

    @property
    def dataset(self) -> Dataset:
        """The pipeline that it reads. After a restore, `iter(it.dataset)` is the next epoch."""
        if isinstance(plan := self._iteration.plan, Unset):
            raise plan.error()
        return wrap(plan)

    @property
    def errors_ignored(self) -> int:
        """How many errors `ignore_errors` has dropped for this iterator, read-ahead included."""
        return self._iteration.status.errors_ignored

    def _fixed_spec(self) -> Any:
        """The spec that every pipeline of this iterator must fit; None if it cannot be found."""
        if self._spec is None:
            self._spec = spec_if_any(self._iteration.plan)
        return self._spec

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._handle and not sys.is_finalizing():
            withdraw(self._handle)
        self._iteration.drop()

    def __reduce__(self) -> Any:
        raise TypeError("an iterator cannot be pickled or copied; use its save() or state_dict()")


def _read(path: Path, allow_code: bool, storage_options: Any) -> SealedPlan:
    place, allowed = as_path(path), flag(allow_code, "allow_code")
    return SealedPlan(Storage(storage_options).read(place), repr(place), allowed)
