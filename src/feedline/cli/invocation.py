"""What every command is given."""

from typing import NamedTuple

from feedline.formats.storage import Storage


class Invocation(NamedTuple):
    patterns: list[str]
    storage: Storage
    split: str | None
    as_json: bool
