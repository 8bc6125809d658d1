"""Looking a checkpoint over: its files, its damage, and what another format can take of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.checkpoint.errors import blaming
from feedline.checkpoint.locate.locating import Location
from feedline.checkpoint.locate.shard_sets import other_shards, set_of
from feedline.checkpoint.reader import TensorSliceReader
from feedline.checkpoint.tensors.assembly import Assembly
from feedline.checkpoint.tensors.boxes import volume, whole
from feedline.checkpoint.tensors.stored import Listing, Piece, StoredTensor
from feedline.checkpoint.versions.listing import list_file
from feedline.checkpoint.versions.safetensors import check_storable
from feedline.errors import DataLossError
from feedline.formats.proto.data_types import dtype_for
from feedline.io.storage import threads_for
from feedline.runtime.background import concurrently


class Audit(TensorSliceReader):
    """A reader that opens as much of a damaged checkpoint as it can.

    Attributes:
        losses: An error for each file that is missing, or cannot be listed.
        format: The format as `save` names it. None if no file could be listed, or they differ.
    """

    def __init__(self, paths: Sequence[str], storage_options: Mapping[str, Any]) -> None:
        location = Location.of(paths, storage_options)
        found = location.find()
        others, missing = other_shards(found, location.storage)
        found = sorted([*found, *others])

        def try_listing(path: str) -> Listing | DataLossError:
            try:
                return list_file(path, location.storage)[0]
            except DataLossError as error:
                return error

        results = concurrently(try_listing, found, threads_for(found))
        listings = [result for result in results if isinstance(result, Listing)]
        self.losses = [DataLossError(f"the shard {path!r} is missing", path) for path in missing]
        self.losses += [result for result in results if isinstance(result, DataLossError)]
        formats = {listing.format for listing in listings}
        self.format = formats.pop() if len(formats) == 1 else None
        self._indexes, self._where = found, repr(set_of(found[0]))
        try:
            self._adopt(listings)
        except DataLossError:
            if len(names := sorted(set(map(set_of, found)))) == 1:
                raise
            raise ValueError(
                f"these files are of several checkpoints, such as {names[0]!r} and {names[-1]!r}; "
                "name one"
            ) from None

    def files(self) -> list[str]:
        """Returns the files that list the tensors, and then the files that should hold the data."""
        data = {piece.path for tensor in map(self._tensor, self) for piece in tensor.pieces}
        return [*self._indexes, *sorted(data.difference(self._indexes))]

    def is_readable(self, name: str) -> bool:
        """Whether the tensor holds numbers or strings."""
        return dtype_for(self._tensor(name).code) is not None

    def fits(self, name: str, format: str) -> bool:
        """Whether `save` can write the tensor's type in that format."""
        if not self.is_readable(name):
            return False
        if format == "safetensors":
            try:
                check_storable(name, np.empty(0, self.dtype(name)))
            except (TypeError, ValueError):
                return False
        return format != "v1" or bool(_kernels.listing_field(self._tensor(name).code))

    def find_short_files(self) -> list[tuple[str, DataLossError]]:
        """Returns a tensor's name and an error for each missing or short file, reading none."""
        found: dict[str, tuple[str, DataLossError]] = {}
        pieces = [(piece, tensor) for tensor in map(self._tensor, self) for piece in tensor.pieces]
        # The last piece first, so that the error has the size that the file should have.
        pieces.sort(key=lambda pair: (not volume(pair[0].box), -(pair[0].offset or 0)))
        for piece, tensor in pieces:
            if piece.path not in found:
                try:
                    with blaming(piece.path, tensor.name):
                        piece.check_size(tensor)
                except DataLossError as error:
                    found[piece.path] = tensor.name, _placed(error, piece)
        return list(found.values())

    def find_damage(self, name: str) -> list[DataLossError]:
        """Checks each piece of a tensor, and keeps none. Unreadable types get only a size check."""
        tensor, errors = self._tensor(name), []
        for piece in tensor.pieces:
            try:
                self._check(tensor, piece)
            except DataLossError as error:
                errors.append(_placed(error, piece))
        stored = sum(volume(piece.box) for piece in tensor.pieces)
        if stored < volume(whole(tensor.shape)) and self.is_readable(name):
            try:
                self.read(name)  # which names the holes, before it takes any memory
            except DataLossError as error:
                errors.append(error.with_traceback(None))
        return errors

    def _check(self, tensor: StoredTensor, piece: Piece) -> None:
        if not self.is_readable(tensor.name):
            with blaming(piece.path, tensor.name):
                piece.check_size(tensor)
        elif volume(piece.box):
            # Reading any value of a piece checks all of it.
            with Assembly(self._where) as assembly:
                assembly.request(tensor, tuple(axis.start for axis in piece.box))
                assembly.run()


def _placed(error: DataLossError, piece: Piece) -> DataLossError:
    error.offset = piece.offset if error.path == piece.path else None
    return error.with_traceback(None)
