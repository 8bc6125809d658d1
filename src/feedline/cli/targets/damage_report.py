"""The damage that a command has met."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from feedline.cli.failures import Failure, describe
from feedline.cli.render import output

# A file may have millions of errors, which would fill the memory and the screen.
_LISTED_FOR_A_FILE = 100


class DamageReport:
    """Counts the errors of each file, and lists the first of them."""

    def __init__(self, errors: Iterable[Exception] = ()) -> None:
        self.listed: list[Failure] = []
        self.by_file: Counter[str | None] = Counter()
        self.add(errors)

    def __len__(self) -> int:
        return self.by_file.total()

    def add(self, errors: Iterable[Exception], tensor: str | None = None) -> None:
        for error in errors:
            path = getattr(error, "path", None)
            self.by_file[path] += 1
            if self.by_file[path] <= _LISTED_FOR_A_FILE:
                self.listed.append(describe(error, tensor))

    def merge(self, other: DamageReport) -> None:
        self.listed += other.listed
        self.by_file.update(other.by_file)

    def to_json(self) -> dict[str, Any]:
        problems = [failure.to_json() for failure in self.listed]
        return {"problems": problems, "problem_count": len(self)}

    def remarks(self) -> list[str]:
        """Returns a sentence for each file that has more errors than are listed."""
        return [
            f"{path!r} has {output.counted(count - _LISTED_FOR_A_FILE, 'more problems')}."
            for path, count in self.by_file.items()
            if count > _LISTED_FOR_A_FILE
        ]

    def warn(self, start: str = "") -> None:
        for message in (*(failure.message for failure in self.listed), *self.remarks()):
            output.warn(start + message)
