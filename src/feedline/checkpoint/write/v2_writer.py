"""Writes V2."""

from collections.abc import Callable, Mapping
from typing import Any

from feedline import _kernels
from feedline.checkpoint.locate.locating import is_chained
from feedline.checkpoint.table.summed_output import SummedOutput
from feedline.checkpoint.tensors.slices import Extents
from feedline.checkpoint.tensors.values import raw_bytes_of, strings_of
from feedline.checkpoint.versions.v2 import INDEX, Place, data_path
from feedline.checkpoint.versions.v2_strings import sum_lengths
from feedline.checkpoint.write.bundle_files import Index, install_bundle
from feedline.checkpoint.write.writer import SliceWriter, WrittenTensor, path_to_write
from feedline.io.atomic import AtomicFile, create_atomic
from feedline.io.names import Path
from feedline.io.storage import Storage
from feedline.spec.dtypes import STRING, Array


class BundleWriter(SliceWriter):
    """Writes slices of tensors as a V2 checkpoint, which appears whole on `finish`, or not at all.

    Use it in a `with` block. Whenever the process ends, `prefix` holds the earlier checkpoint or
    the new one. `merge` joins the checkpoints of several writers.

    Args:
        prefix: The files are `<prefix>.index` and `<prefix>.data-00000-of-00001`.
        storage_options: For fsspec, if `prefix` is a URL.
    """

    def __init__(self, prefix: Path, *, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__(prefix_to_write(prefix), Storage(storage_options))
        self._output = SummedOutput(self._check_open())
        self._index = Index()

    def _create(self, path: str) -> AtomicFile:
        return create_atomic(data_path(path, 0, 1), self._storage, through_link=False)

    def _prepare(self, tensor: WrittenTensor, extents: Extents, data: Array) -> Callable[[], None]:
        strings = strings_of(data) if data.dtype == STRING else None

        def write() -> None:
            start = self._output.size
            crc = (
                self._write_strings(*strings) if strings else self._output.write(raw_bytes_of(data))
            )
            place = Place(0, start, self._output.size - start, _kernels.mask_crc32c(crc))
            self._index.add(tensor.name, tensor.code, tensor.shape, extents, place)

        return write

    def _add_small(self, name: str, code: int, array: Array) -> bool:
        data, entry = _kernels.encode_v2_tensor(code, array, self._output.size)
        self._output.append(data)
        self._index.add_encoded(name.encode(), entry)
        return True

    def _write_strings(self, strings: list[bytes], lengths: Array) -> int:
        self._output.write([_kernels.pack_integers(lengths).data])
        crc = sum_lengths(lengths)
        crc = self._output.write([_kernels.mask_crc32c(crc).to_bytes(4, "little")], crc)
        return self._output.write(strings, crc)

    def _complete(self, file: AtomicFile) -> None:
        self._output.flush()
        file.sync()
        install_bundle(self._path, self._index, [file.commit], self._storage)


def prefix_to_write(prefix: Path) -> str:
    if is_chained(path := path_to_write(prefix)):
        raise ValueError(f"V2's files cannot be written into an archive, as {path!r} asks")
    return path.removesuffix(INDEX)
