"""Serialized Examples as dicts of NumPy values."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings, Kind, Layout, ParseFault
from feedline.errors import ParseError, add_label
from feedline.formats.features import (
    KINDS,
    Feature,
    Features,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from feedline.spec.dtypes import dtype_name
from feedline.spec.lists import DenseStyle, ListStyle, RaggedStyle, SparseStyle
from feedline.spec.specs import ArraySpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec

if TYPE_CHECKING:
    from feedline._kernels import _ParseFailure, _Request

Records: TypeAlias = ByteStrings | tuple[bytes, ...]
Parsed: TypeAlias = dict[str, Any]

_KIND_NAMES = {kind: dtype_name(dtype) for dtype, kind in KINDS.items()}


def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """Parses a batch of serialized Examples, as `tf.io.parse_example` does.

    Args:
        serialized: A list or a vector of `bytes`. A lone `bytes` is parsed as a single Example.
        features: A description of each feature to return, by name.
        example_names: A name for each Example, for errors.
        name: A name for this call, for errors.

    Raises:
        ParseError: A feature is missing or has the wrong type or count, or a record is no Example.
    """
    try:
        return parser_for(features).parse(serialized, example_names)
    except ParseError as error:
        add_label(error, name)
        raise


def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """Parses one serialized Example, as `tf.io.parse_single_example` does.

    The results have no batch axis. The arguments and errors are those of `parse_example`.
    """
    try:
        return parser_for(features).parse_single(serialized, example_names)
    except ParseError as error:
        add_label(error, name)
        raise


class ExampleParser:
    """Parses by one dict of features. Threads can share it."""

    def __init__(self, features: Features) -> None:
        if not isinstance(features, Mapping):
            raise TypeError(f"features must be a dict of feature descriptions, not {features!r}")
        if not features:
            raise ValueError("features is empty; describe at least one feature")
        requests = [_request(name, feature) for name, feature in features.items()]
        # TensorFlow's order: sparse, dense, then ragged features, each by name.
        ranks = {VarLenFeature: 0, RaggedFeature: 2}
        requests.sort(key=lambda request: (ranks.get(type(features[request[0]]), 1), request[0]))
        self._features = {name: features[name] for name, *_ in requests}
        self._padding = _kernels.ExampleParser(requests)
        self._listing = _kernels.ExampleParser([_unpadded(request) for request in requests])
        # The features that `parse_columns` gives as (values, splits).
        self.list_styles = {
            name: style for name, feature in features.items() if (style := _style(name, feature))
        }
        self._composites = [
            (name, style)
            for name, style in self.list_styles.items()
            if not isinstance(style, DenseStyle)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleParser, (self._features,)

    def spec(self) -> dict[str, ArraySpec]:
        """The spec of one parsed record."""
        return {name: _spec(feature) for name, feature in self._features.items()}

    def parse(self, serialized: Any, example_names: Any = None) -> Parsed:
        """Parses a batch or one record, whichever `serialized` is."""
        if isinstance(serialized, np.ndarray):
            if serialized.ndim > 1:
                raise ValueError(f"expected a vector of records, not the shape {serialized.shape}")
            if serialized.dtype.kind == "S":
                raise TypeError(
                    "NumPy's fixed-width strings drop the zero bytes that end a record; pass a "
                    "list of bytes, or an array with dtype=object"
                )
            serialized = serialized.tolist()
        if not isinstance(serialized, list | tuple):
            return self.parse_single(serialized, example_names)
        if example_names is not None and len(example_names) not in (0, len(serialized)):
            raise ValueError(f"{len(example_names)} example_names for {len(serialized)} records")
        if set(map(type, serialized)) != {bytes}:
            serialized = [as_record(record) for record in serialized]
        [result] = self.parse_batches([tuple(serialized)], example_names)
        if isinstance(result, ParseError):
            raise result
        return result

    def parse_single(self, serialized: Any, example_name: Any = None) -> Parsed:
        record = serialized if type(serialized) is bytes else as_record(serialized)
        parsed = self._listing.parse_single(record)
        if isinstance(parsed, tuple):
            where = "" if example_name is None else f"Example {example_name!r}: "
            raise self._error(parsed, where, None)
        for name, style in self._composites:
            parsed[name] = style.single(parsed[name])
        return parsed

    def parse_batches(
        self, batches: Sequence[Records], example_names: Any = None
    ) -> list[Parsed | ParseError]:
        """Each batch parsed, or the error of its first bad record."""
        results: list[Parsed | ParseError] = []
        outcomes = self._padding.parse_batches(tuple(batches))
        for records, (parsed, failures) in zip(batches, outcomes, strict=True):
            if failures:
                failure = min(failures, key=lambda failure: failure[0])
                where = f"record {failure[0]} of the batch: "
                if example_names is not None and len(example_names):
                    where = f"Example {example_names[failure[0]]!r}: "
                results.append(self._error(failure, where, records))
                continue
            for name, style in self._composites:
                parsed[name] = style.batch(*parsed[name])
            results.append(parsed)
        return results

    def parse_columns(self, records: Records) -> tuple[Parsed, dict[int, ParseError]]:
        """Each feature's values for all records, unpadded, and each bad record's error."""
        [(columns, failures)] = self._listing.parse_batches((records,))
        return columns, {failure[0]: self._error(failure, "", records) for failure in failures}

    def _error(self, failure: _ParseFailure, where: str, records: Records | None) -> ParseError:
        row, fault, index, kind, count = failure
        path = record = None
        if isinstance(records, ByteStrings) and (origin := records.origin(row)):
            path, record = os.fsdecode(origin[0]), origin[1]
            where = f"record {record} of {path!r}: "
        if fault is ParseFault.NOT_AN_EXAMPLE:
            problem = "the bytes are not a serialized tf.train.Example; check what wrote them"
            return ParseError(where + problem, None, path, record)
        name, feature = list(self._features.items())[index]
        problem = _explain(fault, feature, kind, count)
        return ParseError(f"{where}feature {name!r} {problem}", name, path, record)


def as_record(value: Any) -> bytes:
    if isinstance(value, np.ndarray) and value.shape == () and value.dtype == object:
        value = value.item()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    hint = "; for a batch, use parse_example" if isinstance(value, list | np.ndarray) else ""
    raise TypeError(f"a serialized Example must be bytes, not {type(value).__name__}{hint}")


# By the id of a dict of features: its keys and values when it was last seen, and its parser.
_recent: dict[int, tuple[tuple[Any, ...], ExampleParser]] = {}


def parser_for(features: Features) -> ExampleParser:
    """A cached parser. This runs for every record, so the same dict is recognised by identity."""
    known = _recent.get(id(features))
    if known and _kernels.has_items(features, known[0]):
        return known[1]
    try:
        parser = _equal_parser(tuple(features.items()))
    except (TypeError, AttributeError):
        parser = None
    parser = parser or ExampleParser(features)  # raises, and says what is wrong
    if len(_recent) >= 64:
        _recent.clear()
    _recent[id(features)] = tuple(itertools.chain.from_iterable(features.items())), parser
    return parser


@functools.lru_cache(maxsize=64)
def _equal_parser(items: tuple[tuple[str, Feature], ...]) -> ExampleParser:
    return ExampleParser(dict(items))


def _request(name: str, feature: Feature) -> _Request:
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a str, not {name!r}")
    if not isinstance(feature, Feature):
        raise TypeError(
            f"feature {name!r} must be described by feedline's FixedLenFeature, "
            f"FixedLenSequenceFeature, VarLenFeature or RaggedFeature, not by {feature!r}"
        )
    kind = KINDS[feature.dtype]
    if isinstance(feature, FixedLenFeature):
        return name, name.encode(), kind, Layout.FIXED, feature.shape, feature._filler
    if isinstance(feature, FixedLenSequenceFeature):
        if not feature.allow_missing:
            raise ValueError(
                f"feature {name!r}: a FixedLenSequenceFeature needs allow_missing=True to be "
                "parsed from an Example"
            )
        return name, name.encode(), kind, Layout.PADDED, feature.shape, feature._filler
    key = feature.value_key if isinstance(feature, RaggedFeature) else None
    return name, (name if key is None else key).encode(), kind, Layout.LIST, (), None


def _unpadded(request: _Request) -> _Request:
    name, key, kind, layout, shape, _ = request
    return (name, key, kind, Layout.LIST, shape, None) if layout is Layout.PADDED else request


def _style(name: str, feature: Feature) -> ListStyle | None:
    if isinstance(feature, VarLenFeature):
        return SparseStyle()
    if isinstance(feature, RaggedFeature):
        return RaggedStyle(feature.row_splits_dtype)
    return DenseStyle(name) if isinstance(feature, FixedLenSequenceFeature) else None


def _spec(feature: Feature) -> ArraySpec:
    if isinstance(feature, VarLenFeature):
        return SparseTensorSpec([None], feature.dtype)
    if isinstance(feature, RaggedFeature):
        return RaggedTensorSpec([None], feature.dtype, 0, feature.row_splits_dtype)
    steps = [None] if isinstance(feature, FixedLenSequenceFeature) else []
    return TensorSpec([*steps, *feature.shape], feature.dtype)


def _explain(fault: ParseFault, feature: Feature, kind: Kind, count: int) -> str:
    expected = dtype_name(feature.dtype)
    if fault is ParseFault.MISSING:
        return f"({expected}) is missing; check its name, or give it a default_value"
    if fault is ParseFault.WRONG_KIND:
        found = _KIND_NAMES[kind]
        return f"holds {found} values, but {expected} was expected; describe it as {found!r}"
    if fault is ParseFault.WRONG_COUNT and isinstance(feature, FixedLenFeature):
        return (
            f"has {count} value(s), but the shape {list(feature.shape)} needs "
            f"{math.prod(feature.shape)}; correct the shape or, if the count varies, use "
            "FixedLenSequenceFeature, VarLenFeature or RaggedFeature"
        )
    if fault is ParseFault.WRONG_COUNT and isinstance(feature, FixedLenSequenceFeature):
        return (
            f"has {count} value(s), but steps of the shape {list(feature.shape)} need a multiple "
            f"of {math.prod(feature.shape)}; correct the shape"
        )
    return "is not valid protobuf; check what wrote it"
