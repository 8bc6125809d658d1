"""Finding a dataset's element spec in its first files."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from feedline.errors import DataLossError, ParseError
from feedline.readers.custom.api import FileReader, writes
from feedline.readers.custom.custom_file import CustomFile
from feedline.spec.specs import to_spec

# So many files with rows are tried, since the first may be damaged, or leave a type open.
_FILES_TRIED = 8


def find_spec(paths: Iterable[str], open_file: Callable[[str], CustomFile]) -> Any:
    """The spec of the first sound file with rows, or None. Later files decide what it leaves open.

    It raises if that first file refuses the reader's arguments.
    """
    first: FileReader | None = None
    known = of_empty = None
    tried = 0
    with contextlib.ExitStack() as kept:
        for path in paths:
            with contextlib.ExitStack() as opened:
                file = opened.enter_context(contextlib.closing(open_file(path)))
                if (reader := file.reader) and file.total == 0:
                    with contextlib.suppress(Exception):  # it may need a row to know its spec
                        of_empty = of_empty or to_spec(reader.spec())
                    continue
                if reader and not writes(type(reader), "adopt_spec"):
                    return to_spec(reader.spec())
                if reader and first:
                    with contextlib.suppress(ParseError):  # which reading that file will report
                        known = _filled(known, reader.adopt_spec(known))
                elif reader:
                    first, known = reader, reader.adopt_spec(None)
                    kept.push(opened.pop_all())
                elif not first and file.early_end and not isinstance(file.early_end, DataLossError):
                    raise file.early_end
            if (tried := tried + 1) == _FILES_TRIED or not _is_open(known):
                break
        if first:
            first.adopt_spec(known)
            return to_spec(first.spec())
    return None if tried else of_empty or None


def _filled(known: Any, other: Any) -> Any:
    """`known`, with `other`'s specs in its open places."""
    if isinstance(known, dict) and isinstance(other, dict):
        return {name: _filled(each, other.get(name)) for name, each in known.items()}
    return other if known is None else known


def _is_open(known: Any) -> bool:
    return any(map(_is_open, known.values())) if isinstance(known, dict) else known is None
