"""A pass reads one version of each file: the one that it saw first."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from feedline.io.file import File, RangeReader
from feedline.io.names import is_url
from feedline.io.storage import Storage
from feedline.io.stores.store import CheckStop, FileStatus, Store, never_stop
from feedline.io.streams import OpenFile

# Passes that have ended are remembered up to this many files, since a retry may replay them.
_REMEMBERED_FILES = 4096

# A file that has been opened, or the status of one that has not.
_Seen: TypeAlias = File | FileStatus
_Result = TypeVar("_Result")


class _Current(threading.local):
    def __init__(self) -> None:
        self.stack: list[PassFiles | None] = [None]


_current = _Current()


class PassFiles:
    """The files that one pass has seen. It outlives cursors, so a retry reads the same versions.

    An iteration has one, and so has each pass of a `repeat` and each child of an `interleave`. An
    inner pass takes over what an outer one has seen but not opened, such as the files that were
    listed for the iterator's fingerprint. So each look serves one pass, and the next looks again.
    """

    __slots__ = ("_family", "_key", "_notes", "_parent")

    def __init__(self, parent: PassFiles | None = None, key: Hashable = None) -> None:
        """By `key`, a retry finds what an inner pass had seen before the failure."""
        self._parent, self._key = parent, key
        self._family: _Family = parent._family if parent else _Family()
        self._notes: _Notes | None = None  # made on first use, since most passes read no files

    @property
    def findings(self) -> weakref.WeakKeyDictionary[Any, Any]:
        """What each logical node has learned of its files, such as offsets."""
        return self._own.findings

    def recall(self, key: Hashable) -> Any:
        """What `share` has kept under `key` in this pass or an outer one; else None."""
        for each in (self, *self._outer()):
            if (found := each._own.shared.get(key)) is not None:
                return found
        return None

    def share(self, key: Hashable, work_out: Callable[[], _Result]) -> _Result:
        """Calls `work_out` once for all who ask by `key`, in this pass and those inside it."""
        found: _Result | None = self.recall(key)
        if found is None:
            with self._family.sharing:
                if (found := self.recall(key)) is None:
                    found = self._own.shared[key] = work_out()
        return found

    def keep_open_passes(self) -> None:
        """Call it before dropping the cursors that a retry will open again."""
        self._family.keep()

    def expect(self, paths: Sequence[str], storage: Storage) -> None:
        """Notes that inner passes may read these files. The first that does looks at them all."""
        if missing := self._take_over(paths, storage):
            self._own.expected.append((missing, storage))

    def statuses(self, paths: Sequence[str], storage: Storage) -> list[FileStatus | None]:
        seen = self._seen_with(storage)
        if not all(map(seen.__contains__, paths)) and (missing := self._take_over(paths, storage)):
            if sum(outer._look_at_expected() for outer in self._outer()):
                missing = self._take_over(missing, storage)
            self._note(missing, storage, storage.statuses(missing))
        found = map(seen.get, paths)
        return [FileStatus(False, f.version) if isinstance(f, File) else f for f in found]

    def file(self, path: str, storage: Storage) -> File:
        seen = self._seen_with(storage)
        if not isinstance(found := seen.get(path), File):
            status = found or self.statuses([path], storage)[0]
            found = seen[path] = storage.file_with(path, status)
        return found

    def __enter__(self) -> None:
        """Makes the datasets that are built or fingerprinted in the block look through this."""
        _current.stack.append(self)

    def __exit__(self, *exception: object) -> None:
        _current.stack.pop()

    @property
    def _own(self) -> _Notes:
        if self._notes is None:
            self._notes = self._family.notes_for(self._key)
        return self._notes

    def _seen_with(self, storage: Storage) -> dict[str, _Seen]:
        notes = self._notes or self._own
        return notes.seen[repr(storage.options) if storage.options else ""]

    def _outer(self) -> Iterator[PassFiles]:
        outer = self._parent
        while outer is not None:
            yield outer
            outer = outer._parent

    def _take_over(self, paths: Sequence[str], storage: Storage) -> list[str]:
        """Takes what outer passes have seen of these paths. Returns the paths still unseen."""
        seen = self._seen_with(storage)
        missing = [path for path in paths if path not in seen]
        for outer in self._outer() if missing else ():
            if theirs := outer._seen_with(storage):
                wanted = [path for path in missing if isinstance(theirs.get(path), FileStatus)]
                self._note(wanted, storage, [theirs.pop(path, None) for path in wanted])
                missing = [path for path in missing if path not in seen]
        return missing

    def _note(self, paths: Sequence[str], storage: Storage, found: Sequence[_Seen | None]) -> None:
        seen, is_first = self._seen_with(storage), not self._own.count()
        for path, status in zip(paths, found, strict=True):
            if status:
                seen.setdefault(path, status)
        if is_first and seen and self._parent:
            self._family.remember(self._own)

    def _look_at_expected(self) -> bool:
        """Returns whether there was anything to look at."""
        if not (expected := self._own.expected):
            return False
        with self._family.looking:
            while expected:
                paths, storage = expected[-1]
                self._note(paths, storage, storage.statuses(paths))
                expected.pop()
        return True


class _Notes:
    def __init__(self, key: Hashable, number: int) -> None:
        self.key, self.number = key, number
        # By the storage's options, which may name the server, and then by path.
        self.seen: defaultdict[str, dict[str, _Seen]] = defaultdict(dict)
        self.expected: list[tuple[Sequence[str], Storage]] = []
        self.shared: dict[Hashable, Any] = {}

    @cached_property
    def findings(self) -> weakref.WeakKeyDictionary[Any, Any]:
        return weakref.WeakKeyDictionary()

    def count(self) -> int:
        return sum(map(len, list(self.seen.values())))


class _Family:
    """The notes of one iteration's passes. Those that no cursor uses are forgotten in time."""

    def __init__(self) -> None:
        self.alive: weakref.WeakSet[_Notes] = weakref.WeakSet()
        self._kept: dict[Hashable, list[_Notes]] = {}
        self._numbers = itertools.count()
        self.looking = threading.Lock()
        self.sharing = threading.RLock()
        self._recent: deque[tuple[_Notes, int]] = deque()
        self._recent_files = 0
        self._lock = threading.Lock()

    def notes_for(self, key: Hashable) -> _Notes:
        """New notes. Only a retry starts from earlier ones, since two operators may share a key."""
        with self._lock:
            self.alive.add(notes := _Notes(key, next(self._numbers)))
            for earlier in self._kept.get(key, ()):
                notes.findings.update(earlier.findings)
                notes.shared.update(earlier.shared)
                for options, seen in list(earlier.seen.items()):
                    notes.seen[options].update(seen)
        if notes.seen:
            self.remember(notes)
        return notes

    def keep(self) -> None:
        with self._lock:
            latest = sorted(self.alive, key=lambda notes: notes.number)[-4 * _REMEMBERED_FILES :]
            self._kept = {}
            for notes in latest:
                self._kept.setdefault(notes.key, []).append(notes)

    def remember(self, notes: _Notes) -> None:
        with self._lock:
            self._recent.append((notes, count := notes.count()))
            self._recent_files += count
            while self._recent_files > _REMEMBERED_FILES and len(self._recent) > 2:
                self._recent_files -= self._recent.popleft()[1]


