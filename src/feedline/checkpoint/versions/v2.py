"""Reads V2, the bundle: a table that says where each tensor lies in the data files."""

from __future__ import annotations

from typing import NamedTuple

from feedline import _kernels
from feedline.checkpoint.errors import blaming, damage
from feedline.checkpoint.table.reader import SortedTable
from feedline.checkpoint.tensors.boxes import Shape, shape_of, volume
from feedline.checkpoint.tensors.slices import Extents, as_text
from feedline.checkpoint.tensors.stored import Listing, Piece, StoredTensor
from feedline.checkpoint.tensors.values import Destination, check_raw_size, read_raw
from feedline.checkpoint.versions.messages import (
    HEADER_KEY,
    SLICE_KEY_START,
    check_version,
    decode_name,
    slice_key,
)
from feedline.checkpoint.versions.v2_strings import read_strings
from feedline.checkpoint.versions.v2_whole import V2WholeTensors
from feedline.errors import DataLossError
from feedline.formats.proto.data_types import dtype_for
from feedline.formats.proto.protobuf import by_number, bytes_in, number_in
from feedline.io.file import File
from feedline.io.names import split_query
from feedline.io.ranges import CheckedRange, Source
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage
from feedline.spec.dtypes import STRING

INDEX = ".index"
SHARDS, IS_BIG_ENDIAN, VERSION = 1, 2, 3


class Place(NamedTuple):
    shard: int
    offset: int
    size: int
    checksum: int


def data_path(prefix: str, shard: int, shards: int) -> str:
    return ShardSet(f"{prefix}.data", shards).path(shard)


def shards_in(header: memoryview) -> int | None:
    """Returns a header's number of shards, or None for V1's, whose first field is no number."""
    return None if bytes(header[:1]) == b"\n" else number_in(by_number(header), SHARDS)


class Bundle:
    def __init__(self, index: File, header: memoryview, storage: Storage) -> None:
        fields = by_number(header)
        check_version(bytes_in(fields, VERSION), index.path)
        self.index = index
        self.shards = number_in(fields, SHARDS)
        self.is_big_endian = bool(number_in(fields, IS_BIG_ENDIAN))
        self._storage = storage
        self._found: dict[int, File] = {}

    def path_of(self, shard: int) -> str:
        if file := self._found.get(shard):
            return file.path
        index, query = split_query(self.index.path)
        return data_path(index.removesuffix(INDEX), shard, self.shards) + query

    def find_file(self, shard: int) -> File | None:
        if file := self._storage.find(self.path_of(shard)):
            self._found[shard] = file
        return file

    def file_with(self, place: Place, tensor: str) -> File:
        end, file = place.offset + place.size, self._found.get(place.shard)
        if not file or file.size < end:  # a copy may have been under way
            path, file = self.path_of(place.shard), self.find_file(place.shard)
            if not file:
                raise DataLossError(f"cannot read the tensor {tensor!r}: {path!r} is missing", path)
            if file.size < end:
                raise damage(path, f"it is cut short, at {file.size} bytes of {end}", tensor)
        return file

    def list(self, table: SortedTable) -> Listing:
        whole, entries = _kernels.list_v2(table.blocks(), self.shards)
        tensors = []
        for key, message in entries.items():
            if key != HEADER_KEY and not key.startswith(SLICE_KEY_START):
                with blaming(self.index.path, name := decode_name(key)):
                    tensors.append(self._tensor(name, message, entries))
        return Listing(self.index, tensors, "v2", self.shards, V2WholeTensors(self, whole))

    def whole_tensor(self, name: str, code: int, shape: Shape, *place: int) -> StoredTensor:
        piece = V2Piece(self, (None,) * len(shape), shape, Place(*place))
        return StoredTensor(name, code, shape, [piece], self.index.path)

    def _tensor(self, name: str, message: bytes, entries: dict[bytes, bytes]) -> StoredTensor:
        code, shape, slices, *place = _kernels.parse_v2_entry(message)
        if not slices:
            return self.whole_tensor(name, code, shape, *place)
        tensor = StoredTensor(name, code, shape, [], self.index.path)
        for extents in slices:
            if (own := entries.get(slice_key(name, extents))) is None:
                raise ValueError(
                    f"it lists the slice {as_text(extents)!r}, but has no entry for it"
                )
            own_code, own_shape, _, *place = _kernels.parse_v2_entry(own)
            piece = V2Piece(self, extents, shape, Place(*place))
            if (own_code, own_shape) != (code, shape_of(piece.box)):
                raise ValueError(f"its slice {as_text(extents)!r} has another dtype or shape")
            tensor.pieces.append(piece)
        return tensor


class V2Piece(Piece):
    def __init__(self, bundle: Bundle, extents: Extents, shape: Shape, place: Place) -> None:
        super().__init__(bundle.index, extents, shape)
        if place.shard >= bundle.shards:
            raise ValueError(f"it is in shard {place.shard}, of only {bundle.shards}")
        self.bundle, self.place = bundle, place

    @property
    def path(self) -> str:
        return self.bundle.path_of(self.place.shard)

    def file(self, tensor: StoredTensor) -> File:
        return self.bundle.file_with(self.place, tensor.name)

    @property
    def span(self) -> tuple[int, int]:
        return self.place.offset, self.place.size

    def is_divisible(self, tensor: StoredTensor) -> bool:
        return dtype_for(tensor.code) != STRING

    def check_size(self, tensor: StoredTensor) -> None:
        dtype, count = dtype_for(tensor.code), volume(self.box)
        with blaming(self.listed_in.path, tensor.name):
            if dtype == STRING:
                if count + 4 > self.place.size:
                    raise ValueError(f"it has {self.place.size} bytes for {count} string(s)")
            elif dtype is not None:
                check_raw_size(self.place.size, count, dtype)
        self.file(tensor)

    def read(
        self, tensor: StoredTensor, destination: Destination, threads: int, fetched: Source | None
    ) -> None:
        span = CheckedRange(fetched or self.file(tensor), *self.span, self._check)
        read = read_strings if destination.dtype == STRING else read_raw
        read(span, destination, threads, self.bundle.is_big_endian)

    def _check(self, crc: int) -> None:
        if _kernels.mask_crc32c(crc) != self.place.checksum:
            _, offset, size, _ = self.place
            raise ValueError(f"the {size} bytes from byte {offset} fail their checksum")
