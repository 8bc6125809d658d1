"""What sources that read a list of files share."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline import _kernels
from feedline.engine.block import Block
from feedline.engine.indexed import IndexedCursor
from feedline.engine.marks import Mark
from feedline.engine.plan import Cursor, Plan, Run
from feedline.spec.dtypes import Indices

# A state has this many fingerprints at most: one for each file, or for each run of files.
_FINGERPRINTS = 16
_DIGITS = 6


@dataclass(frozen=True, eq=False)
class FileSource(Plan):
    """Its order is fixed by the files' base names and sizes, so they may move."""

    paths: tuple[str, ...]

    def ordering(self) -> dict[str, Any]:
        groups = self._groups()
        return {
            "files": len(self.paths),
            "names": "".join(_fingerprint(map(os.path.basename, paths)) for paths in groups),
            "sizes": "".join(_fingerprint(map(os.path.getsize, paths)) for paths in groups),
        }

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
        cure = "Use the same files to continue that run"
        if saved["files"] != current["files"]:
            return f"was saved with {saved['files']} files, but now has {current['files']}. {cure}"
        aspect = "names" if saved["names"] != current["names"] else "sizes"
        pairs = zip(saved[aspect], current[aspect], strict=True)
        first = next(at for at, (then, now) in enumerate(pairs) if then != now)
        paths = self._groups()[first // _DIGITS]
        which = repr(paths[0]) if len(paths) == 1 else f"one of {paths[0]!r} to {paths[-1]!r}"
        if aspect == "names":
            return f"was saved with a file of another name in the place of {which}. {cure}"
        return f"reads a file that has changed: {which} had another size when it was saved. {cure}"

    def summary(self) -> str:
        return f"the file {self.paths[0]!r}" if len(self.paths) == 1 else self.label

    def _groups(self) -> list[tuple[str, ...]]:
        size = math.ceil(len(self.paths) / _FINGERPRINTS) or 1
        return [self.paths[at : at + size] for at in range(0, len(self.paths), size)]


@dataclass(frozen=True, eq=False)
class FileNames(FileSource):
    """The paths themselves, for reading several files at once."""

    op = "files"

    def open(self, run: Run, mark: Mark) -> Cursor:
        return IndexedCursor(mark, len(self.paths), self._make)

    def _make(self, indices: Indices) -> Block:
        return Block.of([self.paths[index] for index in indices])


def _fingerprint(values: Any) -> str:
    text = os.fsencode("/".join(map(str, values)))
    return f"{_kernels.crc32c(text):08x}"[:_DIGITS]
