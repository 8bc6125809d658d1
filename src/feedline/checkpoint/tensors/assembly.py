"""Puts slices together from the stored pieces."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.checkpoint.errors import MissingSliceError, blaming
from feedline.checkpoint.tensors.boxes import Box, Shape, holes, overlap, shape_of, volume
from feedline.checkpoint.tensors.slices import describe, select
from feedline.checkpoint.tensors.stored import SAMPLES, Piece, StoredTensor
from feedline.checkpoint.tensors.transfers import Transfer, run_transfers
from feedline.checkpoint.tensors.values import Destination
from feedline.errors import DataLossError
from feedline.formats.proto.data_types import dtype_for, type_name
from feedline.io.file import File
from feedline.spec.arguments import checking
from feedline.spec.dtypes import STRING, Array, DType

_HOLES_SHOWN = 3


class Assembly:
    """Reads slices of tensors. Each `request` returns an empty array, which `run` fills."""

    def __init__(
        self, where: str, empty: Callable[[Shape, DType], Array] = np.empty, verifies: bool = True
    ) -> None:
        self._where = where
        self._verifies = verifies
        self._empty = empty
        self._transfers: list[Transfer] = []
        # The files that must not have changed, each with a tensor to name in errors.
        self._files: dict[File, str] = {}

    def __enter__(self) -> "Assembly":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Raises if a file has changed that the reads relied on."""
        if error is None or isinstance(error, DataLossError | OSError):
            for file, name in self._files.items():
                if file.has_changed():
                    raise DataLossError(
                        f"cannot read the tensor {name!r}: {file.path!r} was changed or removed "
                        "after it was opened; open it again",
                        file.path,
                    ) from error

    def request(self, tensor: StoredTensor, spelling: Any = None, out: Any = None) -> Array:
        with checking(f"the tensor {tensor.name!r}"):
            if (dtype := dtype_for(tensor.code)) is None:
                raise TypeError(
                    f"its type is {type_name(tensor.code)}, which is neither numbers nor strings, "
                    "so only its own library can read it; `load` gives all the others"
                )
            wanted, shape, backwards = select(spelling, tensor.shape)
            if out is not None:
                _check_out(out, shape, dtype)
        pieces = tensor.pieces_in(wanted)
        self._check_cover(tensor, wanted, pieces)
        for piece in pieces:
            self._files.setdefault(piece.listed_in, tensor.name)
            with blaming(piece.path, tensor.name):
                piece.check_size(tensor)
            # Without a checksum, nothing else ties the data to its listing.
            if not self._verifies and (file := piece.file(tensor)) not in self._files:
                self._files[file] = tensor.name
                file.sample(SAMPLES)
        result: Array = self._empty(shape, dtype) if out is None else out
        # Axes of size 1 come back without a copy, whatever the strides.
        view = result.view(np.ndarray).reshape(shape_of(wanted))
        if backwards:
            view = np.flip(view, backwards)
        for piece in pieces:
            verifies = self._verifies and piece.has_checksum
            destination = Destination(piece.box, dtype, wanted, view, out is not None, verifies)
            size = volume(destination.needed) * dtype.itemsize
            self._transfers.append(Transfer(size, tensor, piece, destination))
        return result

    def run(self) -> None:
        run_transfers(self._transfers, list(self._files))

    def _check_cover(self, tensor: StoredTensor, wanted: Box, pieces: Sequence[Piece]) -> None:
        tiles = [piece.box for piece in pieces]
        if tiles == [wanted]:
            return
        commons = (overlap(tile, wanted) for tile in tiles)
        missing = volume(wanted) - sum(volume(box) for box in commons if box is not None)
        if missing:
            found = list(itertools.islice(holes(wanted, tiles), _HOLES_SHOWN + 1))
            shown = ", ".join(describe(box, tensor.shape) for box in found[:_HOLES_SHOWN])
            raise MissingSliceError(
                f"cannot read {describe(wanted, tensor.shape)} of the tensor {tensor.name!r}, of "
                f"shape {tensor.shape}: {shown}{' and more' * (len(found) > _HOLES_SHOWN)}, "
                f"{missing} value(s) in all, was not saved in {self._where}",
                tensor.listed_in,
            )


def _check_out(out: Any, shape: tuple[int, ...], dtype: DType) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has the shape {out.shape}, but the slice has {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if not _holds_all(out.dtype, dtype):
        raise TypeError(f"out has the dtype {out.dtype}, which cannot hold every {dtype}")


@functools.lru_cache(maxsize=64)
def _holds_all(wide: DType, narrow: DType) -> bool:
    if wide == narrow:
        return True
    is_no_number = wide.kind in "OSUTmM" or wide.type is np.void
    if is_no_number or narrow == STRING or not np.can_cast(narrow, wide):
        return False
    if narrow.itemsize > 2:  # NumPy calls int64 to float64 safe
        return not (narrow.kind in "iu" and wide.kind in "fc") or (
            np.finfo(wide).nmant >= 8 * narrow.itemsize - 1
        )
    # ml_dtypes calls more casts safe than are, so try every value.
    values = np.arange(2 if narrow.kind == "b" else 256**narrow.itemsize)
    values = values.astype(f"u{narrow.itemsize}").view(narrow)
    with np.errstate(all="ignore"):
        exact, widened = values.astype(complex), values.astype(wide).astype(complex)
    return bool(np.array_equal(exact, widened, equal_nan=True))
