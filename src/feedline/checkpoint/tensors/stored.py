"""The tensors that some files list, and the pieces in which they are stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from feedline.checkpoint.tensors.boxes import Box, Shape, Tiling, overlap
from feedline.checkpoint.tensors.slices import Extents, as_text, box_of
from feedline.checkpoint.tensors.values import Destination
from feedline.errors import DataLossError
from feedline.formats.proto.data_types import type_name
from feedline.io.file import File
from feedline.io.ranges import Source
from feedline.spec.dtypes import Array

# From this size on, a tensor is worth a thread, and a read straight into its array.
SMALL_BYTES = 128 << 10
# A reader may stay open for long, and a new step's file has the old one's size and header. So it
# takes this many samples of a file, to notice one that is written over in place.
SAMPLES = 64


class Piece(ABC):
    """One stored slice of a tensor. Its methods raise ValueError for damage.

    Each format's subclass writes `span`, `check_size` and `read`, and gets `extents` and `box`.
    It overrides `path` and `file` if the values are not in the file that lists them.
    """

    has_checksum = True

    def __init__(self, listed_in: File, extents: Extents, shape: Shape) -> None:
        self.listed_in = listed_in
        self.extents = extents
        self.box = box_of(extents, shape)

    @property
    def path(self) -> str:
        """The file that holds the piece's bytes."""
        return self.listed_in.path

    def file(self, tensor: StoredTensor) -> File:
        """Finds the file at `path`."""
        return self.listed_in

    @property
    @abstractmethod
    def span(self) -> tuple[int, int] | None:
        """The offset and size in that file of the piece's bytes, or of the block that has them."""

    @property
    def offset(self) -> int | None:
        return None if (span := self.span) is None else span[0]

    def is_divisible(self, tensor: StoredTensor) -> bool:
        """Whether several threads can share the reading of this piece."""
        return True

    @abstractmethod
    def check_size(self, tensor: StoredTensor) -> None:
        """Raises unless the file can hold the piece's values. It runs before they get memory."""

    @abstractmethod
    def read(
        self, tensor: StoredTensor, destination: Destination, threads: int, fetched: Source | None
    ) -> None:
        """Reads the piece's values into `destination`, on up to `threads` threads.

        `fetched` has the bytes of `span`, if they were read with those of other pieces.
        """


class StoredTensor:
    def __init__(
        self, name: str, code: int, shape: Shape, pieces: list[Piece], listed_in: str
    ) -> None:
        self.name, self.code, self.shape, self.pieces = name, code, shape, pieces
        self.listed_in = listed_in
        self._tiling: Tiling | None = None

    def pieces_in(self, box: Box) -> list[Piece]:
        near = (
            [self.pieces[at] for at in self._tiling.touching(box)] if self._tiling else self.pieces
        )
        return [piece for piece in near if overlap(piece.box, box) is not None]

    def absorb(self, other: StoredTensor) -> None:
        if (self.code, self.shape) != (other.code, other.shape):
            raise self._disagreement(
                f"it is {type_name(self.code)} of shape {self.shape} in {self.listed_in!r}, but "
                f"{type_name(other.code)} of shape {other.shape} in {other.listed_in!r}",
                other.listed_in,
            )
        self.pieces += other.pieces

    def tile(self) -> None:
        """Checks that no pieces overlap, and makes them quick to find."""
        if len(self.pieces) < 2:
            return
        self._tiling = Tiling()
        for piece in self.pieces:
            if touched := self.pieces_in(piece.box):
                first, second = (
                    f"{as_text(each.extents) or '-'!r} in {each.listed_in.path!r}"
                    for each in (touched[0], piece)
                )
                raise self._disagreement(
                    f"its slice {first} overlaps {second}", piece.listed_in.path
                )
            self._tiling.add(piece.box)

    def _disagreement(self, how: str, path: str) -> DataLossError:
        hint = "" if path == self.listed_in else "; if they are two checkpoints, name only one"
        return DataLossError(
            f"the files disagree about the tensor {self.name!r}: {how}{hint}", path
        )


class WholeTensors:  # no ABC, for which `isinstance` would be a good part of a small read
    """The tensors that one file lists as a single whole piece, each described by a plain tuple.

    A checkpoint can have many thousands, so a `StoredTensor` is made only when it is needed. A
    subclass writes `tensor`. It may override the shortcuts, which leave out whatever is large, odd
    or damaged: an `Assembly` then reads that, or says what is wrong.
    """

    def __init__(self, descriptions: dict[str, tuple[Any, ...]]) -> None:
        self.descriptions = descriptions  # each starts with the DataType and the shape

    def tensor(self, name: str) -> StoredTensor:
        raise NotImplementedError

    def read_small(self, name: str) -> Array | None:
        return None

    def load_small(self) -> dict[str, Array]:
        return {}


class Listing(NamedTuple):
    """What a V1 file, a V2 index or a safetensors file says."""

    file: File
    tensors: list[StoredTensor]  # those that are not in `whole`
    format: str  # as `save` names it
    data_files: int = 1
    whole: WholeTensors | None = None


# For each name, its tensor or what can make that.
Catalog: TypeAlias = dict[str, StoredTensor | WholeTensors]


def catalog_of(listings: Iterable[Listing]) -> Catalog:
    """Returns the names in order. A tensor that several files list has the pieces of all."""
    catalog: Catalog = {}
    made: dict[str, StoredTensor] = {}
    for listing in listings:
        tensors = listing.tensors
        if whole := listing.whole:
            homes = dict.fromkeys(whole.descriptions, whole)
            repeated = sorted(homes.keys() & catalog.keys())
            tensors = [*(homes.pop(name).tensor(name) for name in repeated), *tensors]
            catalog |= homes
        for tensor in tensors:
            first = stored_tensor(tensor.name, catalog.get(tensor.name, tensor))
            catalog[tensor.name] = made[tensor.name] = first
            if first is not tensor:
                first.absorb(tensor)
    for tensor in made.values():
        tensor.tile()
    names = sorted(catalog)
    return catalog if names == list(catalog) else {name: catalog[name] for name in names}


def stored_tensor(name: str, home: StoredTensor | WholeTensors) -> StoredTensor:
    return home if isinstance(home, StoredTensor) else home.tensor(name)


def combine(listings: Iterable[Listing]) -> dict[str, StoredTensor]:
    """The tensors by name, in order, each with the pieces of all files."""
    return {name: stored_tensor(name, home) for name, home in catalog_of(listings).items()}
