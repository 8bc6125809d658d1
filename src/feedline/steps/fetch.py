"""`Fetch`, the step that turns references into the images' bytes."""

from __future__ import annotations

import itertools
import math
import os
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._kernels import ByteStrings
from feedline.engine.data.columns import Column, Dense, Objects
from feedline.engine.data.spans import SpanBatch, SpanBatches, Spans, placeholders
from feedline.errors import DataLossError
from feedline.formats.example.parse_errors import origin_of
from feedline.formats.images import references
from feedline.io.names import Path, as_path
from feedline.io.storage import Storage
from feedline.redaction import redact_path
from feedline.spec.arguments import checking
from feedline.spec.dtypes import STRING, dtype_name
from feedline.spec.specs import TensorSpec
from feedline.steps.step import Chain, Fault, Faults, Job, Step, chain_of
from feedline.steps.strings_of import strings_of
from feedline.tags import stored

if TYPE_CHECKING:
    from feedline.formats.tfds.fetching import ImageStore


@stored("Fetch")
@dataclass(frozen=True, repr=False)
class Fetch(Step):
    """A step of `map_fields` that turns `load_tfds`' references into the images' bytes.

    It must be a field's first step, and `image.Decode` may follow. A field may hold an array of
    references, and `b""` stays as it is. An image that does not have its checksum fails its element
    with a `DataLossError`.

    Args:
        folders: The datasets' folders, as they are named now, or folders above them. No file
            outside them is read. They may be URLs.
        storage_options: For fsspec, if a folder is a URL.
    """

    folders: Path | Sequence[Path]
    _: KW_ONLY
    storage_options: Mapping[str, Any] | Storage | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        given, options = self.folders, self.storage_options
        with checking("Fetch"):
            is_one = isinstance(given, str | bytes | os.PathLike) or not hasattr(given, "__iter__")
            if not (folders := tuple(map(as_path, [given] if is_one else given))):  # type: ignore[arg-type]
                raise ValueError("folders is empty; name the folders that load_tfds read")
            storage = options if isinstance(options, Storage) else Storage(options)
        vars(self).update(folders=folders, storage_options=storage)

    def __repr__(self) -> str:
        return f"Fetch({list(map(redact_path, vars(self)['folders']))})"

    @staticmethod
    def _chain_type() -> type[Chain]:
        return FetchChain

    @cached_property
    def _store(self) -> ImageStore:
        from feedline.formats.tfds.fetching import ImageStore  # slow to import

        return ImageStore(vars(self)["folders"], vars(self)["storage_options"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_store"}


class FetchChain(Chain):
    """Fetches a field's images, and hands them to the later steps without making `bytes`."""

    is_heavy = True
    precedes_others = True

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__(steps)
        fetch, *rest = steps
        assert isinstance(fetch, Fetch)
        self._fetch, self._store = fetch, fetch._store
        self._rest = chain_of(rest) if rest else None
        if self._rest and (isinstance(self._rest, FetchChain) or not self._rest.reads_strings):
            name = type(rest[0]).__name__
            raise ValueError(f"Fetch gives an image's file, so put Decode() before {name}")

    @property
    def reads_strings(self) -> bool:
        return False  # it compares references, and so needs them as `bytes`

    def spec(self, leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            raise TypeError(f"Fetch takes dense arrays of references, not the values of {leaf!r}")
        if leaf.dtype != STRING and leaf.dtype.kind != "S":
            raise TypeError(
                f"Fetch takes references, not values of {dtype_name(leaf.dtype)}; give load_tfds "
                'decode_images="reference"'
            )
        files = TensorSpec(leaf.shape, STRING)
        return self._rest.spec(files) if self._rest else files

    def apply(self, column: Column, job: Job) -> tuple[Column, Faults]:
        given, shapes, faults = strings_of(_unpadded(column), job, "a reference")
        values = given if isinstance(given, tuple) else given.to_array().tolist()
        # The fields of a block share what is fetched, since a goal is often also an observation.
        fetched = job.shared.setdefault(self._fetch, _Fetched())
        images, problems = fetched.get(values, self._store)
        bounds = [0, *itertools.accumulate(map(math.prod, shapes))]
        for at, fault in problems.items():
            if (row := int(np.searchsorted(bounds, at, side="right")) - 1) not in job.failed:
                faults.setdefault(row, fault)
        files: Column
        if shapes.count(shapes[0]) == len(shapes):
            files = Spans(images, Dense(placeholders((job.rows, *shapes[0]))))
        else:
            spans = zip(itertools.pairwise(bounds), shapes, strict=True)
            files = SpanBatches([SpanBatch(images.slice(*at), placeholders(s)) for at, s in spans])
        if not self._rest:
            return Objects([_unboxed(row) for row in files.rows()]), faults
        job.failed = {*job.failed, *faults}
        results, later_faults = self._rest.apply(files, job)
        return results, later_faults | faults

    def caveat(self) -> str | None:
        return self._rest.caveat() if self._rest else None


class _Fetched:
    """The images that one block has asked for so far, each once."""

    def __init__(self) -> None:
        self._numbers = {b"": 0}
        self._images = ByteStrings.blank()
        self._faults: dict[int, Fault] = {}

    def get(self, values: Sequence[bytes], store: ImageStore) -> tuple[ByteStrings, Faults]:
        """An image for each value, and the faults by the values' places."""
        numbers = self._numbers
        if new := [value for value in dict.fromkeys(values) if value not in numbers]:
            self._add(new, store)
        chosen = list(map(numbers.__getitem__, values))
        faults = self._faults and {
            at: self._faults[number] for at, number in enumerate(chosen) if number in self._faults
        }
        return self._images.take(np.array(chosen, np.int64)), faults

    def _add(self, values: list[bytes], store: ImageStore) -> None:
        first = len(self._images)
        if places := references.decode(values):
            images, damage = store.read(places)
            for at, text in damage.items():
                self._faults[first + at] = Fault(text, origin_of(images, at), DataLossError)
        elif len(values) > 1:
            for value in values:
                self._add([value], store)
            return
        else:
            images = ByteStrings.blank()
            self._faults[first] = Fault(_why_no_reference(values[0]), kind=ValueError)
        self._images = ByteStrings.join([self._images, images])
        self._numbers.update(zip(values, itertools.count(first)))


def _why_no_reference(value: bytes) -> str:
    shown = reprlib.repr(value)
    if len(value) == references.LENGTH and value[:2] == b"fl" and value[2:3] > b"1":
        return f"{shown} is a reference of a later format. Upgrade feedline"
    return f'{shown} is no reference. Fetch takes those of load_tfds(decode_images="reference")'


def _unpadded(column: Column) -> Column:
    """The column with `bytes` for fixed-width strings, which `np.repeat` makes of one reference."""

    def unpadded(value: Any) -> Any:
        is_padded = isinstance(value, np.ndarray) and value.dtype.kind == "S"
        return value.astype(object) if is_padded else value

    if isinstance(column, Dense):
        return Dense(unpadded(column.array))
    return Objects(list(map(unpadded, column.items))) if type(column) is Objects else column


def _unboxed(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value
