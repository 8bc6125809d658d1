"""Saves a nest of arrays in any format."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.checkpoint.reader import TensorSliceReader, readable_names
from feedline.checkpoint.tensors.conversion import as_tensor, is_plain_array
from feedline.checkpoint.versions import safetensors
from feedline.checkpoint.write.bundle_files import remove_bundle
from feedline.checkpoint.write.v1_writer import TensorSliceWriter
from feedline.checkpoint.write.v2_writer import BundleWriter
from feedline.checkpoint.write.writer import check_name, make_parent, path_to_write
from feedline.io.atomic import create_atomic
from feedline.io.names import Path
from feedline.io.storage import Storage
from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.dtypes import Array

_FORMATS = ("v1", "v2", "safetensors")


def save(
    path: Path,
    tensors: Any,
    format: str = "v2",
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Writes a checkpoint, which appears whole or not at all.

    It replaces a V2 checkpoint at `path`. Saving V2 leaves a single file of that very name, but
    comes before it for every reader.

    Args:
        path: The prefix for V2, and otherwise the file.
        tensors: A dict of arrays or of any library's tensors, a reader, or any nest of dicts and
            tuples. A name is the keys, fields and positions on the way to it, joined by `/`.
        format: `"v2"`, `"v1"`, or `"safetensors"`, which needs that library.
        storage_options: For fsspec, if `path` is a URL.

    Raises:
        TypeError: The format has no such dtype.
        ValueError: Two tensors get one name, or one is too large for V1.
    """
    target = path_to_write(path)
    if format not in _FORMATS:
        raise ValueError(f"format must be one of {_FORMATS}, not {format!r}")
    if target.endswith(safetensors.SUFFIX) and format != "safetensors":
        raise ValueError(f"{target!r} would hold {format.upper()}; pass format='safetensors'")
    if tensors is None or not _is_nest(tensors):
        raise TypeError(
            f"tensors must be a dict or a tuple, not {type(tensors).__name__}; name them, as in "
            "{'w': w, 'b': b}"
        )
    if format == "safetensors":
        _save_safetensors(target, dict(_named_arrays(tensors)), Storage(storage_options))
        return
    kind = TensorSliceWriter if format == "v1" else BundleWriter
    with kind(target, storage_options=storage_options) as writer:
        writer._add_all(_named_arrays(tensors))


def _save_safetensors(path: str, arrays: Mapping[str, Array], storage: Storage) -> None:
    for name, array in arrays.items():
        with checking(f"the tensor {name!r}"):
            check_name(name)
            safetensors.check_storable(name, array)
    make_parent(path, storage)
    with create_atomic(path, storage) as file:
        safetensors.write_safetensors(file, arrays)
        file.commit()
    remove_bundle(path, storage)


def _named_arrays(tensors: Any) -> Iterator[tuple[str, Array]]:
    """Yields one array at a time, so that only one is fetched from a reader or a device."""
    seen = set()
    for name, leaf in _leaves(tensors, "", 0):
        if name in seen or not is_plain_array(leaf):
            with checking(f"the tensor {name!r}"):
                if name in seen:
                    raise ValueError("two places in the nest give that name")
                leaf = as_tensor(leaf)
        seen.add(name)
        yield name, leaf


def _leaves(value: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth >= nest.DEEPEST:
        raise ValueError(f"the tensors are nested over {nest.DEEPEST} levels deep")
    if isinstance(value, TensorSliceReader):
        items: Any = ((name, value[name]) for name in readable_names(value, value))
    elif isinstance(value, Mapping):
        items = value.items()
    else:
        items = zip(getattr(value, "_fields", nest.keys_of(value)), value or (), strict=True)
    for key, item in items:
        name = prefix + (key.decode() if isinstance(key, bytes) else str(key))
        if type(item) is np.ndarray or not _is_nest(item):  # the first test is the quicker
            yield name, item
        else:
            yield from _leaves(item, name + "/", depth + 1)


def _is_nest(value: Any) -> bool:
    return isinstance(value, Mapping) or nest.is_nest(value)
