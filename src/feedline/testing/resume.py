"""Checking that a pipeline resumes exactly, or that it refuses to give a state."""

import contextlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset.iterator import Iterator
from feedline.engine.execute.specs import spec_if_any
from feedline.engine.plan.node import INFINITE_CARDINALITY
from feedline.errors import StateError
from feedline.spec.arguments import checking, flag, function, integer
from feedline.testing.compare import Raised, find_difference, outcomes

_BREAKS = 10
# How far `check_not_saveable` reads, looking for the place where states stop.
_MOST_SAVEABLE_OUTPUTS = 1000


def check_resume(
    make_dataset: Callable[[], Dataset],
    num_outputs: int | None = None,
    verify_exhausted: bool = True,
    make_other: Callable[[], Dataset] | None = None,
) -> None:
    """Asserts that a pipeline gives the same elements across saves and restores as without them.

    Each state goes through JSON into a newly built pipeline: before the first element; after the
    last, before and after the end is seen; at ten breaks in one run; into an iterator that is in
    use; and before a `reset()`. A file from `Iterator.save` is restored into an empty iterator, and
    into another pipeline's. A failed element must come again as an error of the same type. The
    order must be the fixed one, not a sloppy one.

    Args:
        make_dataset: Builds the pipeline anew on each call.
        num_outputs: How many elements there must be.
        verify_exhausted: If False, the stream may be longer or endless, and only its first
            `num_outputs` are checked.
        make_other: Builds the other pipeline, of a compatible spec. Without it that case is left
            out, and a pipeline that cannot be pickled is only logged.

    Raises:
        AssertionError: A run differs. The message names the case and the first difference.
    """
    with checking("check_resume"):
        function(make_dataset, "make_dataset")
        if make_other is not None:
            function(make_other, "make_other")
        limit = None if num_outputs is None else integer(num_outputs, "num_outputs", 0)
        ends = flag(verify_exhausted, "verify_exhausted")
        if limit is None and (not ends or _is_endless(_build(make_dataset))):
            raise ValueError(
                "for a part of a stream, pass both num_outputs and verify_exhausted=False"
            )

    with _case("an unbroken run"), _build(make_dataset).iterator() as iterator:
        start = _save(iterator)
        expected = _read(iterator, None if limit is None else limit + ends)
        if limit is not None and len(expected) != limit:
            found = "more" if len(expected) > limit else f"only {len(expected)}"
            raise AssertionError(f"expected {limit} outputs, but there are {found}")
        if expected and all(isinstance(outcome, Raised) for outcome in expected):
            first = expected[0]
            raise AssertionError(f"every output is an error, first {first}") from first.error

    runs, count = _Runs(make_dataset, start, expected, ends), len(expected)
    with _case("a restore before the first element"):
        runs.break_at([0])
    with _case("a restore after the last element, before the end is seen"):
        runs.break_at([count])
    if ends:
        with _case("a restore after the end"):
            runs.break_at([count], see_end=True)
    with _case("ten breaks in one run"):
        runs.break_at([count * step // (_BREAKS + 1) for step in range(1, _BREAKS + 1)])
    with _case("a restore into an iterator that is in use"):
        runs.restore_into_used(count // 2, already_read=count * 3 // 4 + 1)
        runs.restore_into_used(count * 3 // 4, already_read=1)
    with _case("reset() after a restore"):
        runs.reset_after_restore(count // 2)
    _check_files(runs, make_other)


def _check_files(runs: "_Runs", make_other: Callable[[], Dataset] | None) -> None:
    import tempfile  # slow to import

    position = len(runs.expected) // 2
    with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
        path = os.path.join(folder, "iterator")
        with _case("Iterator.save"), runs.iterator_at(position) as iterator:
            try:
                iterator.save(path)
            except StateError as error:
                if make_other:
                    raise
                # The pipeline's states work, and most pipelines need no iterator file.
                logging.getLogger("feedline").warning("check_resume checked only states: %s", error)
                return
            spec = spec_if_any(iterator.dataset._plan) or ()  # an unknown spec fits any other
        with _case("a restore into an empty iterator"), Iterator.from_structure(spec) as empty:
            runs.restore_file(empty, path, position)
        if make_other:
            case = _case("a restore into make_other()'s iterator")
            with case, _build(make_other).iterator() as other:
                _read(other, 1)
                runs.restore_file(other, path, position)


def check_not_saveable(make_dataset: Callable[[], Dataset]) -> None:
    """Asserts that `state_dict()` raises `StateError`, and that iterating goes on after it."""
    with _build(make_dataset).iterator() as iterator:
        for _ in range(_MOST_SAVEABLE_OUTPUTS):
            ended = not _read(iterator, 1)
            try:
                iterator.state_dict()
            except StateError:
                _read(iterator, 1)
                return
            if ended:
                break
    raise AssertionError(
        "check_not_saveable: state_dict() returned a state instead of raising StateError"
    )


@dataclass
class _Runs:
    make_dataset: Callable[[], Dataset]
    start: str  # the unbroken run's first state, from which each run takes any drawn seeds
    expected: list[Any]
    ends: bool

    def break_at(self, positions: list[int], see_end: bool = False) -> None:
        state, done = self.start, 0
        for position in positions:
            with self._restored(state) as iterator:
                self._compare(iterator, done, position)
                if see_end:
                    self._compare_rest(iterator, position)
                state, done = _save(iterator), position
        with self._restored(state) as iterator:
            self._compare_rest(iterator, done)

    def restore_into_used(self, position: int, already_read: int) -> None:
        with _build(self.make_dataset).iterator() as iterator:
            _read(iterator, min(already_read, len(self.expected)))
            iterator.load_state_dict(json.loads(self._state_at(position)))
            self._compare_rest(iterator, position)

    def reset_after_restore(self, position: int) -> None:
        with self._restored(self._state_at(position)) as iterator:
            iterator.reset()
            self._compare_rest(iterator, 0)

    def restore_file(self, iterator: Iterator, path: str, position: int) -> None:
        iterator.restore(path, allow_code=True)
        self._compare_rest(iterator, position)
        iterator.reset()
        self._compare(iterator, 0, position)

    @contextlib.contextmanager
    def iterator_at(self, position: int) -> Generator[Iterator, None, None]:
        with self._restored(self.start) as iterator:
            self._compare(iterator, 0, position)
            yield iterator

    def _state_at(self, position: int) -> str:
        with self.iterator_at(position) as iterator:
            return _save(iterator)

    def _restored(self, state: str) -> Iterator:
        iterator = _build(self.make_dataset).iterator()
        iterator.load_state_dict(json.loads(state))
        return iterator

    def _compare(self, iterator: Iterator, start: int, stop: int) -> None:
        for index in range(start, stop):
            if not (found := _read(iterator, 1)):
                raise AssertionError(f"it ended after {index} of {len(self.expected)} outputs")
            if difference := find_difference(found[0], self.expected[index], "element"):
                raise AssertionError(f"at output {index}, {difference} in the unbroken run")

    def _compare_rest(self, iterator: Iterator, start: int) -> None:
        self._compare(iterator, start, len(self.expected))
        if self.ends and (extra := _read(iterator, 1)):
            raise AssertionError(
                f"it went on after all {len(self.expected)} outputs, with {extra[0]!r:.200}"
            )


@contextlib.contextmanager
def _case(name: str) -> Generator[None, None, None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"check_resume, {name}: {error}") from error.__cause__
    except StateError as error:
        raise AssertionError(f"check_resume, {name}: {error}") from error


def _build(make_dataset: Callable[[], Dataset]) -> Dataset:
    if not isinstance(dataset := make_dataset(), Dataset):
        raise TypeError(f"make_dataset must return a Dataset, not {type(dataset).__name__}")
    return dataset


def _is_endless(dataset: Dataset) -> bool:
    if dataset.cardinality() != INFINITE_CARDINALITY:
        return False
    with dataset.iterator(0) as iterator:
        return bool(_read(iterator, 1))  # a `repeat` of nothing ends


def _save(iterator: Iterator) -> str:
    return json.dumps(iterator.state_dict(), allow_nan=False)


def _read(iterator: Iterator, count: int | None) -> list[Any]:
    return list(itertools.islice(outcomes(iterator), count))
