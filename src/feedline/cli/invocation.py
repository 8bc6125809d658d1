"""The arguments that every command takes."""

from typing import NamedTuple

from feedline.io.storage import Storage


class Invocation(NamedTuple):
    patterns: list[str]
    storage: Storage
    split: str | None
    as_json: bool
