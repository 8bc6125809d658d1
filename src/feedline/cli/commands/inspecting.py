"""`feedline inspect`: the facts about each kind, as `--json` prints them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedline.cli.commands.report import Report, print_report
from feedline.cli.failures import DAMAGED, OK
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.render.values import named_leaves
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.detection import detect
from feedline.cli.targets.record_counts import count_records
from feedline.cli.targets.sampled_schema import SampledSchema
from feedline.cli.targets.tables import SampledFields, Table
from feedline.cli.targets.target import (
    PARQUET,
    TAR,
    Checkpoint,
    IteratorFile,
    Part,
    Records,
    Saved,
    Tfds,
    missing,
)
from feedline.errors import DataLossError
from feedline.io.names import is_url
from feedline.io.paths import spread
from feedline.io.storage import Storage
from feedline.spec.dtypes import dtype_name
from feedline.spec.specs import RaggedTensorSpec, SparseTensorSpec

# Files of up to this size are read whole, in about a second.
_SMALL_BYTES = {False: 64 << 20, True: 8 << 20}  # by whether they are remote
_PROBED_FILES = 16
_LACKING = {
    PARQUET: "there are nulls in {}; give fl.ParquetDataset defaults= for them",
    TAR: "some samples lack {}; filter or fill those before batch()",
}


def run(invocation: Invocation, sampled: int | None) -> int:
    target, damage = detect(invocation), DamageReport()
    if isinstance(target, Checkpoint):
        facts = _of_checkpoint(target, damage)
    elif isinstance(target, IteratorFile):
        facts = _of_iterator(target)
    elif isinstance(target, Saved):
        facts = _of_saved(target, damage)
    elif isinstance(target, Table):
        facts = _of_table(target, sampled, damage)
    else:
        facts = _of_records(target, sampled, damage)
    report = {"kind": target.kind, **facts}
    if invocation.as_json:
        output.print_json({**report, **damage.to_json()})
    else:
        print_report(report)
    damage.warn()
    return DAMAGED if damage else OK


def _of_files(paths: Sequence[str], storage: Storage, damage: DamageReport) -> Report:
    statuses = storage.statuses(paths)
    pairs = list(zip(paths, statuses, strict=True))
    damage.add(missing(path) for path, status in pairs if not status)
    sizes = {path: status.version.size for path, status in pairs if status}
    files = [{"path": path, "bytes": sizes[path]} for path in paths if path in sizes]
    return {"files": files, "bytes": sum(sizes[path] for path in paths if path in sizes)}


def _of_parts(records: Records, damage: DamageReport) -> tuple[Report, list[Part]]:
    """Returns the facts about the target's files, and the parts whose files exist."""
    facts = _of_files([part.path for part in records.parts], records.storage, damage)
    sizes = {file["path"]: file["bytes"] for file in facts["files"]}
    present = [part for part in records.parts if part.path in sizes]
    found = set()
    for part in spread([part for part in present if sizes[part.path]], _PROBED_FILES):
        with contextlib.closing(records.open(part, briefly=True)) as file:
            found.add((file.compression or "none").lower())
    facts["compression"] = "mixed" if len(found) > 1 else min(found, default="none")
    return facts, present


def _of_records(records: Records, sampled: int | None, damage: DamageReport) -> Report:
    facts, present = _of_parts(records, damage)
    is_small = facts["bytes"] <= _SMALL_BYTES[any(is_url(part.path) for part in present)]
    schema = SampledSchema(records, present, sampled, reads_all=is_small)
    damage.merge(schema.damage)
    code = None
    if schema.payload == "example":
        code = f"features = {schema.features!r}"
    elif schema.payload == "sequence_example":
        code = f"context_features = {schema.features!r}\nsequence_features = {schema.lists!r}"
    facts |= {
        "count": schema.total,
        "unit": records.unit,
        "sampled": schema.sampled,
        "payload": schema.payload,
        "not_examples": schema.strangers,
        "min_record_bytes": min(schema.lengths, default=None),
        "max_record_bytes": max(schema.lengths, default=None),
        "features": schema.rows(lists=False),
        "feature_lists": schema.rows(lists=True),
        "code": code,
        "notes": schema.notes,
    }
    return facts | _of_tfds(records, schema) if isinstance(records, Tfds) else facts