class PassStorage(Storage):
    """A view of a storage in which each file is as one pass first saw it.

    Its `status` and `glob` still look at the store, for whoever writes.
    """

    def __init__(
        self,
        storage: Storage,
        files: PassFiles | None = None,
        check_stop: CheckStop = never_stop,
        light_range: int | None = None,
    ) -> None:
        """With `light_range`, it opens files by `File.open_lightly`, with that many bytes."""
        self._light_range = light_range
        self.options = storage.options
        self._storage = storage
        self._files = PassFiles() if files is None else files
        self._check_stop = check_stop
        self._latest: OpenFile | None = None
        self._opened_ahead: dict[str, OpenFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.options,)

    def as_it_is_now(self) -> Storage:
        return self._storage.as_it_is_now()

    def locate(self, path: str) -> tuple[Store, str]:
        return self._storage.locate(path)

    def statuses(self, paths: Sequence[str]) -> list[FileStatus | None]:
        return self._files.statuses(paths, self._storage)

    def file(self, path: str) -> File:
        return self._files.file(path, self._storage)

    def lightly(self, range_bytes: int) -> PassStorage:
        """The same view, but one that opens files by `File.open_lightly`."""
        return PassStorage(self._storage, self._files, self._check_stop, range_bytes)

    def open(self, path: str, range_bytes: int | None = None) -> OpenFile:
        if self._light_range:
            return self.file(path).open_lightly(self._light_range, self._check_stop)
        ahead = self._opened_ahead.pop(path, None)
        self._latest = opened = ahead or self.file(path).open(range_bytes, self._check_stop)
        return opened

    @property
    def has_waited(self) -> bool:
        """Whether the latest file has had to wait for a range that was fetched ahead."""
        return isinstance(self._latest, RangeReader) and self._latest.has_waited

    def fetch_ahead(self, following: Sequence[str], nbytes: int, range_bytes: int | None) -> None:
        """Has the next `nbytes` fetched meanwhile: of the latest file, and then of `following`."""
        file, paths = self._latest, iter(following)
        while isinstance(file, RangeReader) and (nbytes := nbytes - file.fetch_ahead(nbytes)) > 0:
            if (path := next(paths, None)) is None or not is_url(path):
                return
            if not (file := self._opened_ahead.get(path)):
                with contextlib.suppress(OSError):  # it is raised when the file's turn comes
                    file = self.file(path).open(range_bytes, self._check_stop)
                    self._opened_ahead[path] = file

    def close(self) -> None:
        while self._opened_ahead:
            self._opened_ahead.popitem()[1].close()


def current_pass() -> PassFiles:
    """The pass whose `with` block is running, or else a new one."""
    return _current.stack[-1] or PassFiles()


def once_for_all(key: Hashable, storage: Storage, work_out: Callable[[], _Result]) -> _Result:
    """Calls `work_out` once for all the datasets that an outermost `with PassFiles()` block makes.

    A job's lanes thus list their files once. An inner pass looks again, as does code in no block.
    """
    files = _current.stack[-1]
    if files is None or files._parent or isinstance(storage, PassStorage):
        return work_out()
    return files.share((key, repr(storage.options)), work_out)


def in_current_pass(storage: Storage) -> PassStorage:
    """The view of the pass whose `with` block is running, or else of a new one."""
    if isinstance(storage, PassStorage):
        return storage
    return PassStorage(storage, _current.stack[-1])
