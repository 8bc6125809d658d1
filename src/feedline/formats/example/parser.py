"""Serialized Examples as dicts of NumPy values."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from feedline import _kernels
from feedline._kernels import Kind, Layout, ParseFault
from feedline.errors import ParseError, add_label
from feedline.formats.example.composed_features import compose, recipe_for
from feedline.formats.example.features import (
    KINDS,
    Feature,
    Features,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
    as_own,
)
from feedline.formats.example.parse_errors import (
    MALFORMED,
    Problem,
    error_in_batch,
    error_in_record,
    error_in_single,
    explain_kind,
)
from feedline.formats.serialized import Records, as_batch, as_record
from feedline.memo import Memo
from feedline.spec.dtypes import DType, dtype_name
from feedline.spec.lists import DenseStyle, ListStyle, RaggedStyle, SparseStyle
from feedline.spec.specs import ArraySpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.spec.values import RaggedTensor

if TYPE_CHECKING:
    from feedline._kernels import _ParseFailure, _Request

Parsed: TypeAlias = dict[str, Any]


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
        self._features = own = in_result_order(features)
        self._composed = {
            name: recipe for name, feature in own.items() if (recipe := recipe_for(name, feature))
        }
        requests: list[_Request] = []
        for name, feature in own.items():
            parts = self._composed[name].parts if name in self._composed else None
            requests += _part_requests(name, parts) if parts else [_request(name, feature)]
        self._requests = requests
        self._build_kernels({})
        # The features that `parse_columns` gives as (values, splits).
        self.list_styles = {
            name: style
            for name, feature in own.items()
            if name not in self._composed and (style := _style(name, feature))
        }
        self._styled = [
            (name, style)
            for name, style in self.list_styles.items()
            if not isinstance(style, DenseStyle)
        ]

    def _build_kernels(self, buckets: Mapping[Any, int]) -> None:
        requests = self._requests
        hashed = [(at, buckets[name]) for at, (name, *_) in enumerate(requests) if name in buckets]
        self._padding = _kernels.ExampleParser(requests, hashed)
        self._listing = _kernels.ExampleParser([_unpadded(each) for each in requests], hashed)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleParser, (self._features,)

    def spec(self) -> dict[str, ArraySpec]:
        """The spec of one parsed record."""
        return {
            name: self._composed[name].spec() if name in self._composed else _spec(feature)
            for name, feature in self._features.items()
        }

    def can_hash(self, name: Any) -> bool:
        """Whether there is such a feature, and it is one string."""
        feature = self._features.get(name)
        is_single = isinstance(feature, FixedLenFeature) and math.prod(feature.shape) == 1
        return is_single and KINDS[self._features[name].dtype] is Kind.BYTES

    def hashing(self, buckets: Mapping[str, int]) -> ExampleParser:
        """A parser for lowered plans, which hashes these features to so many buckets each."""
        parser = ExampleParser(self._features)
        parser._build_kernels(buckets)
        return parser

    def requests_for_spans(self, names: Collection[Any]) -> dict[str, int]:
        """The request's number for each of these features whose strings can stay in the records."""
        return {
            name: number
            for number, (name, _, kind, *_) in enumerate(self._requests)
            if kind is Kind.BYTES and isinstance(name, str) and name in names
        }

    def parse(self, serialized: Any, example_names: Any = None) -> Parsed:
        """Parses a batch or one record, whichever `serialized` is."""
        if (records := as_batch(serialized, example_names)) is None:
            return self.parse_single(serialized, example_names)
        [result] = self.parse_batches([records], example_names)
        if isinstance(result, ParseError):
            raise result
        return result

    def parse_single(self, serialized: Any, example_name: Any = None) -> Parsed:
        record = serialized if type(serialized) is bytes else as_record(serialized)
        parsed = self._listing.parse_single(record)
        if isinstance(parsed, tuple):
            raise error_in_single(self._explain(parsed), example_name)
        for name, style in self._styled:
            parsed[name] = style.single(parsed[name])
        if not self._composed:
            return parsed
        for key in [key for key in parsed if isinstance(key, tuple)]:
            parsed[key] = parsed[key], np.array([0, len(parsed[key])])
        if problems := self._compose(parsed):
            raise error_in_single(problems[0], example_name)
        for name, recipe in self._composed.items():
            [parsed[name]] = recipe.rows_of(parsed[name])
        return self._ordered(parsed)

    def parse_batches(
        self, batches: Sequence[Records], example_names: Any = None, spans: Sequence[int] = ()
    ) -> list[Parsed | ParseError]:
        """Each batch parsed, or the error of its first bad record.

        A feature in `spans` is left as `parse_columns` gives it, but padded if it should be.
        """
        results: list[Parsed | ParseError] = []
        outcomes = self._padding.parse_batches(tuple(batches), spans)
        for records, (parsed, failures) in zip(batches, outcomes, strict=True):
            problems = self._compose(parsed)
            if failures:
                problems.append(self._explain(min(failures, key=lambda failure: failure[0])))
            if problems:
                first = min(reversed(problems), key=lambda problem: problem.row)
                results.append(error_in_batch(first, records, example_names))
                continue
            for name, style in self._styled:
                if isinstance(parsed[name][0], np.ndarray):
                    parsed[name] = style.batch(*parsed[name])
            results.append(self._ordered(parsed))
        return results

    def parse_columns(
        self, records: Records, spans: Sequence[int] = ()
    ) -> tuple[Parsed, dict[int, ParseError]]:
        """Each feature's values for all records, unpadded, and each bad record's error.

        A feature of several parts is a list of its rows, or a RaggedTensor of one level. A large
        `FixedLenFeature` may be a list of its rows too, so that a bad record takes no memory.
        `spans` is from `requests_for_spans`. Those features may have a `SpanArray` for an array.
        """
        [(columns, failures)] = self._listing.parse_batches((records,), spans)
        if failures and any(column is None for column in columns.values()):
            failures += self._list_omitted(columns, records, failures)
        problems = self._compose(columns) + list(map(self._explain, failures))
        for name, recipe in self._composed.items():
            if not isinstance(columns[name], RaggedTensor) or isinstance(
                columns[name].values, RaggedTensor
            ):
                columns[name] = recipe.rows_of(columns[name])
        errors = {problem.row: error_in_record(problem, records) for problem in problems}
        return self._ordered(columns), errors

    def _list_omitted(
        self, columns: Parsed, records: Records, failures: list[_ParseFailure]
    ) -> list[_ParseFailure]:
        """Fills the columns that the kernel left out from the sound records alone.

        Returns the failures that only decoding their values showed.
        """
        rows = np.delete(np.arange(len(records)), [failure[0] for failure in failures])
        sound = (
            tuple(records[row] for row in rows)
            if isinstance(records, tuple)
            else records.take(rows)
        )
        [(parsed, late)] = self._listing.parse_batches((sound,), ()) if len(rows) else [({}, [])]
        for name in [name for name, column in columns.items() if column is None]:
            columns[name] = [None] * len(records)
            for at, row in enumerate(rows.tolist()):
                columns[name][row] = parsed[name][at].copy()
        return [(int(rows[failure[0]]), *failure[1:]) for failure in late]

    def _compose(self, parsed: dict[Any, Any]) -> list[Problem]:
        """Replaces the parts of features by their batches."""
        problems = []
        for name, recipe in self._composed.items():
            parts = [parsed.pop((name, at)) for at in range(len(recipe.parts))]
            parsed[name], faults = compose(recipe, parts)
            problems += [Problem(row, name, text) for row, text in faults.items()]
        return problems

    def _ordered(self, parsed: Parsed) -> Parsed:
        return {name: parsed[name] for name in self._features} if self._composed else parsed

    def _explain(self, failure: _ParseFailure) -> Problem:
        row, fault, index, kind, count = failure
        if fault is ParseFault.NOT_AN_EXAMPLE:
            text = "the bytes are not a serialized tf.train.Example; check what wrote them"
            return Problem(row, None, text)
        name, key, wanted, *_ = self._requests[index]
        if not isinstance(name, tuple):
            return Problem(row, name, _explain(fault, self._features[name], kind, count))
        text = explain_kind(kind, wanted) if fault is ParseFault.WRONG_KIND else MALFORMED
        return Problem(row, name[0], f"reads the key {key.decode()!r}, which {text}")


