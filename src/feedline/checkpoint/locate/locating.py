"""The paths and patterns that a user gives for a checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.checkpoint.locate.finder import Finder
from feedline.io.errors import NoFilesError
from feedline.io.names import anchored, is_url
from feedline.io.paths import each_pattern
from feedline.io.storage import Storage
from feedline.redaction import redact


class Location(NamedTuple):
    """A checkpoint's patterns, in a form that survives a `chdir` and can take a suffix."""

    patterns: tuple[str, ...]
    storage: Storage

    @classmethod
    def of(cls, patterns: Any, storage_options: Mapping[str, Any] | None) -> "Location":
        found, storage = each_pattern(patterns), Storage(storage_options)
        if len(found) == 1 and is_chained(found[0]):
            store, own_path = storage.locate(found[0])
            found[0], options = store.unchained(own_path)
            storage = Storage(options)
        if not found or not all(found):
            raise NoFilesError(f"No files match {patterns!r}")
        return cls(tuple(map(anchored, found)), storage)

    def __str__(self) -> str:
        return redact(", ".join(map(repr, self.patterns)))

    def find(self) -> list[str]:
        """Returns the V1 files, V2 indexes and safetensors files that the patterns name."""
        finder = Finder(self.storage)
        return list(dict.fromkeys(path for each in self.patterns for path in finder.find(each)))


def is_chained(path: str) -> bool:
    """Whether a path is a URL such as `zip://name::all.zip`, whose end is not the file's name."""
    return is_url(path) and "::" in path.partition("://")[2]
