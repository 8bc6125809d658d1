"""The reader of every format."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from feedline.checkpoint.errors import UnknownTensorError
from feedline.checkpoint.locate.locating import Location
from feedline.checkpoint.locate.shard_sets import other_shards
from feedline.checkpoint.tensors.assembly import Assembly
from feedline.checkpoint.tensors.boxes import Shape
from feedline.checkpoint.tensors.huge_pages import HugePages
from feedline.checkpoint.tensors.slices import TensorSlice
from feedline.checkpoint.tensors.stored import (
    Listing,
    StoredTensor,
    WholeTensors,
    catalog_of,
    stored_tensor,
)
from feedline.checkpoint.versions.listing import list_file
from feedline.errors import DataLossError
from feedline.formats.proto.data_types import dtype_for, type_name
from feedline.io.names import Path
from feedline.io.storage import threads_for
from feedline.runtime.background import concurrently
from feedline.spec.arguments import flag
from feedline.spec.dtypes import Array, DType

_OPAQUE = np.dtype("V")


class TensorSliceReader(Mapping[str, Array]):
    """The tensors in all files that match, as a read-only mapping from names to arrays.

    Opening reads only the indexes. A reader is safe across threads, and keeps no file open.

    Args:
        pattern: A glob, a list of files, or anything else that `open` takes. Unlike `open`, this
            adds no other shards of V1 or safetensors, and only warns if one is missing.
        verify: What `read` does unless it is told otherwise.
        storage_options: For fsspec, if that is a URL.

    Raises:
        FileNotFoundError: Nothing matches.
        DataLossError: An index is damaged, or the files disagree about a tensor.
        VersionError: A file's version rules out this reader.
    """

    _verifies = True  # also in a pickle that does not say

    def __init__(
        self,
        pattern: Path | Sequence[Path],
        *,
        verify: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._verifies = flag(verify, "verify")
        location = Location.of(pattern, storage_options)
        paths = location.find()
        self._where = str(location)
        if missing := other_shards(paths, location.storage)[1]:
            logging.getLogger("feedline").warning("%s", _lack_of(missing))
            self._where += f" (whose shard {missing[0]!r} is missing)"
        self._open(location, paths)

    @property
    def num_files(self) -> int:
        """How many files hold the tensors' data. V2's indexes do not count."""
        return self._num_files

    def has_tensor(self, name: str) -> bool:
        """Whether any file lists the name."""
        return name in self

    def shape(self, name: str) -> tuple[int, ...]:
        """The whole tensor's shape."""
        return self._describe(name)[1]

    def dtype(self, name: str) -> DType:
        """The dtype of what `read` gives: `object` for strings, `void` for what it cannot read."""
        dtype = dtype_for(self._describe(name)[0])
        return _OPAQUE if dtype is None else dtype

    def stored_type(self, name: str) -> str:
        """TensorFlow's name for a tensor's type, such as `"float32"`, `"qint8"` or `"variant"`."""
        return type_name(self._describe(name)[0])

    def slices(self, name: str) -> list[TensorSlice]:
        """The stored pieces, in the order of their starts."""
        pieces = sorted(self._tensor(name).pieces, key=lambda p: [axis.start for axis in p.box])
        return [TensorSlice(piece.extents) for piece in pieces]

    def read(
        self, name: str, slice: Any = None, out: Array | None = None, *, verify: bool | None = None
    ) -> Array:
        """A tensor or any slice of it, from the stored pieces that this touches.

        Args:
            name: The tensor.
            slice: A `TensorSlice`, its text, or a NumPy index, which may have steps. None is all.
            out: An array of the result's shape to fill and return. Its dtype may be wider. After a
                `DataLossError` for damage, it holds nothing of use.
            verify: Whether to read each touched piece whole, and check its checksum. False reads
                only the slice, and so misses damage. None does as the reader was opened.

        Raises:
            KeyError: There is no such tensor.
            MissingSliceError: Part of the slice was never saved.
            DataLossError: A file is damaged or missing, or was replaced after it was opened.
        """
        verifies = self._verifies if verify is None else flag(verify, "verify")
        home = self._tensors.get(name) if slice is None and out is None else None
        if isinstance(home, WholeTensors) and (array := home.read_small(name)) is not None:
            return array
        with Assembly(self._where, verifies=verifies) as assembly:
            result = assembly.request(self._tensor(name), slice, out)
            assembly.run()
        return result

    def get(self, name: str, default: Any = None, /) -> Any:
        """The whole tensor, or `default` if there is none of that name."""
        return self.read(name) if name in self else default

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    # Mapping's comparison would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        return f"<TensorSliceReader of {len(self)} tensor(s) in {self._where}>"

    def _open(self, location: Location, paths: Sequence[str]) -> None:
        listings = concurrently(
            lambda path: list_file(path, location.storage)[0], paths, threads_for(paths)
        )
        self._adopt(listings)

    def _adopt(self, listings: Sequence[Listing]) -> None:
        self._tensors = catalog_of(listings)
        self._num_files = sum(listing.data_files for listing in listings)

    def _tensor(self, name: str) -> StoredTensor:
        if (home := self._tensors.get(name)) is None:
            raise UnknownTensorError(name, list(self._tensors), self._where)
        return stored_tensor(name, home)

    def _describe(self, name: str) -> tuple[int, Shape]:
        """Returns a tensor's DataType and shape, with no look at its pieces."""
        if not isinstance(home := self._tensors.get(name), WholeTensors):
            tensor = self._tensor(name)
            return tensor.code, tensor.shape
        code, shape = home.descriptions[name][:2]
        return code, shape


