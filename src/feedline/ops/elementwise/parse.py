"""`parse_example`, on records or on batches of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._kernels import SpanArray
from feedline.engine.data.block import Block, Failures
from feedline.engine.data.columns import Column, Dense, Lists, Objects, StringBatches, Strings
from feedline.engine.data.spans import SpanBatch, SpanBatches, Spans, placeholders
from feedline.engine.execute.specs import known_spec
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import BucketCounts, Hashes, LeavesSpans
from feedline.engine.plan.node import NO_FIELDS, FieldPaths, Plan, SpecOf, node, set_by_lowering
from feedline.engine.plan.traits import Work
from feedline.formats.example.parser import ExampleParser
from feedline.formats.serialized import Records, as_record
from feedline.runtime.scope import Scope
from feedline.spec.dtypes import STRING
from feedline.spec.specs import NeedsData, TensorSpec, batched
from feedline.spec.values import RaggedTensor


@node("ParseExample", op="parse_example", work=Work.PARSING)
class ParseExample(LeavesSpans, Hashes, Transform):
    """Parses records or batches. It keeps the key or the mask that they may be paired with."""

    parser: ExampleParser
    # The parser's numbers for the features in `spans`.
    span_requests: tuple[int, ...] = set_by_lowering(default=())

    def hashing(self, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
        element = known_spec(self.source)
        start = (place_of_records(element[1]),) if is_pair(element) else ()
        new = {
            path: count
            for path, count in counts.items()
            if path and path[:-1] == start and self.parser.can_hash(path[-1])
        }
        if not new:
            return self, NO_FIELDS
        hashed = {**(self.hashed or {}), **new}
        parser = self.parser.hashing({path[-1]: count for path, count in hashed.items()})
        return self.rewritten(parser=parser, hashed=hashed), frozenset(new)

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        # A feature's name ends its path, also in a pair.
        found = self.parser.requests_for_spans({path[-1] for path in fields if path})
        spans = frozenset((name,) for name in found)
        return self.rewritten(spans=spans, span_requests=tuple(found.values()))

    def is_vectorized(self) -> bool:
        return True

    def apply(self, block: Block, scope: Scope) -> Block:
        pair = split_pairs(block)
        return on_records(self._parse, pair, block) if pair else self._parse(block)

    def spec(self, of: SpecOf) -> Any:
        element = of(self.source)
        if not is_pair(element):
            return self._spec_for(element)
        at = place_of_records(element[1])
        return _put(element, at, self._spec_for(element[at]))

    def _spec_for(self, records: Any) -> Any:
        single = self.parser.spec()
        if not (shape := strings_spec(records).shape):
            return single
        return {name: batched(spec, shape[0]) for name, spec in single.items()}

    def _parse(self, block: Block) -> Block:
        column = block.sole_column()
        if isinstance(column, Strings):
            return self._parse_records(column.strings, block.failures)
        if isinstance(column, StringBatches):
            results: list[Any] = self.parser.parse_batches(column.items, None, self.span_requests)
            parsed = self._to_block(results, block.failures)
            return self._by_feature(parsed) if self.spans else parsed
        elements = block.elements()
        if any(isinstance(element, np.ndarray) and element.ndim for element in elements):
            results = [_attempt(self.parser.parse, element) for element in elements]
            return self._to_block(results, block.failures)
        checked = self._to_block([_attempt(as_record, e) for e in elements], block.failures)
        records = tuple(record or b"" for record in checked.elements())
        return self._parse_records(records, checked.failures)

    def _parse_records(self, records: Records, earlier: Failures) -> Block:
        """Parses single records into columns, which a later `batch` only has to cut."""
        parsed, errors = self.parser.parse_columns(records, self.span_requests)
        columns = {name: self._to_column(name, value) for name, value in parsed.items()}
        failures = {at: self.label_error(error) for at, error in errors.items()}
        return Block.of_columns(columns, len(records), {**failures, **earlier})

    def _to_column(self, name: str, value: Any) -> Column:
        if isinstance(value, np.ndarray):
            return Dense(value)
        if isinstance(value, SpanArray):
            return Spans.of_array(value)
        if isinstance(value, tuple):
            make = Spans.of_lists if isinstance(value[0], SpanArray) else Lists
            return make(value[0], value[1], self.parser.list_styles[name])
        return Lists.of(value) if isinstance(value, RaggedTensor) else Objects(value)

    def _by_feature(self, block: Block) -> Block:
        """A block of parsed batches, with a column for each feature, so that spans have theirs."""
        rows = [None if at in block.failures else row for at, row in enumerate(block.elements())]
        if not (first := next(filter(None, rows), None)):
            return Block.of(rows, block.failures)
        columns = {
            name: SpanBatches([row and self._to_span_batch(name, row[name]) for row in rows])
            if (name,) in self.spans
            else Objects([row and row[name] for row in rows])
            for name in first
        }
        return Block.of_columns(columns, len(rows), block.failures)

    def _to_span_batch(self, name: str, value: Any) -> SpanBatch:
        if isinstance(value, SpanArray):
            return SpanBatch(value.strings, placeholders(value.shape))
        values, splits = value
        frame = self.parser.list_styles[name].batch(placeholders(values.shape), splits)
        return SpanBatch(values.strings, frame)

    def _to_block(self, results: list[Any], earlier: Failures) -> Block:
        block = Block.of_outcomes(results)
        failures = {at: self.label_error(error) for at, error in block.failures.items()}
        block.failures = {**failures, **earlier}
        return block


def is_pair(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2


def place_of_records(second: Any) -> int:
    """The index of the records in a pair that ends in `second`: before a mask, or after a key."""
    return 0 if isinstance(second, np.ndarray | TensorSpec) and second.dtype == np.bool_ else 1


def on_records(work: Callable[[Block], Block], pair: tuple[Column, Column], block: Block) -> Block:
    """The block's pairs, with what `work` makes of their records."""
    second = pair[1]
    if type(second) is Objects:
        sound = (item for at, item in enumerate(second.items) if at not in block.failures)
        place = place_of_records(next(sound, None))
    else:
        place = place_of_records(second.array if type(second) is Dense else None)
    done = work(Block([pair[place]], len(block), None, block.failures))
    return Block.of_columns(_put(pair, place, done.nested_columns()), len(block), done.failures)


def _put(pair: tuple[Any, Any], at: int, value: Any) -> tuple[Any, Any]:
    return (pair[0], value) if at else (value, pair[1])


def split_pairs(block: Block) -> tuple[Column, Column] | None:
    """The two columns, if the elements are pairs."""
    nested = block.nested_columns()
    if is_pair(nested):
        return nested if all(isinstance(part, Column) for part in nested) else None
    if type(nested) is not Objects:
        return None
    pairs = [(b"", b"") if at in block.failures else item for at, item in enumerate(nested.items)]
    if not all(map(is_pair, pairs)) or len(block.failures) == len(block):
        return None
    return Objects([pair[0] for pair in pairs]), Objects([pair[1] for pair in pairs])


def strings_spec(spec: Any) -> TensorSpec:
    if not isinstance(spec, TensorSpec) or spec.dtype != STRING or spec.shape is None:
        raise NeedsData  # the first element then gives the spec, or says what is wrong
    return spec


def _attempt(function: Any, element: Any) -> Any:
    try:
        return function(element)
    except (TypeError, ValueError) as error:
        return error.with_traceback(None)
