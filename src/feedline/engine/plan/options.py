"""Settings for a whole pipeline."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from feedline.spec.arguments import checking, flag, integer


@dataclass(slots=True)
class Options:
    """Settings for a whole pipeline, given to `Dataset.with_options`. None leaves one unset.

    Attributes:
        deterministic: False lets parallel interleaves and parallel file reads use a sloppy order,
            unless their own arguments say otherwise.
        max_threads: The most threads that one iterator runs. An operator that gets none works in
            its consumer's thread.
        buffer_bytes: About how far each operator may run ahead; 32 MiB by default.
    """

    deterministic: bool | None = None
    max_threads: int | None = None
    buffer_bytes: int | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not None and name in self.__slots__:
            with checking("Options"):
                value = flag(value, name) if name == "deterministic" else integer(value, name, 1)
        object.__setattr__(self, name, value)


def merge_options(earliest_first: Iterable[Options]) -> Options:
    """New options, with each setting from the last that has it."""
    settings = (item for options in earliest_first for item in asdict(options).items())
    return Options(**{name: value for name, value in settings if value is not None})
