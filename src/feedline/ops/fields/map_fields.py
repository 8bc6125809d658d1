"""The node of `map_fields`."""

import zlib
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from feedline import _kernels
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column
from feedline.engine.execute.specs import known_spec
from feedline.engine.execute.transform import Apply, Transform
from feedline.engine.plan.capabilities import FeedsBatch, Fuses
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import FieldPaths, Plan, SpecOf, node, set_by_lowering
from feedline.engine.plan.options import Options
from feedline.engine.plan.traits import Trait, Work
from feedline.engine.plan.tree import salts_of
from feedline.engine.state.seeds import Seed, derive_key
from feedline.errors import DataLossError, Explanation, ParseError, make_error
from feedline.ops.elementwise.random_map import Keyed, PositionKeys
from feedline.ops.fields.hashing import hashed_by_parser
from feedline.ops.fields.paths import (
    MissingField,
    change_column,
    describe_field,
    field_of,
    with_field,
)
from feedline.runtime.scope import Scope
from feedline.runtime.sharing import WorkSharing
from feedline.spec.arguments import checking
from feedline.spec.nest import Path
from feedline.steps.step import Chain, Fault, Job, Later, Step, chain_of

Fields = tuple[tuple[Path, tuple[Step, ...]], ...]

# A task of images may take this long and hold this much, since each costs some Python.
_HEAVY_TASK_SECONDS = 0.012
_HEAVY_TASK_BYTES = 16 << 20


