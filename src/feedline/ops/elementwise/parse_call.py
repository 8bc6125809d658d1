"""A `map` of `partial(parse_example, features=...)`, run as the operator that it spells."""

from __future__ import annotations

from functools import partial
from typing import Any

from feedline.engine.data.block import Block
from feedline.engine.data.columns import StringBatches, Strings
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import BucketCounts
from feedline.engine.plan.node import NO_FIELDS, NOT_STORED, FieldPaths, Plan, SpecOf, node
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has
from feedline.formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    as_own,
)
from feedline.formats.example.parser import (
    parse_example,
    parse_single_example,
    parser_for,
)
from feedline.ops.elementwise.parse import ParseExample
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.scope import Scope

# A row of any other feature is batched differently by the operator than by the function.
_ALIKE_WHEN_SINGLE = (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature)


def is_parse_call(function: Any) -> bool:
    return (
        type(function) is partial
        and function.func in (parse_example, parse_single_example)
        and not function.args
        and function.keywords.keys() == {"features"}
    )


@node(NOT_STORED, op="map")
class ParseCall(ParseExample):
    """Parses records where they lie in their buffers, with no `bytes` and no call for each.

    Whatever it cannot parse goes to the `map` itself, so the errors are the function's own.
    """

    original: Transform
    takes_records: bool
    takes_batches: bool

    @staticmethod
    def in_place_of(original: Transform, call: partial[Any], purpose: Purpose) -> Plan:
        try:
            parser = parser_for(features := call.keywords["features"])
        except (TypeError, ValueError):
            return original  # which fails each element
        source, workers = original.source, original.workers
        # A map without workers never reads ahead, but nobody can tell if its input has no effects.
        if workers is None and purpose.may_read_ahead and not has(source, Trait.HAS_EFFECTS):
            workers = AUTOTUNE
        takes_records = all(type(as_own(each)) in _ALIKE_WHEN_SINGLE for each in features.values())
        takes = takes_records, call.func is parse_example
        return ParseCall(source, workers, parser, original, *takes, name=original.name)

    def hashing(self, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
        return self, NO_FIELDS  # since the `map` that it falls back on gives strings

    def apply(self, block: Block, scope: Scope) -> Block:
        kind = type(block.sole_column())
        if self.takes_records if kind is Strings else self.takes_batches and kind is StringBatches:
            parsed = super().apply(block, scope)
            if len(parsed.failures) == len(block.failures):
                return parsed
        return self.original.apply(block, scope)

    def spec(self, of: SpecOf) -> Any:
        return of(self.original)

    def notes(self, options: Options) -> list[str]:
        return ["fused: parses the records where they lie", *super().notes(options)]
