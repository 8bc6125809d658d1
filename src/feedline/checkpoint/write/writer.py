"""What both versions' writers check and remember."""

import functools
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.checkpoint.tensors.boxes import (
    Box,
    Shape,
    Tiling,
    is_too_large,
    shape_of,
    volume,
    whole,
)
from feedline.checkpoint.tensors.conversion import as_tensor
from feedline.checkpoint.tensors.slices import Extents, as_shape, as_text, box_of, resolve
from feedline.checkpoint.tensors.stored import SMALL_BYTES
from feedline.checkpoint.versions.messages import encode_name
from feedline.formats.proto.data_types import CODES, code_for, type_name
from feedline.io.atomic import AtomicFile
from feedline.io.file_writer import FileWriter
from feedline.io.names import Path, anchored, as_path
from feedline.io.storage import Storage
from feedline.spec.arguments import checking
from feedline.spec.dtypes import Array, DType


@dataclass
class WrittenTensor:
    name: str
    code: int
    shape: Shape
    slices: list[Extents] = field(default_factory=list)
    tiling: Tiling = field(default_factory=Tiling)


class SliceWriter(FileWriter):
    """The base of the V1 and V2 writers, which checks and records each slice.

    A subclass writes `_create`, `_prepare`, `_add_small` and `_complete`, and gets `add` and
    `finish`. `_tensors` holds what has been written through `_prepare`.
    """

    _ENDED = "finished"

    def __init__(self, path: str, storage: Storage) -> None:
        self._storage = storage
        self._tensors: dict[str, WrittenTensor] = {}
        self._small: dict[str, tuple[int, Shape]] = {}  # what went through `_add_small`
        make_parent(path, storage)
        super().__init__(path, self._create(path))

    def add(self, name: str, shape: Any, slice: Any, data: Any) -> None:
        """Writes one slice of a tensor. The data is not kept, so its memory can be used again.

        A slice that is refused leaves the writer as it was.

        Args:
            name: The tensor.
            shape: The whole tensor's shape.
            slice: A `TensorSlice`, its text, or a NumPy index without steps. None is all of it.
            data: An array or any library's tensor, in the slice's shape or flat.

        Raises:
            ValueError: The slice is out of bounds, overlaps an earlier one or is too large for the
                format; the data has another size; or the shape or dtype is not the earlier one.
            TypeError: The format has no such dtype.
        """
        with self._lock:
            self._check_open()
            is_whole = slice is None and type(data) is np.ndarray and type(shape) is tuple
            if is_whole and shape == data.shape and self._take_shortcut(name, data):
                return
            with checking(f"the tensor {name!r}"):
                check_name(name)
                array = as_tensor(data)
                tensor = self._tensor(name, code_for(array.dtype), as_shape(shape))
                extents = resolve(slice, tensor.shape)[0]
                box = box_of(extents, tensor.shape)
                _check_data(array, extents, box)
                if touched := tensor.tiling.touching(box):
                    earlier = as_text(tensor.slices[touched[0]])
                    raise ValueError(f"the slice {as_text(extents)!r} overlaps {earlier!r}")
                if not volume(box):
                    if tensor.slices or 0 not in tensor.shape:
                        return  # such as the share of one writer too many
                    extents = (None,) * len(box)  # TensorFlow takes no length of 0
                write = self._prepare(tensor, extents, array)
            with self._writing():
                write()
                self._tensors[name] = tensor
                tensor.slices.append(extents)
                tensor.tiling.add(box)

    def finish(self) -> None:
        """Syncs the checkpoint to disk and puts it at its path. Finishing again does nothing."""
        self._end()

    @abstractmethod
    def _create(self, path: str) -> AtomicFile:
        """Creates the file into which the slices are written."""

    @abstractmethod
    def _prepare(self, tensor: WrittenTensor, extents: Extents, data: Array) -> Callable[[], None]:
        """Raises if the format cannot hold the slice. Else returns the function that writes it."""

    @abstractmethod
    def _add_small(self, name: str, code: int, array: Array) -> bool:
        """Writes a small, whole tensor of numbers. False if the format has no such type."""

    def _add_all(self, tensors: Iterable[tuple[str, Array]]) -> None:
        """Writes whole tensors for `save`, which shares its writer with no thread."""
        for name, array in tensors:
            if not self._take_shortcut(name, array):
                self.add(name, array.shape, None, array)

    def _take_shortcut(self, name: Any, data: Array) -> bool:
        """Writes a small tensor that is plainly right, for which the full checks are too slow."""
        if not (
            0 < data.nbytes < SMALL_BYTES
            and (code := _small_code(dtype := data.dtype))
            and type(name) is str
            and name
            and name.isprintable()
            and name not in self._small
            and name not in self._tensors
        ):
            return False
        if dtype.metadata:
            code = code_for(dtype)
        try:
            if is_written := self._add_small(name, code, data):
                self._small[name] = code, data.shape
        except BaseException:
            with self._writing():  # which is too slow to enter for each tensor
                raise
        return is_written

    def _leave(self) -> None:
        self.finish()

    def _tensor(self, name: str, code: int, shape: Shape) -> WrittenTensor:
        tensor = self._tensors.get(name)
        if name in self._small:
            tensor = WrittenTensor(name, *self._small[name])
            tensor.slices.append((None,) * len(tensor.shape))
            tensor.tiling.add(whole(tensor.shape))
        if tensor is None:
            if is_too_large(shape):
                raise ValueError(f"the shape {shape} is too large")
            return WrittenTensor(name, code, shape)
        if shape != tensor.shape:
            raise ValueError(f"the shape is {shape}, but an earlier slice had {tensor.shape}")
        if code != tensor.code:
            raise ValueError(
                f"the dtype is {type_name(code)}, but an earlier slice had {type_name(tensor.code)}"
            )
        return tensor


@functools.lru_cache(maxsize=64)
def _small_code(dtype: DType) -> int:
    """Returns the plain DataType of numbers in the machine's byte order, and 0 for all else."""
    return CODES.get(dtype.name, 0) if dtype.isnative else 0


def check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if encode_name(name)[:1] in (b"", b"\0"):
        raise ValueError("a name cannot be empty, or start with a zero byte")


def path_to_write(path: Path) -> str:
    text = as_path(path)
    if os.path.basename(text) in ("", ".", "..") or os.path.isdir(text):
        example = os.path.join(text, "model.ckpt")
        raise IsADirectoryError(f"{text!r} names a folder; add a name, as in {example!r}")
    return anchored(text)


def make_parent(path: str, storage: Storage) -> None:
    folder = os.path.dirname(path)
    if not folder.endswith(":"):  # all that is left of a URL such as memory://name
        storage.make_folder(folder)


def _check_data(data: Array, extents: Extents, box: Box) -> None:
    if data.shape == shape_of(box):
        return
    # As many values in another shape are a transposed matrix more often than not.
    sizes, expected = ([n for n in shape if n != 1] for shape in (data.shape, shape_of(box)))
    if data.size != volume(box) or (data.ndim > 1 and sizes != expected):
        raise ValueError(
            f"the data has the shape {data.shape}, but the slice {as_text(extents)!r} has "
            f"{shape_of(box)}"
        )
