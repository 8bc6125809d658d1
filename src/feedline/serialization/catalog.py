"""All that a stored pipeline can name without `allow_code`.

The tags, and the parameters of the classes' constructors, are part of the format. Places are text,
so that they can change, and so that a module is imported only when a pipeline needs it.
"""

import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any


def _table(by_module: dict[str, str]) -> dict[str, str]:
    """An entry is `name` or `tag=name`."""
    entries = [(module, entry) for module, text in by_module.items() for entry in text.split()]
    return {
        entry.partition("=")[0]: f"feedline.{module}:{entry.rpartition('=')[2]}"
        for module, entry in entries
    }


# An instance is stored as its constructor's arguments, each read from `_name` or `name`.
CLASSES = _table(
    {
        "engine.plan.options": "Options",
        "engine.state.seeds": "FreshSeed Seed",
        "engine.data.tables": "ArrayTable ListTable ObjectTable",
        "formats.csv.dialect": "CsvOptions",
        "formats.csv.schema": "CsvColumn=Column CsvSchema=Schema",
        "formats.example.parser": "ExampleParser",
        "formats.example.features": """
            FixedLenFeature FixedLenSequenceFeature RaggedFeature SparseFeature VarLenFeature""",
        "formats.records.fixed_reader": "FixedLayout",
        "formats.example.parse_errors": "Origin",
        "formats.example.partitions": """
            RowLengths RowLimits RowSplits RowStarts UniformRowLength ValueRowIds""",
        "formats.records.record_file": "ReadOptions",
        "formats.saved.folder": "SavedFolder StoredShard",
        "formats.storage": "Storage",
        "formats.tfds.features": "TfdsCodec=Codec TfdsGroup=Group TfdsLeaf=Leaf TfdsSteps=Steps",
        "formats.tfds.leaves": "TfdsLeafDecoder=LeafDecoder",
        "formats.tfds.splits": "TfdsSpan=Span",
        "ops.batch.batch": "Batch",
        "ops.group.buckets": "Buckets BucketGroup=_Group BucketBatches=_Batches",
        "ops.combine.chain": "Concatenate Repeat",
        "ops.combine.choose": """
            Choose Sample SampleNumbers=_Numbers ByWeights=_ByWeights
            ByVaryingWeights=_ByVaryingWeights""",
        "ops.select.counting": "AssertCardinality Skip Take",
        "ops.device": "DeviceMap ToDevice",
        "ops.select.filter": "Filter IgnoreErrors TakeWhile",
        "sinks.folder_cache": "FolderCache",
        "ops.select.global_shuffle": "GlobalShuffle",
        "ops.group.group": "Group ReduceWindows",
        "ops.combine.interleave": "FlatMap Interleave Parallelism",
        "ops.elementwise.map": "Declared Map",
        "ops.cache.memory_cache": "Memory MemoryCache",
        "ops.batch.pack": "Pack",
        "ops.elementwise.parse": "DecodeJson ParseExample",
        "ops.elementwise.random_map": """
            PositionKeys RandomMap WithKeys=_Keyed WithGenerator=_WithGenerator""",
        "ops.group.reducer": "GroupByReducer Reducer",
        "ops.elementwise.scan": "Scan",
        "ops.scheduling": "OnDemand Prefetch WithOptions",
        "ops.ranks.shard": "Shard",
        "ops.ranks.sharded_batch": "ShardedBatch",
        "ops.select.shuffle": "Shuffle",
        "readers.tfds_decoding": """
            DecodeTfds TfdsDecoder=TreeDecoder TfdsEpisode=_Episode
            TfdsStepsDecoder=_StepsDecoder""",
        "ops.batch.unbatch": "Rebatch Unbatch",
        "ops.batch.uneven_batch": "PaddedBatch RaggedBatch SparseBatch",
        "ops.select.unique": "Unique",
        "ops.group.window": "Window",
        "ops.combine.zip": "Zip",
        "readers.files": "CandidateFiles FileNames ListedFiles ShuffledFiles=_ShuffledFiles",
        "sources.generator": "Generated Starter",
        "sources.memory": "Elements OneElement Slices SparseSlices Stored",
        "sources.numbers": "Counter Random Range",
        "readers.queue": "QueuedFiles",
        "readers.records": "FileAt MixedRecordFiles",
        "readers.saved": """
            SavedShard SavedShardList=ShardList SavedShardsMixed=_MixedShards
            SavedCount=_Counted""",
        "readers.sequence": "SequenceIndices=_Indices SequenceItems=_Items ItemAt=_ItemAt",
        "readers.text": "CsvFiles FixedFiles LineFiles",
        "readers.tfds": """
            TfdsShards=Shards TfdsShardAt=_ShardAt TfdsShardOrder=_ShardOrder
            TfdsShuffledShards=_ShuffledShards""",
        "readers.tfrecord": "TFRecordFiles",
        "spec.specs": "DatasetSpec RaggedTensorSpec SparseTensorSpec TensorSpec",
    }
)