def in_result_order(features: Features) -> dict[str, Feature]:
    """Checks the descriptions, and sorts them as TensorFlow does: by kind, then by name."""
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict of feature descriptions, not {features!r}")
    if not features:
        raise ValueError("features is empty; describe at least one feature")
    own = {}
    for name, feature in features.items():
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, not {name!r}")
        try:
            own[name] = feature = as_own(feature)
        except (TypeError, ValueError) as error:
            add_label(error, f"feature {name!r}")
            raise
        if not isinstance(feature, Feature):
            raise TypeError(
                f"feature {name!r} must be described by a FixedLenFeature, "
                "FixedLenSequenceFeature, VarLenFeature, RaggedFeature or SparseFeature, not by "
                f"{feature!r}"
            )
    ranks = {VarLenFeature: 0, SparseFeature: 2, RaggedFeature: 3}
    return dict(sorted(own.items(), key=lambda item: (ranks.get(type(item[1]), 1), item[0])))


# By the id of a dict of features: its keys and values when it was last seen, and its parser.
_recent: Memo[int, tuple[tuple[Any, ...], ExampleParser]] = Memo(64)


def parser_for(features: Features) -> ExampleParser:
    """A cached parser. This runs for every record, so the same dict is recognised by identity."""
    known = _recent.get(id(features))
    if known and _kernels.has_items(features, known[0]):
        return known[1]
    try:
        parser = _equal_parser(tuple(zip(features, map(as_own, features.values()), strict=True)))
    except (TypeError, ValueError, AttributeError):
        parser = None
    parser = parser or ExampleParser(features)  # raises, and says what is wrong
    _recent[id(features)] = tuple(itertools.chain.from_iterable(features.items())), parser
    return parser


@functools.lru_cache(maxsize=64)
def _equal_parser(items: tuple[tuple[str, Feature], ...]) -> ExampleParser:
    return ExampleParser(dict(items))


def _request(name: str, feature: Feature) -> _Request:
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


def _part_requests(name: str, parts: list[tuple[str, DType]]) -> list[_Request]:
    return [
        ((name, at), key.encode(), KINDS[dtype], Layout.LIST, (), None)
        for at, (key, dtype) in enumerate(parts)
    ]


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
    assert not isinstance(feature, SparseFeature)
    steps = [None] if isinstance(feature, FixedLenSequenceFeature) else []
    return TensorSpec([*steps, *feature.shape], feature.dtype)


def _explain(fault: ParseFault, feature: Feature, kind: Kind, count: int) -> str:
    expected = dtype_name(feature.dtype)
    if fault is ParseFault.MISSING:
        return f"({expected}) is missing; check its name, or give it a default_value"
    if fault is ParseFault.WRONG_KIND:
        return explain_kind(kind, KINDS[feature.dtype])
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
    return MALFORMED
