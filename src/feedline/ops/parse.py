"""`parse_example`, on records or on batches of them."""

from typing import Any

import numpy as np

from feedline.engine.block import Block, Failures
from feedline.engine.columns import Dense, Lists, StringBatches, Strings
from feedline.engine.plan import SpecOf, plan_node
from feedline.engine.transform import Transform
from feedline.engine.workers import Scope
from feedline.formats.example_parser import ExampleParser, Records, as_record
from feedline.spec.dtypes import STRING
from feedline.spec.specs import NeedsData, TensorSpec, batched


@plan_node
class ParseExample(Transform):
    op = "parse_example"
    vectorized = True

    parser: ExampleParser

    def apply(self, block: Block, scope: Scope) -> Block:
        column = block.sole_column()
        if isinstance(column, Strings):
            return self._parse_records(column.strings, block.failures)
        if isinstance(column, StringBatches):
            return self._to_block(self.parser.parse_batches(column.items), block.failures)
        elements = block.elements()
        if any(isinstance(element, np.ndarray) and element.ndim for element in elements):
            results = [_attempt(self.parser.parse, element) for element in elements]
            return self._to_block(results, block.failures)
        checked = self._to_block([_attempt(as_record, e) for e in elements], block.failures)
        records = tuple(record or b"" for record in checked.elements())
        return self._parse_records(records, checked.failures)

    def spec(self, of: SpecOf) -> Any:
        records = of(self.source)
        if not isinstance(records, TensorSpec) or records.dtype != STRING or records.shape is None:
            raise NeedsData  # the first element then gives the spec, or says what is wrong
        single = self.parser.spec()
        if not records.shape:
            return single
        return {name: batched(spec, records.shape[0]) for name, spec in single.items()}

    def _parse_records(self, records: Records, earlier: Failures) -> Block:
        """Gives columns, which `batch` only has to cut."""
        parsed, errors = self.parser.parse_columns(records)
        styles = self.parser.list_styles
        columns = {
            name: Lists(value[0], value[1], styles[name]) if name in styles else Dense(value)
            for name, value in parsed.items()
        }
        failures = {at: self.sign(error) for at, error in errors.items()}
        return Block.of_columns(columns, len(records), {**failures, **earlier})

    def _to_block(self, results: list[Any], earlier: Failures) -> Block:
        block = Block.of_outcomes(results)
        failures = {at: self.sign(error) for at, error in block.failures.items()}
        block.failures = {**failures, **earlier}
        return block


def _attempt(function: Any, element: Any) -> Any:
    try:
        return function(element)
    except (TypeError, ValueError) as error:
        return error.with_traceback(None)
