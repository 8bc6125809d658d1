"""Tells a file's format by its contents, and lists its tensors."""

from feedline.checkpoint.errors import blaming
from feedline.checkpoint.table.reader import SortedTable, is_table
from feedline.checkpoint.tensors.stored import SAMPLES, Listing
from feedline.checkpoint.versions.messages import HEADER_KEY, SLICE_KEY_START
from feedline.checkpoint.versions.safetensors import is_safetensors, list_safetensors
from feedline.checkpoint.versions.v1 import list_v1
from feedline.checkpoint.versions.v2 import Bundle, shards_in
from feedline.errors import DataLossError
from feedline.formats.proto.protobuf import read_varint
from feedline.io.errors import missing_file
from feedline.io.signatures import HEAD_BYTES, describe_contents
from feedline.io.storage import Storage


def list_file(path: str, storage: Storage) -> tuple[Listing, Bundle | None]:
    """Returns a file's listing, and its bundle if the file is a V2 index."""
    if not (file := storage.find(path)):
        raise missing_file(path)
    file.sample(SAMPLES)
    with blaming(path):
        if not is_table(file):
            head = bytes(file.read(0, min(file.size, HEAD_BYTES)))
            if is_safetensors(head):
                return list_safetensors(file), None
            raise _no_checkpoint(path, head)
        table = SortedTable(file)
        header = _header_of(table)
        if shards_in(header) is None:
            return list_v1(table, header), None
        bundle = Bundle(file, header, storage)
        return bundle.list(table), bundle


def seems_a_checkpoint(path: str, storage: Storage) -> bool:
    """Whether a file is a table or safetensors, even one that is cut short."""
    if not (file := storage.find(path)):
        return False
    head = file.read(0, min(file.size, HEAD_BYTES))
    return is_safetensors(bytes(head)) or _starts_as_v1(head) or is_table(file)


def shards_of_index(path: str, storage: Storage) -> int | None:
    """Returns how many data files a V2 index names, or None if no readable one is at `path`."""
    if not (file := storage.find(path)):
        return None
    try:
        return shards_in(_header_of(SortedTable(file))) if is_table(file) else None
    except ValueError:
        return None


def _starts_as_v1(head: memoryview) -> bool:
    """Whether the first entry's value is V1's list of tensors, or a slice."""
    try:
        shared, at = read_varint(head)
        key_size, at = read_varint(head, at)
        value_size, at = read_varint(head, at)
    except ValueError:
        return False
    key, value = bytes(head[at : at + key_size]), bytes(head[at + key_size :])
    is_slice = key.startswith(SLICE_KEY_START) and value.startswith(b"\x12")
    return not shared and value_size > 0 and (is_slice if key else value.startswith(b"\n"))


def _header_of(table: SortedTable) -> memoryview:
    if (header := table.find(HEADER_KEY)) is None:
        raise ValueError("it is a table, but has no list of tensors")
    return header.read()


def _no_checkpoint(path: str, head: bytes) -> DataLossError:
    if not head:
        cause = "it is empty"
    elif contents := describe_contents(head):
        cause = f"it looks like {contents}"
    else:
        cause = "it does not end as a checkpoint does, so it is cut short or of another kind"
    return DataLossError(f"cannot open {path!r} as a checkpoint: {cause}", path)
