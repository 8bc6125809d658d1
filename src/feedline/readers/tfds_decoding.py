"""From the Examples of a TFDS folder to its elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._kernels import SpanArray
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column, Dense, Objects, Strings
from feedline.engine.data.spans import Spans
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import LeavesSpans
from feedline.engine.plan.node import FieldPaths, Plan, SpecOf, node, set_by_lowering
from feedline.formats.example.parse_errors import Origin, Problem, error_in_record, origin_of
from feedline.formats.example.parser import ExampleParser, Parsed
from feedline.formats.serialized import Records
from feedline.formats.tfds.features import Codec, FeatureGroup, Leaf, Node, Steps, leaves_of
from feedline.formats.tfds.leaves import LeafDecoder, Stored, as_encoded
from feedline.readers.tfds_references import RecordPlaces
from feedline.runtime.scope import Scope
from feedline.sources.memory import Slices
from feedline.spec import nest
from feedline.spec.dtypes import Array
from feedline.spec.specs import DatasetSpec, unbatched
from feedline.tags import stored


class _BadFeature(Exception):
    """A feature that cannot be decoded. The arguments are its name, and what is wrong."""


@stored("TfdsDecoder")
class TreeDecoder:
    """The decoders of a tree of features. `wrap` makes datasets of steps; None leaves arrays."""

    def __init__(self, tree: Node, decode_images: bool, wrap: Callable[[Plan], Any] | None) -> None:
        self._tree = tree  # for iterator files, which store its arguments
        self._wrap = wrap
        self._decode_images = decode_images
        self._decoders: list[LeafDecoder] = []
        # A nest like an element, with a decoder for each column.
        self.parts = self._build(tree, in_dataset=False)
        features = {key: f for leaf in self._decoders for key, f in leaf.features().items()}
        self.parser = ExampleParser(features)

    def spec(self) -> Any:
        return nest.map_leaves(lambda _, part: part.spec(), self.parts)

    @cached_property
    def image_keys(self) -> list[str]:
        """The keys under which the Examples store images."""
        images = (leaf for leaf in leaves_of(self._tree) if leaf.codec is Codec.IMAGE)
        return [LeafDecoder(as_encoded(leaf)).values_key for leaf in images]

    def _build(self, node: Node, in_dataset: bool) -> Any:
        if isinstance(node, FeatureGroup):
            return {name: self._build(child, in_dataset) for name, child in node.children.items()}
        if isinstance(node, Steps) and leaves_of(node):
            parts = self._build(node.step, in_dataset=self._wrap is not None)
            images = [leaf for leaf in leaves_of(node) if self._decode_images and _is_frame(leaf)]
            return _StepsDecoder(node.key, parts, {leaf.key: leaf for leaf in images}, self._wrap)
        if isinstance(node, Steps):
            return {}
        is_put_off = not self._decode_images or (in_dataset and _is_frame(node))
        self._decoders.append(LeafDecoder(as_encoded(node) if is_put_off else node))
        return self._decoders[-1]


def _is_frame(leaf: Leaf) -> bool:
    """Whether each step has one such image, which can be decoded when the step is read."""
    return leaf.codec is Codec.IMAGE and len(leaf.lengths) == 1


@stored("TfdsStepsDecoder")
@dataclass(frozen=True)
class _StepsDecoder:
    key: str
    parts: Any
    frames: dict[str, Leaf]
    wrap: Callable[[Plan], Any] | None

    def spec(self) -> Any:
        if self.wrap is None:
            return nest.map_leaves(lambda _, part: part.spec(), self.parts)
        return DatasetSpec(self.step_spec())

    def step_spec(self) -> Any:
        def spec_of(path: nest.Path, part: LeafDecoder) -> Any:
            frame = self.frames.get(part.leaf.key)
            return unbatched(path, (LeafDecoder(frame) if frame else part).spec())

        return nest.map_leaves(spec_of, self.parts)

    def decode(self, stored: Stored, origin: Origin | None) -> Any:
        by_step = self.wrap is not None
        arrays = nest.map_leaves(lambda _, part: _decode(part, stored, by_step), self.parts)
        counts = {len(array): path for path, array in nest.leaves_of(arrays)}
        if len(counts) > 1:
            found = ", ".join(f"{n} in {'/'.join(path)!r}" for n, path in counts.items())
            raise _BadFeature(self.key, f"has unequal numbers of steps: {found}")
        if self.wrap is None:
            return arrays
        return self.wrap(_Episode(Slices.of(arrays, None), None, self, origin))


def _decode(part: LeafDecoder, stored: Stored, by_step: bool = False) -> Any:
    try:
        return part.decode(stored, by_step)
    except ValueError as error:
        raise _BadFeature(part.leaf.key, str(error)) from None


@node("TfdsEpisode", op="load_tfds")
class _Episode(Transform):
    """An episode's steps, whose images are decoded when they are read."""

    decoder: _StepsDecoder
    origin: Origin | None

    def apply(self, block: Block, scope: Scope) -> Block:
        failures: dict[int, Exception] = {}

        def decode_frames(_: nest.Path, part: LeafDecoder, column: Column) -> Column:
            if not (frame := self.decoder.frames.get(part.leaf.key)):
                return column
            decoder = LeafDecoder(frame)
            images: list[Array | None] = []
            for at, encoded in enumerate(column.rows()):
                scope.check()
                try:
                    images.append(decoder.decode_item(encoded, frame.shape))
                except ValueError as error:
                    images.append(None)
                    failures.setdefault(
                        at,
                        self.label_error(Problem(0, frame.key, str(error)).error_at(self.origin)),
                    )
            return Objects(images)

        columns = nest.map_leaves(decode_frames, self.decoder.parts, block.nested_columns())
        return Block.of_columns(columns, len(block), failures)

    def spec(self, of: SpecOf) -> Any:
        return self.decoder.step_spec()


