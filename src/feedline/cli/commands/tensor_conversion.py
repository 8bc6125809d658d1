"""Writing a checkpoint in another format."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from feedline.checkpoint.audit import Audit
from feedline.checkpoint.saving import save
from feedline.checkpoint.versions import safetensors
from feedline.checkpoint.versions.v2 import INDEX, data_path
from feedline.checkpoint.write.bundle_files import data_files
from feedline.cli.commands.destination import (
    Order,
    Outcome,
    check_free,
    check_name,
    undone_on_failure,
)
from feedline.cli.failures import Misuse, nothing_written
from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.target import JSONL, TFRECORD, Checkpoint
from feedline.errors import DataLossError
from feedline.extras import require_extra
from feedline.spec.dtypes import Array

# The strings in which TensorFlow and Keras describe their own objects.
_BOOKKEEPING = ("_CHECKPOINTABLE_OBJECT_GRAPH", "/.ATTRIBUTES/OBJECT_CONFIG_JSON")
_RECORD_ENDINGS = (".json", ".jsonl", ".tfrecord", ".tfrecords", ".gz")
_OTHER_ENDINGS = (".pt", ".pth", ".npz", ".h5", ".keras", ".onnx")


def convert_tensors(checkpoint: Checkpoint, order: Order) -> Outcome:
    storage, format = checkpoint.storage, _choose_format(order)
    reader = checkpoint.remains if order.skip_damaged else checkpoint.reader
    path = order.path.removesuffix(INDEX) if format == "v2" else order.path
    check_name(path, storage)
    # A checkpoint in one format replaces or hides one of the same name in another.
    rivals = [path, path + INDEX, *data_files(path, storage)]
    paths = [path + INDEX, data_path(path, 0, 1)] if format == "v2" else [path]
    fresh = check_free(rivals, reader.files(), order.force, storage)
    left_out = _unsupported(reader, format, order.skip_unsupported)
    names, losses = sorted(set(reader).difference(left_out)), DamageReport(reader.losses)
    if order.skip_damaged:
        names = _sound_among(names, reader, losses)

    # Over an earlier checkpoint, `save` itself keeps one of the two whole.
    with undone_on_failure(path, paths if fresh == rivals else (), storage):
        try:
            with output.progress("Converting tensors", len(names)) as advance:
                tensors = _OneAtATime(reader, names, advance)
                save(path, tensors, format, storage_options=storage.options)
        except DataLossError as error:
            raise nothing_written(error) from error
    if format == "v2" and path not in fresh:
        storage.remove(path)
    for name in left_out:
        output.warn(f"left out {name!r}, since {format} cannot take its {reader.stored_type(name)}")
    lost = [output.counted(len(reader) - len(left_out) - len(names), "tensors")]
    lost += [f"all in {output.counted(len(reader.losses), 'files')}"] if reader.losses else []
    return Outcome(format, paths, len(names), losses, ", and ".join(lost), left_out)


class _OneAtATime(Mapping[str, Array]):
    def __init__(self, reader: Audit, names: list[str], advance: Callable[[int], None]) -> None:
        self._reader, self._names, self._advance = reader, names, advance

    def __getitem__(self, name: str) -> Array:
        array = self._reader[name]
        self._advance(1)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _choose_format(order: Order) -> str:
    if order.format in (TFRECORD, JSONL):
        raise Misuse(
            f"--to {order.format} is for records; a checkpoint takes v1, v2 or safetensors"
        )
    if order.shards or order.resync or order.compression not in (None, "none"):
        raise Misuse("--shards, --compression and --resync are for records, not for a checkpoint")
    if order.format is None and order.path.endswith((*_RECORD_ENDINGS, *_OTHER_ENDINGS)):
        raise Misuse(
            f"a checkpoint is written as v1, v2 or safetensors, and {order.path!r} is named as "
            "something else. To keep that name, pass --to"
        )
    is_named_safetensors = order.path.endswith(safetensors.SUFFIX)
    format = order.format or ("safetensors" if is_named_safetensors else "v2")
    if format == "safetensors":
        require_extra("safetensors")
    elif is_named_safetensors:
        raise Misuse(f"{order.path!r} would hold {format}; choose another name")
    return format


def _unsupported(reader: Audit, format: str, is_allowed: bool) -> list[str]:
    names = [name for name in reader if not reader.fits(name, format)]
    valued = [name for name in names if not name.endswith(_BOOKKEEPING)]
    if valued and not is_allowed:
        more = f", nor {len(valued) - 1:,} more" if len(valued) > 1 else ""
        raise Misuse(
            f"cannot write the {reader.stored_type(valued[0])} tensor {valued[0]!r} as {format}"
            f"{more}; pass --skip-unsupported to convert the others"
        )
    return names


def _sound_among(names: Sequence[str], reader: Audit, losses: DamageReport) -> list[str]:
    sound = []
    with output.progress("Verifying tensors", len(names)) as advance:
        for name in names:
            losses.add(errors := reader.find_damage(name), name)
            sound += [] if errors else [name]
            advance(1)
    if losses and not sound:
        raise DataLossError(f"no tensor can be read: {losses.listed[0].message}")
    return sound
