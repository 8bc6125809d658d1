"""The decoding of JSON Examples, on lines or on batches of them."""

from functools import partial
from typing import Any

from feedline.engine.data.block import Block
from feedline.engine.data.columns import StringBatches, Strings
from feedline.engine.execute.transform import apply_to_all
from feedline.engine.plan.node import SpecOf, node
from feedline.formats.example.json_example import decode_json
from feedline.formats.example.parse_errors import error_in_record
from feedline.ops.elementwise.map import Map
from feedline.ops.elementwise.parse import (
    is_pair,
    on_records,
    place_of_records,
    split_pairs,
    strings_spec,
)
from feedline.runtime.scope import Scope


@node("DecodeJson")
class DecodeJson(Map):
    """`map(decode_json_example)`. Lines from files stay in their buffers, and keep their places."""

    def is_vectorized(self) -> bool:
        return True

    def apply(self, block: Block, scope: Scope) -> Block:
        if pair := split_pairs(block):
            return on_records(partial(apply_to_all, self.apply, scope=scope), pair, block)
        column = block.sole_column()
        if isinstance(column, Strings):
            batches = [column.strings]
        elif isinstance(column, StringBatches):
            batches = column.items
        else:
            return super().apply(block, scope)
        examples, failures = [], dict(block.failures)
        for at, texts in enumerate(batches):
            records, problems = decode_json(texts)
            examples.append(records)
            for problem in problems:
                place = problem.row if isinstance(column, Strings) else at
                failures.setdefault(place, self.label_error(error_in_record(problem, texts)))
        result = Strings(examples[0]) if isinstance(column, Strings) else StringBatches(examples)
        return Block([result], len(block), None, failures)

    def spec(self, of: SpecOf) -> Any:
        element = of(self.source)
        strings_spec(element[place_of_records(element[1])] if is_pair(element) else element)
        return element
