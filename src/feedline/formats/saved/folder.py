"""Finding out what a saved dataset's folder holds."""

from __future__ import annotations

import base64
import contextlib
import glob
import itertools
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from feedline.errors import Cure, DataLossError, Explanation, make_error
from feedline.formats.container import checksum_of
from feedline.formats.proto.data_types import VARIANT, code_of_dtype, dtype_of_code
from feedline.formats.saved.decoder import Decoder
from feedline.formats.saved.leaves import stored_code, stored_leaves
from feedline.formats.saved.manifest import (
    METADATA,
    SIDE_FILE,
    SPEC,
    Metadata,
    Unsupported,
    decode_side_file,
    shard_file,
)
from feedline.formats.saved.spec_proto import decode_spec
from feedline.io.storage import Storage
from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.compare import require_fit
from feedline.spec.specs import TensorSpec, is_ragged_row

_NUMBER = ("its number",), TensorSpec((), "int64")


class StoredShard(NamedTuple):
    files: tuple[str, ...]  # inside the run's folder
    length: int | None  # None where TensorFlow's layout does not say
    size: int


@dataclass(frozen=True)
class SavedFolder:
    """A saved dataset: one run in a folder. A later save there makes another run."""

    path: str
    storage: Storage
    run: str
    spec: Any
    length: int | None  # None for a snapshot
    shards: tuple[StoredShard, ...]
    identity: int  # differs for other contents
    compression: str | None = None  # None detects it
    text: tuple[int, ...] = ()  # the leaves whose strings are `str`
    cache: dict[str, Any] | None = None  # what it was made from, if it is a cache
    # Without a `shard_func`, tf.data's `snapshot` stores each element's number before it.
    is_numbered: bool = False

    @cached_property
    def leaves(self) -> list[tuple[nest.Path, Any]]:
        return [_NUMBER] * self.is_numbered + stored_leaves(self.spec)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder([spec for _, spec in self.leaves], self.text)

    def paths_of(self, shard: StoredShard) -> tuple[str, ...]:
        return tuple(os.path.join(self.path, self.run, file) for file in shard.files)

    def tally(self, path: str, length: int) -> int | None:
        """Notes the length of a file that was read whole. After the last, returns the total."""
        lengths = self._lengths
        lengths[path] = length
        if len(lengths) < len(self.shards) or len(lengths) < sum(len(s.files) for s in self.shards):
            return None
        total = sum(list(lengths.values()))
        lengths.clear()
        return total

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return {}

    def is_current(self) -> bool:
        return current_run(self.path, self.storage) == self.run

    def find_changed_shard(self) -> str | None:
        """Says which file is missing, or has not the size that it was saved with."""
        known = [(shard, self.paths_of(shard)) for shard in self.shards]
        paths = [paths[0] for _, paths in known]
        statuses = self.storage.statuses(paths)
        for (shard, (path, *more)), status in zip(known, statuses, strict=True):
            if status is None:
                return f"{path!r} is missing"
            if status.version.size != shard.size and not more:
                return f"{path!r} has {status.version.size} bytes, but was saved with {shard.size}"
        return None

    def read_as(self, spec: Any) -> SavedFolder:
        """Returns the folder with `spec`, or raises TypeError or ValueError if it cannot fit."""

        def as_stored(_: nest.Path, given: Any, saved: Any) -> Any:
            if is_ragged_row(given) == is_ragged_row(saved):
                return given
            return saved.with_shape(given.shape)

        with checking(f"element_spec does not fit the dataset in {self.path!r}"):
            require_fit(spec, self.spec)
        return replace(self, spec=nest.map_leaves(as_stored, spec, self.spec))


def read_folder(path: str, storage: Storage, spec: Any = None) -> SavedFolder:
    """Reads the files that describe a saved dataset. `spec` is needed if the folder has none.

    Raises:
        FileNotFoundError: No dataset is saved there.
        DataLossError: One of those files is damaged.
    """
    while True:
        if (metadata := read_if_there(os.path.join(path, METADATA), storage)) is None:
            path = _snapshot_in(path, storage)
            continue
        try:
            folder = _read_run(path, storage, metadata, spec)
        except (DataLossError, FileNotFoundError):
            if metadata == read_if_there(os.path.join(path, METADATA), storage):
                raise
        else:
            if folder.is_current():  # or another process has saved over it meanwhile
                return folder if spec is None else folder.read_as(spec)


def _snapshot_in(path: str, storage: Storage) -> str:
    """Returns the one folder that tf.data's `snapshot` has made in `path`, for its pipeline."""
    found = []
    with contextlib.suppress(PermissionError):  # a store may allow no listing
        for inner in sorted(storage.glob(os.path.join(glob.escape(path), "*", METADATA), False)):
            if (name := os.path.basename(os.path.dirname(inner))).isdecimal():
                # Its metadata starts with the folder's name, which is a hash of the pipeline.
                is_snapshot = storage.read(inner, 2 + len(name))[2:] == name.encode()
                found += [os.path.dirname(inner)] * is_snapshot
    if len(found) > 1:
        problem = f"{path!r} holds the snapshots of {len(found)} pipelines"
        names = " " + ", ".join(map(repr, found))
        raise make_error(ValueError, Explanation(problem, (Cure.OPEN_ONE_OF,), names))
    if not found:
        problem = f"no dataset is saved in {path!r}: it has no {METADATA}"
        raise make_error(FileNotFoundError, Explanation(problem))
    return found[0]