# A pipeline may call these with any arguments, so none may write, import or unpickle.
FUNCTIONS = _table(
    {
        "batch_io": "as_pair=_as_pair parse_keyed=_parse_keyed read_file=_read_file select=_select",
        "dataset.base": "wrap",
        "dataset.files": "CsvDataset FixedLengthRecordDataset TFRecordDataset TextLineDataset",
        "dataset.sources": """
            from_tensor_slices=Sources.from_tensor_slices from_tensors=Sources.from_tensors
            list_files=Sources.list_files range=Sources.range""",
        "dataset.storing": "load=Storing.load",
        "formats.example.discovery": "decode_example",
        "formats.example.parser": "parse_example parse_single_example",
        "formats.example.serializer": "serialize_example serialize_sequence_example",
        "formats.images": "decode_image",
        "formats.example.json_example": "decode_json_example",
        "formats.example.sequence_parser": "parse_sequence_example parse_single_sequence_example",
        "formats.proto.tensor_proto": "decode_raw parse_tensor serialize_tensor",
        "ops.group.buckets": """
            batch_window=Buckets.batch_window bucket_of=Buckets._bucket_of
            bucket_of_like_leaves=Buckets._bucket_of_like_leaves bucket_size=Buckets._size_of
            for_one_batch=_for_one_batch""",
        "readers.saved": "itself=_itself",
    }
)


@functools.cache
def _tags_by_identity(name: str, are_classes: bool) -> dict[int, str]:
    """The tags of the entries with this `__name__`. Only their modules are imported."""
    table = CLASSES if are_classes else FUNCTIONS
    tags = [tag for tag, place in table.items() if place.endswith((f":{name}", f".{name}"))]
    return {id(find(table, tag)): tag for tag in tags}


def class_tag(value: Any) -> str | None:
    return _tags_by_identity(type(value).__name__, True).get(id(type(value)))


def function_tag(value: Any) -> str | None:
    if not (inspect.isfunction(value) or isinstance(value, type)):
        return None
    return _tags_by_identity(value.__name__, False).get(id(value))


def find(table: Mapping[str, str], tag: str) -> Any:
    if tag not in table:
        raise LookupError(f"this feedline has no {tag!r}. Upgrade feedline")
    module, _, name = table[tag].partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


@functools.cache
def parameters_of(tag: str) -> dict[str, Any]:
    """Each with its default."""
    kind = find(CLASSES, tag)
    if hasattr(kind, "__members__"):  # an enum, which is called with a member's value
        return {"value": inspect.Parameter.empty}
    return {name: each.default for name, each in inspect.signature(kind).parameters.items()}


def arguments_of(value: Any, tag: str) -> dict[str, Any]:
    names = parameters_of(tag)
    return {
        name: getattr(value, f"_{name}" if hasattr(value, f"_{name}") else name) for name in names
    }