@node("DecodeTfds", op="load_tfds")
class DecodeTfds(LeavesSpans, Transform):
    decoder: TreeDecoder
    # The parser's numbers for the features in `spans`.
    span_requests: tuple[int, ...] = set_by_lowering(default=())

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        paths = {
            part.leaf.key: path
            for path, part in nest.leaves_of(self.decoder.parts)
            if path in fields and isinstance(part, LeafDecoder) and part.is_fixed
        }
        found = self.decoder.parser.requests_for_spans(paths)
        spans = frozenset(paths[key] for key in found)
        return self.rewritten(spans=spans, span_requests=tuple(found.values()))

    def parse(self, block: Block) -> tuple[Records, Parsed, Mapping[int, Exception]]:
        """The block's records, their features as the parser gives them, and its errors."""
        column = block.sole_column()
        records: Records = (
            column.strings
            if isinstance(column, Strings)
            else tuple(r or b"" for r in block.elements())
        )
        return records, *self.decoder.parser.parse_columns(records, self.span_requests)

    def apply(self, block: Block, scope: Scope) -> Block:
        records, parsed, errors = self.parse(block)
        failures = {at: self.label_error(error) for at, error in errors.items()} | dict(
            block.failures
        )

        def to_column(_: nest.Path, part: LeafDecoder | _StepsDecoder) -> Column:
            if (
                isinstance(part, LeafDecoder)
                and part.is_fixed
                and type(parsed[part.leaf.key]) is not list
            ):
                fixed = parsed[part.leaf.key]
                return (
                    Spans.of_array(fixed)
                    if isinstance(fixed, SpanArray)
                    else Dense(part.cast(fixed))
                )
            values: list[Any] = [None] * len(records)
            for row in range(len(records)):
                scope.check()
                if row in failures:
                    continue
                try:
                    stored = partial(_values_in, parsed, row)
                    if isinstance(part, LeafDecoder):
                        values[row] = _decode(part, stored)
                    else:
                        values[row] = part.decode(stored, origin_of(records, row))
                except _BadFeature as bad:
                    failures[row] = self.label_error(
                        error_in_record(Problem(row, *bad.args), records)
                    )
            return Objects(values)

        columns = nest.map_leaves(to_column, self.decoder.parts)
        return Block.of_columns(columns, len(records), failures)

    def spec(self, of: SpecOf) -> Any:
        return self.decoder.spec()


@node("DecodeTfdsByReference", op="load_tfds")
class DecodeByReference(DecodeTfds):
    """Decodes pairs of a key and a record, and gives a reference for each image."""

    dataset: str  # the folder's `full_name`

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        return self

    def parse(self, block: Block) -> tuple[Records, Parsed, Mapping[int, Exception]]:
        keys, column = block.nested_columns()
        assert isinstance(column, Strings)
        parser, images = self.decoder.parser, self.decoder.image_keys
        spans = tuple(parser.requests_for_spans(images).values())
        parsed, errors = parser.parse_columns(column.strings, spans)
        places = RecordPlaces(self.dataset, keys.rows(), column.strings)
        for key in images:
            parsed[key] = places.with_references(parsed[key])
        return column.strings, parsed, errors


def _values_in(parsed: dict[str, Any], row: int, key: str) -> Array:
    """One row's values of a feature, copied so that an element does not pin its block."""
    if isinstance(column := parsed[key], tuple):
        values, splits = column
        return np.array(values[splits[row] : splits[row + 1]])
    return np.array(column[row])