def open(
    path: Path | Sequence[Path],
    *,
    verify: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> TensorSliceReader:
    """A reader of a V1 or V2 checkpoint, or of safetensors.

    Args:
        path: The prefix, any one of the files, a glob, a training folder or a SavedModel folder,
            on a disk or as a URL.
        verify: What `read` does unless it is told otherwise. The index is always checked.
        storage_options: For fsspec, if that is a URL.

    Raises:
        FileNotFoundError: There is no checkpoint.
        ValueError: A folder has several, and does not say which is the latest.
        DataLossError: An index is damaged, a V1 shard is missing, or the files disagree.
        VersionError: A file's version rules out this reader.
    """
    verifies = flag(verify, "verify")
    location = Location.of(path, storage_options)
    paths = location.find()
    others, missing = other_shards(paths, location.storage)
    if missing:
        raise DataLossError(
            f"{_lack_of(missing)}; TensorSliceReader reads what the others have", missing[0]
        )
    reader = TensorSliceReader.__new__(TensorSliceReader)
    reader._where, reader._verifies = str(location), verifies
    reader._open(location, sorted([*paths, *others]))
    return reader


def load(
    path: Path | Sequence[Path],
    *,
    verify: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Array]:
    """Every tensor of a checkpoint, by name. It takes and raises what `open` and `read` do.

    Entries that are neither numbers nor strings, such as a tf.data iterator's state, are left out
    with a logged warning.
    """
    reader = open(path, verify=verify, storage_options=storage_options)
    arrays: dict[str, Array] = {}
    for home in dict.fromkeys(reader._tensors.values()):
        if isinstance(home, WholeTensors):
            arrays |= home.load_small()
    # `read` uses no huge pages: its caller may drop each result, whose warm memory malloc reuses.
    with Assembly(reader._where, HugePages().empty, reader._verifies) as assembly:
        for name in readable_names(reader, [name for name in reader if name not in arrays]):
            arrays[name] = assembly.request(reader._tensor(name))
        assembly.run()
    return {name: arrays[name] for name in reader if name in arrays}


def readable_names(reader: TensorSliceReader, names: Collection[str]) -> list[str]:
    """Returns those of the names whose tensors hold numbers or strings, and warns of the others."""
    opaque = {name for name in names if reader.dtype(name) is _OPAQUE}
    if opaque:
        listed = ", ".join(f"{name!r} ({reader.stored_type(name)})" for name in sorted(opaque))
        logging.getLogger("feedline").warning(
            "leaving out what is neither numbers nor strings in %s: %s", reader._where, listed
        )
    return [name for name in names if name not in opaque]


def _lack_of(missing: Sequence[str]) -> str:
    more = f", as are {len(missing) - 1} more" if len(missing) > 1 else ""
    return f"the checkpoint's shard {missing[0]!r} is missing{more}"
