"""Keeps users' pickles loadable when code moves between modules.

A pickle names each class and function by its module. `publish` makes new pickles name the public
module, which never changes. For older pickles, and for private classes inside public objects,
importing a module's old name gives a stand-in that hands out the attributes of the new module.
"""

import importlib
import inspect
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

# From the old module to the new one, both without the leading "feedline.". An entry is needed even
# if no public object holds the module's classes: cloudpickle stores a function with each module
# whose name it happens to spell, so one that uses `fl` and `.iterator` imports `feedline.iterator`.
MODULES = {
    "checkpoint.assembly": "checkpoint.tensors.assembly",
    "checkpoint.boxes": "checkpoint.tensors.boxes",
    "checkpoint.bundle_files": "checkpoint.write.bundle_files",
    "checkpoint.dtypes": "checkpoint.tensors.conversion",
    "checkpoint.finder": "checkpoint.locate.finder",
    "checkpoint.huge_pages": "checkpoint.tensors.huge_pages",
    "checkpoint.listing": "checkpoint.versions.listing",
    "checkpoint.locating": "checkpoint.locate.locating",
    "checkpoint.merging": "checkpoint.write.merging",
    "checkpoint.messages": "checkpoint.versions.messages",
    "checkpoint.safetensors": "checkpoint.versions.safetensors",
    "checkpoint.shard_sets": "checkpoint.locate.shard_sets",
    "checkpoint.slices": "checkpoint.tensors.slices",
    "checkpoint.state_file": "checkpoint.locate.state_file",
    "checkpoint.stored": "checkpoint.tensors.stored",
    "checkpoint.tensors.dtypes": "checkpoint.tensors.conversion",
    "checkpoint.v1": "checkpoint.versions.v1",
    "checkpoint.v1_writer": "checkpoint.write.v1_writer",
    "checkpoint.v2": "checkpoint.versions.v2",
    "checkpoint.v2_writer": "checkpoint.write.v2_writer",
    "checkpoint.values": "checkpoint.tensors.values",
    "checkpoint.writer": "checkpoint.write.writer",
    "distributed.board": "distributed.shared_epoch",
    "engine.options": "engine.plan.options",
    "engine.seeds": "engine.state.seeds",
    "formats.atomic": "io.atomic",
    "formats.composed_features": "formats.example.composed_features",
    "formats.compression": "io.compression",
    "formats.discovery": "formats.example.discovery",
    "formats.example_parser": "formats.example.parser",
    "formats.example_serializer": "formats.example.serializer",
    "formats.features": "formats.example.features",
    "formats.file_writer": "io.file_writer",
    "formats.fixed_reader": "formats.records.fixed_reader",
    "formats.json_example": "formats.example.json_example",
    "formats.json_lines": "formats.example.json_lines",
    "formats.lookalikes": "io.signatures",
    "formats.open_file": "io.stores.store",
    "formats.parse_errors": "formats.example.parse_errors",
    "formats.partitions": "formats.example.partitions",
    "formats.paths": "io.paths",
    "formats.protobuf": "formats.proto.protobuf",
    "formats.ranges": "io.file",
    "formats.record_file": "formats.records.record_file",
    "formats.record_offsets": "formats.records.record_offsets",
    "formats.record_table": "formats.records.record_table",
    "formats.remote": "io.stores.remote",
    "formats.resync": "formats.records.resync",
    "formats.sealed": "formats.container",
    "formats.sequence_parser": "formats.example.sequence_parser",
    "formats.shard_writer": "formats.records.shard_writer",
    "formats.snappy": "io.snappy",
    "formats.storage": "io.storage",
    "formats.summed_output": "checkpoint.table.summed_output",
    "formats.table": "checkpoint.table.reader",
    "formats.table_writer": "checkpoint.table.writer",
    "formats.tensor_proto": "formats.proto.tensor_proto",
    "formats.text_reader": "formats.records.text_reader",
    "formats.tfrecord_reader": "formats.records.tfrecord_reader",
    "formats.tfrecord_writer": "formats.records.tfrecord_writer",
    "iterator": "dataset.iterator",
    "ops.reducer": "ops.group.reducer",
    "sources.files": "readers.files",
    "sources.queue": "readers.queue",
    "variant": "serialization",
    "variant.pickling": "serialization.pickling",
}
# From an old module and a name in it to that name today.
RENAMED = {
    ("distributed.board", "Board"): "SharedEpoch",
    ("formats.ranges", "RangedFile"): "File",
    ("formats.ranges", "_RemoteFile"): "File",
    ("formats.table", "Table"): "SortedTable",
}
# The modules that `publish` has been called for.
_published: set[str] = set()


class _MovedModules:
    """The import system's finder and loader for the old modules."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name.startswith("feedline.") and name.removeprefix("feedline.") in MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("feedline.")
        new = importlib.import_module(f"feedline.{MODULES[old]}")

        def find(name: str) -> Any:
            return getattr(new, RENAMED.get((old, name), name))

        vars(module)["__getattr__"] = find


def find_moved_modules() -> None:
    """Makes the old names importable. Real modules are still found first."""
    sys.meta_path.append(_MovedModules())


def publish(module: str, names: Iterable[str]) -> None:
    """Gives the classes and functions of these names in `module` that module as their `__module__`.

    The public methods and nested classes of a class get it too, and are named after that class even
    if they are inherited: `Sources.range` becomes `Dataset.range`. What has several public names
    keeps the first that it is published under.
    """
    _published.add(module)
    values: list[Any] = [vars(sys.modules[module]).get(name) for name in names]
    # Bases first, so that `Dataset.batch` is not named after a subclass of `Dataset`.
    for value in sorted(values, key=lambda value: len(getattr(value, "__mro__", ()))):
        if not _is_unpublished(value):
            continue
        _rename(value, module, value.__name__)
        for base in getattr(value, "__mro__", ()):
            for name in vars(base):
                if not name.startswith("_") and _is_unpublished(getattr(value, name)):
                    _rename(getattr(value, name), module, f"{value.__name__}.{name}")


def _is_unpublished(value: Any) -> bool:
    """Whether `value` is a class or function of feedline's that still names a private module."""
    if not isinstance(value, type | FunctionType):
        return False
    return value.__module__.startswith("feedline.") and value.__module__ not in _published


def _rename(value: Any, module: str, qualified_name: str) -> None:
    if isinstance(value, type) and inspect.get_annotations(value):
        # `typing.get_type_hints` would look for the names in them in the new module.
        value.__annotations__ = inspect.get_annotations(value, eval_str=True)
    value.__module__, value.__qualname__ = module, qualified_name