def _of_table(table: Table, sampled: int | None, damage: DamageReport) -> Report:
    facts, present = _of_parts(table, damage)
    fields, count = SampledFields(table, present, sampled), None
    is_small = facts["bytes"] <= _SMALL_BYTES[any(is_url(part.path) for part in present)]
    if sampled is None:
        count = fields.sampled
    elif is_small or table.kind == PARQUET:
        counts, found = count_records(replace(table, parts=present), "Counting", quick=True)
        count = sum(counts)
        damage.merge(DamageReport() if fields.damage else found)
    damage.merge(fields.damage)
    if table.kind == PARQUET:
        lacking = [name for name in fields.specs if name in fields.with_nulls]
    else:
        lacking = [name for name in fields.specs if fields.present[name] < fields.sampled]
    notes = [_LACKING[table.kind].format(", ".join(map(repr, lacking)))] * bool(lacking)
    notes += [f"several fields have the path {name!r}" for name in sorted(fields.ambiguous)]
    reader = "ParquetDataset" if table.kind == PARQUET else "WebDataset"
    paths = [part.path for part in present]
    return facts | {
        "count": count,
        "unit": table.unit,
        "sampled_rows": fields.sampled,
        "leaves": [
            _leaf(name, spec.dtype, spec.shape, spec) | {"present": fields.present[name]}
            for name, spec in fields.specs.items()
        ],
        "notes": notes + table.differences(fields.parts),
        "code": f"dataset = fl.{reader}({paths[0]!r})" if len(paths) == 1 else None,
    }


def _of_tfds(tfds: Tfds, schema: SampledSchema) -> Report:
    from feedline.formats.tfds.features import leaves_of, read_features
    from feedline.formats.tfds.shards import SplitShards

    folder, splits = tfds.folder, []
    for name in folder.split_names:
        counts = [shard.declared for shard in SplitShards(folder, name).declared()]
        declared = None if None in counts or not counts else sum(count or 0 for count in counts)
        splits.append({"name": name, "shards": len(counts), "declared": declared})
    tree, differences = read_features(folder, lambda: (schema.tally.features, schema.tally.records))
    return {
        "path": folder.path,
        "name": folder.name,
        "version": str(folder.info.get("version", "")) or None,
        "splits": splits,
        "notes": [*schema.notes, *(difference.text for difference in differences)],
        "leaves": [
            _leaf(leaf.key, leaf.dtype, (*leaf.lengths, *leaf.shape), None)
            for leaf in leaves_of(tree)
        ],
    }


def _of_saved(saved: Saved, damage: DamageReport) -> Report:
    folder = saved.folder
    facts, _ = _of_parts(saved, damage)
    if not damage and (change := folder.find_changed_shard()):
        damage.add([DataLossError(change, folder.path)])
    return {
        "path": folder.path,
        **facts,
        "count": folder.length,
        "unit": saved.unit,
        "leaves": [
            _leaf(name, spec.dtype, spec.shape, spec)
            for name, spec in named_leaves(folder.spec)
            if spec is not None
        ],
        "code": f"dataset = fl.Dataset.load({folder.path!r})",
    }


def _leaf(name: str, dtype: Any, shape: Sequence[int | None] | None, spec: Any) -> Report:
    layout = {RaggedTensorSpec: "ragged", SparseTensorSpec: "sparse"}.get(type(spec))
    facts = {"name": name, "dtype": dtype_name(dtype), "shape": shape}
    return facts if spec is None else {**facts, "layout": layout or "dense"}


def _of_checkpoint(checkpoint: Checkpoint, damage: DamageReport) -> Report:
    reader = checkpoint.reader
    files = _of_files(reader.files(), checkpoint.storage, damage)
    for name, error in reader.find_short_files():
        if error.path not in damage.by_file:
            damage.add([error], name)
    tensors = [
        {
            "name": name,
            "dtype": reader.stored_type(name),
            "shape": reader.shape(name),
            "slices": len(reader.slices(name)),
        }
        for name in reader
    ]
    return {
        "format": reader.format,
        **files,
        "count": len(reader),
        "unit": checkpoint.unit,
        "values": sum(math.prod(reader.shape(name)) for name in reader),
        "tensors": tensors,
    }


def _of_iterator(file: IteratorFile) -> Report:
    from feedline.serialization.summary import stages_of

    try:
        state, code = file.contents.get("state"), file.contents.get("code")
        return {
            **_of_files([file.path], file.storage, DamageReport()),
            "pipeline": stages_of(file.contents),
            "pickled": list(map(str, code["names"])) if code else [],
            "state": state,
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataLossError(f"{file.path!r} is malformed ({error!r}).", file.path) from None
