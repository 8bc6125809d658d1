"""The classes that the author of a source writes subclasses of."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from feedline.readers.custom.input_file import InputFile
from feedline.spec.dtypes import Indices


@dataclass(frozen=True)
class WithErrors:
    """Columns in which some rows have failed. Each error takes the place of its row.

    Attributes:
        columns: The columns, with any value in the rows that have failed.
        errors: The exception of each such row, by the row's place in the columns.
    """

    columns: Any
    errors: Mapping[int, Exception]


class FileReader(ABC):
    """Reads the rows of one open file. Subclass it for your format, and give it to `FileDataset`.

    Write `__init__`, `read` and `position`. The other methods are optional, and feedline uses those
    that your class has. One thread calls a reader at a time, but not always the same one.

    Rows are returned as *columns*: a nest like an element, in which each leaf holds all the rows'
    values. A leaf is an array whose first axis runs over the rows, a `RaggedTensor`, or a list.
    feedline copies them, so a reader may use its buffers again.

    An exception from a method takes the place of an element, and says that what follows cannot be
    read. That is the rest of the file, or with `count` and `skip` the rows up to the next cut. For
    damage, raise `DataLossError`. If only single rows are bad, return `WithErrors`. An `OSError` is
    never an element, so that no outage loses data.

    Attributes:
        format_name: What errors, statistics and states call the source. By default it is the name
            of the class.
        releases_gil: Whether `read` does most of its work without the GIL. Threads then read
            several files ahead, as they do in any case for URLs and compressed files.
    """

    format_name: ClassVar[str] = ""
    releases_gil: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, file: InputFile, position: Any) -> None:
        """Opens `file` at a `position` that an earlier reader gave, or at its start for None.

        The dataset's `arguments` follow as keywords.
        """

    @abstractmethod
    def read(self, count: int) -> Any:
        """The next rows as columns, or None at the end.

        `count` is how many are wanted. It may return fewer, or more if they are stored together.
        """

    @abstractmethod
    def position(self) -> Any:
        """Where the reader stands, after all that it has returned, as small JSON data.

        If it is a byte offset, `write_index` can give the format a length and `global_shuffle`.
        """

    def skip(self, count: int) -> int:
        """Passes 1 to `count` rows without reading them, and returns how many; 0 at the end."""
        raise NotImplementedError

    def count(self) -> int:
        """The number of rows in the file, if that is known without reading them.

        With it the dataset has a `len()`. With `skip` too, `part` cuts inside files.
        """
        raise NotImplementedError

    def cuts(self) -> Sequence[int] | None:
        """The rows at which reading can start without waste, such as a row group's first.

        `part` cuts files only there, while that gives every part some rows. None means anywhere.
        If `read` raises at a row, it must also raise at the later rows before the next cut.
        """
        return None

    def take(self, indices: Indices) -> Any:
        """The rows at these rising indices, as columns. With `count`, it gives `global_shuffle`.

        It must not move the reader.
        """
        raise NotImplementedError

    def spec(self) -> Any:
        """The element spec. The first file with rows sets the dataset's; the others must fit it."""
        raise NotImplementedError

    def adopt_spec(self, known: Any) -> Any:
        """Takes from other files the types that this one leaves open, as in a column of nulls.

        It is called after `__init__`, and `spec` and the rows must then have the adopted types.

        Args:
            known: The spec that the other files give. While the dataset is being built, it is None
                or has None for the dicts' values that are still open.

        Returns:
            This file's spec, with None for each value that is still open. For those, `spec` gives
            a guess, which holds if no other file decides.
        """
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Frees what the reader holds. It need not close `file`."""


class IndexedSource(ABC):
    """Rows that can be fetched by index, many at a time. Give a subclass to `IndexedDataset`.

    An index must always give the same row. With `num_parallel_calls`, several threads call `take`.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows. It is read when the dataset is built."""

    @abstractmethod
    def take(self, indices: Indices) -> Any:
        """The rows at these int64 indices, in that order, as columns: see `FileReader`.

        If it raises, the rows are fetched again in smaller groups, so that only the bad ones fail.
        An `OSError` is never an element.
        """


def writes(reader: type[FileReader], *methods: str) -> bool:
    """Whether a reader has its own version of each of these optional methods."""
    return all(getattr(reader, name) is not getattr(FileReader, name) for name in methods)


def name_of(reader: type[FileReader]) -> str:
    return reader.format_name or reader.__name__
