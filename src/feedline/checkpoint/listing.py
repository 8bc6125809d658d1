"""Tells a file's format by its contents, and lists its tensors."""

from feedline.checkpoint.errors import blaming
from feedline.checkpoint.messages import HEADER_KEY
from feedline.checkpoint.safetensors import is_safetensors, list_safetensors
from feedline.checkpoint.stored import Listing
from feedline.checkpoint.v1 import list_v1
from feedline.checkpoint.v2 import Bundle, shards_in
from feedline.errors import DataLossError
from feedline.formats import lookalikes
from feedline.formats.ranges import RangedFile
from feedline.formats.storage import Storage
from feedline.formats.table import Table, is_table


def list_file(path: str, storage: Storage) -> tuple[Listing, Bundle | None]:
    """Its listing, and its bundle if it is a V2 index."""
    if not (file := RangedFile.find(path, storage)):
        raise FileNotFoundError(2, "No such file", path)
    with blaming(path):
        if not is_table(file):
            head = bytes(file.read(0, min(file.size, lookalikes.HEAD_BYTES)))
            if is_safetensors(head):
                return list_safetensors(file), None
            raise _no_checkpoint(path, head)
        table = Table(file)
        header = _header_of(table)
        if shards_in(header) is None:
            return list_v1(table, header), None
        bundle = Bundle(file, header, storage)
        return bundle.list(table), bundle


def shards_of_index(path: str, storage: Storage) -> int | None:
    """How many data files it names. None if no readable V2 index is there."""
    if not (file := RangedFile.find(path, storage)):
        return None
    try:
        return shards_in(_header_of(Table(file))) if is_table(file) else None
    except ValueError:
        return None


def _header_of(table: Table) -> memoryview:
    # TensorFlow can put gigabytes under the checksum of V1's header. A wrong header gives no wrong
    # values: each piece is found by its name and slice, and checked for its type, count and range.
    if (header := table.find(HEADER_KEY, trusting=True)) is None:
        raise ValueError("it is a table, but has no list of tensors")
    return header.read()


def _no_checkpoint(path: str, head: bytes) -> DataLossError:
    if not head:
        cause = "it is empty"
    elif contents := lookalikes.describe_contents(head):
        cause = f"it looks like {contents}"
    else:
        cause = "it does not end as a checkpoint does, so it is cut short or of another kind"
    return DataLossError(f"cannot open {path!r} as a checkpoint: {cause}", path)
