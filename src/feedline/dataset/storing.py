"""The methods that store a dataset's elements, or the pipeline itself."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from feedline.dataset.arguments import as_signature
from feedline.dataset.base import DatasetBase, plan_of, wrap
from feedline.engine.plan.node import Plan, label_of
from feedline.io.compression import WRITABLE, check_compression
from feedline.io.names import Path, as_path
from feedline.io.signatures import PLAIN, SNAPPY
from feedline.io.storage import Storage
from feedline.ops.cache.memory_cache import MemoryCache
from feedline.serialization.files import SealedPlan, seal_plan, state_to_pickle
from feedline.spec.arguments import checking, flag, function, integer

if TYPE_CHECKING:
    from feedline.dataset import Dataset

# What reads and writes folders is imported on first use, to keep `import feedline` quick.


class Storing(DatasetBase):
    def save(
        self,
        path: Path,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        overwrite: bool = False,
        *,
        progress: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes an epoch to a folder that `Dataset.load` and `tf.data.Dataset.load` read.

        The dataset appears whole, or the folder keeps what it had.

        Args:
            path: The folder, or its URL. It is made if need be.
            compression: `"GZIP"`, `"SNAPPY"`, `"ZLIB"`, None for none, or `"ZSTD"`, which
                TensorFlow cannot load.
            shard_func: From an element to its shard, an integer. By default there is one shard,
                which keeps the order.
            overwrite: Whether to replace a dataset that is there. The pipeline may read from it.
            progress: Whether a long write shows a progress bar, if there is a terminal.
            storage_options: For fsspec, if `path` is a URL.

        Raises:
            FileExistsError: The folder holds a dataset, and `overwrite` is False.
            TypeError: A leaf cannot be stored, or changes its dtype; the message names it.
        """
        from feedline.sinks.writing import save

        with checking("save"):
            place = _as_place(path), Storage(storage_options)
            kind = _as_compression(compression) or PLAIN
            shards = None if shard_func is None else function(shard_func, "shard_func")
            flags = flag(overwrite, "overwrite"), flag(progress, "progress")
        save(self._plan, *place, kind, shards, *flags)

    @staticmethod
    def load(
        path: Path,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[[Dataset], Dataset] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """The dataset that `save`, or tf.data's `save` or `snapshot`, wrote to a folder.

        Args:
            element_spec: The spec, which is otherwise read from the folder. It must agree. A
                snapshot needs it.
            compression: None detects it. Another value must agree.
            reader_func: From a dataset of the shards' datasets to one dataset. It is called now.
                By default, 16 shards at a time give an element each in turn.
            storage_options: For fsspec, if `path` is a URL.

        Raises:
            FileNotFoundError: No dataset is saved there.
            DataLossError: The folder's description is damaged. Damage in a shard is raised at its
                place among the elements.
        """
        from feedline.formats.saved.folder import read_folder
        from feedline.formats.saved.shard_file import require_compression
        from feedline.readers.saved import ShardList, elements_of

        with checking("load"):
            kind, spec = _as_compression(compression), as_signature(element_spec)
            read = None if reader_func is None else function(reader_func, "reader_func")
            folder = read_folder(_as_place(path), Storage(storage_options), spec)
            if kind is not None:
                require_compression(folder, kind)
        if change := folder.find_changed_shard():
            logging.getLogger("feedline").warning("load: %s, so reading it will fail", change)
        if read is None:
            return wrap(elements_of(folder))
        return wrap(plan_of(read(wrap(ShardList(folder, wrap))), "load: reader_func's result"))

    def cache(
        self,
        path: Path | None = None,
        version: str | int | None = None,
        name: str | None = None,
        *,
        filename: Path | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Keeps the elements of the first whole pass, and gives later passes from those.

        They are the input's at epoch 0, so shuffle afterwards. A pass that stops early, skips or
        meets an error keeps nothing. A later `global_shuffle` or `part` fills the cache first, and
        then reads it by index.

        Args:
            path: A folder to keep them in, as `save` does, for later processes too. If another
                pipeline or changed files made it, it is replaced, with a warning. None or `""`
                keeps them in memory.
            version: Change it after an edit inside a function, which a cache cannot see.
            filename: tf.data's name for `path`.
            storage_options: For fsspec, if `path` is a URL.
        """
        with checking(label_of("cache", name)):
            if path is not None and filename is not None:
                raise TypeError("give either path or filename")
            if not isinstance(version, str | None):
                version = integer(version, "version, unless it is a str,")
            given = filename if path is None else path
            if given is None or not (place := as_path(given)):
                return wrap(MemoryCache(self._plan, version, name=name))
            from feedline.serialization.digest import digest_of
            from feedline.sinks.folder_cache import FolderCache

            storage, digest = Storage(storage_options), digest_of(self._plan)
            return wrap(FolderCache(self._plan, version, place, storage, digest, name=name))

    def write_tfrecords(
        self,
        prefix: Path,
        num_shards: int = 1,
        compression_type: str | None = None,
        *,
        progress: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Writes an epoch to `prefix-00000-of-00008` and so on, and returns those paths.

        An element is a record, or a dict for `serialize_example`. The files take one each in turn,
        so `num_parallel_reads=num_shards` reads them in order. None appears until all are written.
        `progress` and `storage_options` are those of `save`.
        """
        from feedline.sinks.writing import write_tfrecords

        with checking("write_tfrecords"):
            place = _as_place(prefix), Storage(storage_options)
            if place[0].endswith("/"):
                raise ValueError(f"{place[0]!r} names a folder; add the start of the files' names")
            count, shown = integer(num_shards, "num_shards", 1), flag(progress, "progress")
            compression = check_compression(compression_type, WRITABLE) or PLAIN
        return write_tfrecords(self._plan, *place, count, compression, shown)

    def to_variant(self) -> bytes:
        """The pipeline, without a position, for `from_variant`. `Iterator.save` stores the same.

        Raises:
            StateError: Something in it cannot be saved; the message names it.
        """
        return b"".join(seal_plan(self._plan))

    @staticmethod
    def from_variant(data: bytes, element_spec: Any = None, allow_code: bool = False) -> Dataset:
        """The dataset whose `to_variant()` this is, with the same seeds and next epoch.

        Args:
            element_spec: A spec that its elements must fit.
            allow_code: Whether to unpickle its functions and objects, which can run any code.

        Raises:
            StateError: The data is damaged, needs `allow_code`, or does not fit `element_spec`.
        """
        with checking("from_variant"):
            if not isinstance(data, bytes | bytearray | memoryview):
                raise TypeError(
                    f"data must be the bytes of to_variant(), not {type(data).__name__}"
                )
            spec, allowed = as_signature(element_spec), flag(allow_code, "allow_code")
        sealed = SealedPlan(bytearray(data), "the variant", allowed)
        sealed.require_fit(spec, "element_spec")
        return wrap(sealed.plan())

    def __getstate__(self) -> dict[str, Any]:
        return state_to_pickle(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(packed := state["_plan"], Plan):
            self._plan = SealedPlan(bytearray(packed[0]), "the dataset", True).plan(packed[1])

    # Copies would otherwise be pickled, which not every function can be.

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = memo[id(self)] = object.__new__(type(self))
        vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied


def _as_place(path: Any) -> str:
    if not (place := as_path(path)):
        raise ValueError("the path is empty")
    return place


def _as_compression(compression: Any) -> str | None:
    """The compression, or None if it is left open. tf.data's snapshots say "AUTO" and "NONE"."""
    if not isinstance(compression, str | None):
        raise TypeError(f"compression must be a str or None, not {compression!r}")
    if compression is None or (kind := compression.upper()) == "AUTO":
        return None
    if kind not in (PLAIN, "NONE", SNAPPY, *WRITABLE):
        raise ValueError(
            f"compression must be 'GZIP', 'SNAPPY', 'ZLIB', 'ZSTD' or None, not {compression!r}"
        )
    return PLAIN if kind == "NONE" else kind