@node("MapFields", op="map_fields", work=Work.STRINGS, traits=Trait.READS_SPANS)
class MapFields(Transform, FeedsBatch, Fuses):
    """Applies steps to fields. If a step is random, the input is pairs of an element and a key."""

    fields: Fields
    share_draws: bool
    is_fused: bool = set_by_lowering(default=False)

    @staticmethod
    def of(
        source: Plan, steps: Any, seed: Seed, share: bool, workers: int | None, name: str | None
    ) -> Plan:
        fields = _as_fields(steps)
        if _has_random_step(fields):
            keys = _FieldKeys(seed, tuple(salts_of(source)), name=name)
            source = _WithFieldKeys.pair(source, keys, name)
        plan = MapFields(source, workers, fields, share, name=name)
        plan.chains  # noqa: B018 (building them checks the order of the steps)
        return plan

    @cached_property
    def chains(self) -> dict[Path, Chain]:
        chains = {}
        for path, steps in self.fields:
            with checking(describe_field(path)):
                chains[path] = chain_of(steps)
        return chains

    @cached_property
    def is_keyed(self) -> bool:
        return _has_random_step(self.fields)

    @cached_property
    def _field_keys(self) -> dict[Path, int]:
        """What each field mixes into the keys. It follows from the name, not from other fields."""
        return {path: derive_key(0, zlib.crc32(repr(path).encode())) for path, _ in self.fields}

    def string_fields(self) -> list[Path]:
        """The fields that are read as strings, and so need never become `bytes`."""
        return [path for path, chain in self.chains.items() if chain.reads_strings]

    def input_spans(self, number: int, wanted: FieldPaths) -> FieldPaths:
        fields = wanted.difference(self.chains).union(self.string_fields())
        return frozenset((0, *path) for path in fields) if self.is_keyed else fields

    def is_heavy(self) -> bool:
        return any(chain.is_heavy for chain in self.chains.values())

    def kind_of_work(self) -> Work:
        return Work.IMAGES if self.is_heavy() else Work.STRINGS

    def is_vectorized(self) -> bool:
        return not self.is_heavy()

    def spec(self, of: SpecOf) -> Any:
        element = of(self.source)[0] if self.is_keyed else of(self.source)
        for path, chain in self.chains.items():
            with checking(describe_field(path)):
                element = with_field(element, path, chain.spec(field_of(element, path)))
        return element

    def fused(self) -> Plan:
        counts = {path: n for path, chain in self.chains.items() if (n := chain.hash_buckets)}
        # Only a spec shows that the paths lead to the parser's fields.
        if not counts or known_spec(self) is None:
            return self.rewritten(is_fused=True)
        source, hashed = hashed_by_parser(self.source, counts)
        left = {path: chain for path, chain in self.chains.items() if path not in hashed}
        return self.rewritten(source=source, chains=left, is_fused=True) if left else source

    def feeding_batch(self, size: int) -> Plan:
        return self.rewritten(task_multiple=size) if self.is_heavy() else self

    def notes(self, options: Options) -> list[str]:
        notes = super().notes(options)
        if self.is_fused and self.is_heavy():
            notes.append("fused: an image's steps share passes")
        return notes + ["writes into the batch"] * (self.task_multiple > 1)

    def caveats(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [each.caveat() for each in self.chains.values()])))

    def new_sizer(self, context: OpenContext) -> BlockSizer:
        if not self.is_heavy():
            return super().new_sizer(context)
        return BlockSizer(min(_HEAVY_TASK_BYTES, context.buffer_bytes // 2), _HEAVY_TASK_SECONDS)

    def task(self, sharing: WorkSharing) -> Apply:
        memory = {path: _kernels.Recycler() for path in self.chains}
        return lambda block, scope: self._apply(block, sharing, memory)

    def apply(self, block: Block, scope: Scope) -> Block:
        return self.task(WorkSharing(scope))(block, scope)

    def _apply(
        self, block: Block, sharing: WorkSharing, memory: Mapping[Path, _kernels.Recycler]
    ) -> Block:
        size, failures = len(block), dict(block.failures)
        if len(failures) == size:
            return Block.of([None] * size, failures)
        columns, keys = block.nested_columns(), None
        if self.is_keyed:
            columns, keys = columns[0], columns[1].array
        later: Later = {}
        shared: dict[Any, Any] = {}
        for path in self.chains:
            if keys is None or self.share_draws:
                own_keys = keys
            else:
                own_keys = _kernels.random_at_each(self._field_keys[path], keys.view("i8"))
            job = Job(
                size,
                failures,
                own_keys,
                self.share_draws,
                self.is_fused,
                sharing,
                memory[path],
                later,
                shared,
            )
            refuse = partial(self._refuse, path, failures)
            try:
                change = partial(self._change, path, job, failures)
                columns = change_column(columns, path, failures, change, refuse)
            except MissingField as error:
                for row in range(size):
                    refuse(row, error)
        for kernel, tasks in later.items():
            kernel(tasks)
        return Block.of_columns(columns, size, failures)

    def _change(
        self, path: Path, job: Job, failures: dict[int, Exception], column: Column
    ) -> Column:
        changed, faults = self.chains[path].apply(column, job)
        for row, fault in faults.items():
            failures.setdefault(row, self._error(path, fault))
        return changed

    def _refuse(
        self, path: Path, failures: dict[int, Exception], row: int, error: Exception
    ) -> None:
        failures.setdefault(row, self._error(path, Fault(str(error), kind=ValueError)))

    def _error(self, path: Path, fault: Fault) -> Exception:
        text = f"{describe_field(path)}: {fault.text}"
        place: tuple[Any, ...] = ()
        if origin := fault.origin:
            text, place = f"{origin}: {text}", origin.fields()
        details: tuple[Any, ...] = ()
        if fault.kind is ParseError:
            details = "/".join(map(str, path)), *place
        elif fault.kind is DataLossError and place:
            details = place[0], None, place[1]
        return self.label_error(make_error(fault.kind, Explanation(text), *details))


@node("FieldKeys", op="map_fields")
class _FieldKeys(PositionKeys):
    pass


@node("WithFieldKeys", op="map_fields")
class _WithFieldKeys(Keyed):
    pass


def _has_random_step(fields: Fields) -> bool:
    return any(step._is_random for _, steps in fields for step in steps)


def _as_fields(given: Any) -> Fields:
    if not isinstance(given, Mapping):
        raise TypeError(f"steps must be a dict from fields to steps, not {given!r}")
    fields: dict[Path, tuple[Step, ...]] = {}
    for field, value in given.items():
        path = tuple(map(_plain, field if isinstance(field, tuple) else [field]))
        steps = tuple(value) if isinstance(value, list | tuple) else (value,)
        for step in steps:
            if not isinstance(step, Step):
                raise TypeError(
                    f"{describe_field(path)}: {step!r} is no step of feedline.image or "
                    f"feedline.strings; {_cure_for(step, path)}"
                )
        if path in fields:
            raise ValueError(f"{describe_field(path)} is named twice; give it one list of steps")
        if steps:
            fields[path] = steps
    return tuple(fields.items())


def _cure_for(given: Any, path: Path) -> str:
    """What to write in place of a value that is no step."""
    if isinstance(given, type) and issubclass(given, Step):
        return "call the class to make one"
    if isinstance(given, Mapping) and given:
        return f"name an inner field by its path, such as {(*path, next(iter(given)))!r}"
    if isinstance(given, list | tuple):
        return "give the field one flat list of steps"
    return "for a function, use map"


def _plain(key: Any) -> Any:
    """A NumPy scalar as Python's value, whose `repr` no upgrade changes."""
    return key.item() if hasattr(key, "item") else key
