"""The catalog: the classes and functions that a stored pipeline can name without `allow_code`.

Operators and their helpers declare their own tags: see `feedline.tags`. The tables here give tags
to the values of the lower layers and to the public functions.
"""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from feedline import tags
from feedline.readers.custom.known import READERS, reader_of
from feedline.tags import stored, stored_function


def _table(by_module: dict[str, str]) -> dict[str, str]:
    """Maps each tag to `module:name`. A module's text lists entries `name` or `tag=name`."""
    entries = [(module, entry) for module, text in by_module.items() for entry in text.split()]
    return {
        entry.partition("=")[0]: f"feedline.{module}:{entry.rpartition('=')[2]}"
        for module, entry in entries
    }


_VALUE_CLASSES = _table(
    {
        "engine.plan.options": "Options",
        "engine.state.seeds": "FreshSeed Seed",
        "engine.data.tables": "ArrayTable ListTable ObjectTable",
        "formats.csv.dialect": "CsvOptions",
        "formats.csv.schema": "CsvColumn CsvSchema",
        "formats.example.parser": "ExampleParser",
        "formats.example.features": """
            FixedLenFeature FixedLenSequenceFeature RaggedFeature SparseFeature VarLenFeature""",
        "formats.records.fixed_reader": "FixedLayout",
        "formats.example.parse_errors": "Origin",
        "formats.example.partitions": """
            RowLengths RowLimits RowSplits RowStarts UniformRowLength ValueRowIds""",
        "formats.records.record_file": "ReadOptions",
        "formats.saved.folder": "SavedFolder StoredShard",
        "io.storage": "Storage",
        "formats.tfds.features": """
            TfdsCodec=Codec TfdsGroup=FeatureGroup TfdsLeaf=Leaf TfdsSteps=Steps""",
        "formats.tfds.leaves": "TfdsLeafDecoder=LeafDecoder",
        "formats.tfds.splits": "TfdsSpan=ShardSpan",
        "spec.specs": "DatasetSpec RaggedTensorSpec SparseTensorSpec TensorSpec",
    }
)

_PUBLIC_FUNCTIONS = _table(
    {
        "batch_io": "as_pair=_as_pair parse_keyed=_parse_keyed read_file=_read_file select=_select",
        "dataset.base": "wrap",
        "dataset.sources": """
            from_tensor_slices=Sources.from_tensor_slices from_tensors=Sources.from_tensors
            list_files=Sources.list_files range=Sources.range""",
        "dataset.storing": "load=Storing.load",
        "formats.csv.decoding": "decode_csv",
        "formats.example.discovery": "decode_example",
        "formats.example.parser": "parse_example parse_single_example",
        "formats.example.serializer": "serialize_example serialize_sequence_example",
        "formats.images.decode": "decode_image decode_png",
        "formats.images.png": "encode_png",
        "formats.images.jpeg_functions": """
            decode_and_crop_jpeg decode_jpeg encode_jpeg extract_jpeg_shape""",
        "image": "crop_and_resize resize resize_with_pad",
        "formats.example.json_example": "decode_json_example",
        "formats.example.sequence_parser": "parse_sequence_example parse_single_sequence_example",
        "formats.proto.tensor_proto": "decode_raw parse_tensor serialize_tensor",
        "ops.batch.segments": "cu_seqlens",
        "strings": "cross_hashed to_hash_bucket_fast",
    }
)

# The packages whose modules declare tags. Some of them are otherwise imported only on first use.
_DECLARING = ("sources", "ops", "readers", "sinks", "steps", "image", "strings")


@functools.cache
def _register_all() -> None:
    for name in _DECLARING:
        package = importlib.import_module(f"feedline.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for register, table in ((stored, _VALUE_CLASSES), (stored_function, _PUBLIC_FUNCTIONS)):
        for tag, place in table.items():
            register(tag)(pkgutil.resolve_name(place))
    for reader in map(reader_of, READERS):
        stored_function(reader.__name__)(reader)


def classes() -> Mapping[str, Any]:
    _register_all()
    return tags.CLASSES


def functions() -> Mapping[str, Any]:
    _register_all()
    return tags.FUNCTIONS


def class_tag(value: Any) -> str | None:
    """The tag of the value's class."""
    return _tag_in(classes(), type(value))


def function_tag(value: Any) -> str | None:
    return _tag_in(functions(), value)


def _tag_in(table: Mapping[str, Any], value: Any) -> str | None:
    tag = tags.tag_of(value)
    return tag if tag and table.get(tag) is value else None


def find(table: Mapping[str, Any], tag: str) -> Any:
    if tag not in table:
        raise LookupError(f"this feedline has no {tag!r}. Upgrade feedline")
    return table[tag]


@functools.cache
def parameters_of(tag: str) -> dict[str, Any]:
    """The parameters of a class's constructor, each with its default."""
    kind = find(classes(), tag)
    if hasattr(kind, "__members__"):  # an enum, which is called with a member's value
        return {"value": inspect.Parameter.empty}
    return {name: each.default for name, each in inspect.signature(kind).parameters.items()}


def arguments_of(value: Any, tag: str) -> dict[str, Any]:
    names = parameters_of(tag)
    return {
        name: getattr(value, f"_{name}" if hasattr(value, f"_{name}") else name) for name in names
    }
