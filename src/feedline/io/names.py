"""Paths and URLs as text. Nothing here touches a file."""

import os
import posixpath
import re
from typing import Any, TypeAlias

import numpy as np

from feedline.redaction import URL_START, redact_path

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_URL = re.compile(URL_START)
_QUERY = re.compile(r"(.*\bhttps?://[^?]*)(\?[\w-]+=.*)", re.DOTALL)
_SIGNED = re.compile(r"https?://.*[?&]([\w-]*signature|sig)=", re.IGNORECASE)
# A file inside an archive, as in `zip://name::all.zip`. The look-ahead spares `[::1]`.
_IN_ARCHIVE = re.compile(r"(.*?://.*?)(::(?![^/]*\]).+)", re.DOTALL)


def as_path(value: Any) -> str:
    """Returns a user's path as text, with `~` as the home folder."""
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"a path must be a str, bytes or a PathLike, not {value!r}")
    return os.path.expanduser(str(os.fsdecode(value)))


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def anchored(path: str) -> str:
    """Makes a path absolute. Unlike `abspath`, it keeps a final slash, and `..` after a link."""
    return path if is_url(path) or os.path.isabs(path) else os.path.join(os.getcwd(), path)


def base_name(path: str) -> str:
    return os.path.basename(_unsigned(path))


def full_name(path: str) -> str:
    return _unsigned(path) if is_url(path) else os.path.abspath(path)


def key_prefix(path: str) -> bytes:
    """What the keys of a file's records start with."""
    return os.fsencode(redact_path(path)) + b":"


def lines_from(path: str, offset: int) -> str:
    """The origin of lines that are numbered from a byte inside their file. No path has a NUL."""
    return f"{path}\0{offset}"


def split_lines_from(origin: str) -> tuple[str, int | None]:
    """Undoes `lines_from`. For a mere path, the offset is None."""
    path, _, offset = origin.partition("\0")
    return path, int(offset) if offset else None


def unnumbered(path: str) -> str:
    """Replaces each number with 0, so that names which differ only in numbers become equal."""
    return re.sub("[0-9]+", "0", path)


def split_query(path: str) -> tuple[str, str]:
    """Splits a web address from its `?query`, so that a suffix can go between them."""
    found = _QUERY.fullmatch(path)
    return (found[1], found[2]) if found else (path, "")


def split_archive(path: str) -> tuple[str, str]:
    """Splits `zip://name::all.zip` before its `::`. For other paths, the second part is empty."""
    found = _IN_ARCHIVE.fullmatch(path)
    return (found[1], found[2]) if found else (path, "")


def path_in(folder: str, name: str) -> str:
    """Joins a folder and a name, even if the folder is in an archive or has a query."""
    inner, rest = split_archive(folder)
    if not rest:
        inner, rest = split_query(folder)
    return posixpath.join(inner, name) + rest


def hidden_beside(path: str) -> str:
    """A new name for a file that is to be renamed to `path`."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name[:48]}.{os.urandom(6).hex()}.tmp"


def _unsigned(path: str) -> str:
    """Drops the query of a signed URL, which changes each time that the URL is signed."""
    return path.partition("?")[0] if _SIGNED.match(path) else path