def current_run(path: str, storage: Storage) -> str | None:
    with contextlib.suppress(ValueError):
        return Metadata.decode(read_if_there(os.path.join(path, METADATA), storage) or b"").run
    return None


def read_if_there(path: str, storage: Storage) -> bytes | None:
    try:
        return bytes(storage.read(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextlib.contextmanager
def _reading(path: str, cure: str = "Restore it, or save the dataset again") -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        cure = "" if isinstance(error, Unsupported) else f" {cure}."
        raise DataLossError(f"cannot read {path!r}: {error}.{cure}", path) from None


def _read_run(path: str, storage: Storage, data: bytes, given_spec: Any) -> SavedFolder:
    with _reading(os.path.join(path, METADATA)):
        metadata = Metadata.decode(data)
    side_path = os.path.join(path, metadata.run, SIDE_FILE)
    spec_path = os.path.join(path, SPEC)
    side, message = read_if_there(side_path, storage), read_if_there(spec_path, storage)
    if side is None:
        folder = _read_tensorflows(path, storage, metadata, message, given_spec)
    else:
        with _reading(side_path):
            facts = decode_side_file(side)
            own_message = base64.b64decode(facts["spec"])
            folder = _read_ours(path, storage, metadata.run, facts, own_message)
        with _reading(spec_path, "Remove it to load the dataset by the side file's copy"):
            if message not in (None, own_message):
                raise ValueError("it is not the spec that the dataset was saved with")
    with _reading(os.path.join(path, METADATA)):
        codes = [c if c == VARIANT else code_of_dtype(dtype_of_code(c)) for c in metadata.codes]
        if not codes or codes != [stored_code(spec) for _, spec in folder.leaves]:
            raise ValueError(f"its dtypes are not those of the spec {folder.spec}")
        if metadata.length != folder.length:
            raise ValueError(f"it counts {metadata.length} elements, not {folder.length}")
    return folder


def _read_ours(
    path: str, storage: Storage, run: str, facts: dict[str, Any], message: bytes
) -> SavedFolder:
    shards = tuple(
        StoredShard((shard_file(int(number)),), int(length), int(size))
        for number, length, size in facts["shards"]
    )
    return SavedFolder(
        path,
        storage,
        run,
        decode_spec(message, facts["types"]),
        sum(shard.length or 0 for shard in shards),
        shards,
        facts["contents"],
        facts["compression"],
        tuple(facts["text"]),
        facts.get("cache"),
    )


def _read_tensorflows(
    path: str, storage: Storage, metadata: Metadata, message: bytes | None, spec: Any
) -> SavedFolder:
    run = os.path.join(path, metadata.run)
    if message is None:  # a save that was killed while it replaced this one has put it here
        message = read_if_there(os.path.join(run, SPEC), storage)
    if message is not None:
        with _reading(os.path.join(path, SPEC)):
            spec = decode_spec(message, None)
    elif spec is None:
        problem = f"the dataset in {path!r} has no {SPEC}"
        problem += ", as is usual for a snapshot" * (metadata.length is None)
        raise make_error(FileNotFoundError, Explanation(problem, (Cure.GIVE_ELEMENT_SPEC,)))
    shards = _find_shards(run, storage)
    if metadata.length and not shards:
        raise DataLossError(
            f"the dataset in {path!r} should have {metadata.length} elements, but {run!r} has no "
            "shards. Copy the whole folder again.",
            run,
        )
    if metadata.length is None and not shards:
        logging.getLogger("feedline").warning(
            "the snapshot in %r has no shards: it is empty, or %r was not copied", path, run
        )
    if len(shards) == 1 and len(shards[0].files) == 1:
        shards = (shards[0]._replace(length=metadata.length),)
    identity = checksum_of([metadata.run, [shard.size for shard in shards]])
    folder = SavedFolder(path, storage, metadata.run, spec, metadata.length, shards, identity)
    has_one_more = len(metadata.codes) == len(folder.leaves) + 1
    return replace(folder, is_numbered=True) if metadata.length is None and has_one_more else folder


def _find_shards(run: str, storage: Storage) -> tuple[StoredShard, ...]:
    paths = sorted(storage.glob(os.path.join(glob.escape(run), "*.shard", "*.snapshot"), False))
    sizes = dict(zip(paths, (version.size for version in storage.versions(paths)), strict=True))
    groups = [list(group) for _, group in itertools.groupby(paths, os.path.dirname)]
    return tuple(
        StoredShard(
            tuple("/".join(path.split("/")[-2:]) for path in group),
            None,
            sum(sizes[path] for path in group),
        )
        for group in groups
    )
