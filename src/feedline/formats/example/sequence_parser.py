"""Serialized SequenceExamples as dicts of NumPy values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline._kernels import ParseFault
from feedline.errors import ParseError, add_label
from feedline.formats.example.composed_features import RaggedRecipe, compose
from feedline.formats.example.features import (
    KINDS,
    Feature,
    Features,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from feedline.formats.example.parse_errors import (
    MALFORMED,
    Problem,
    error_in_batch,
    error_in_single,
    explain_kind,
)
from feedline.formats.example.parser import Parsed, in_result_order, parser_for
from feedline.formats.serialized import as_batch, as_record
from feedline.spec.dtypes import Array, Indices
from feedline.spec.uneven import pad_lists
from feedline.spec.values import RaggedTensor, SparseTensor, trusted_ragged, trusted_sparse

if TYPE_CHECKING:
    from feedline._kernels import _ParseFailure


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """Parses a batch of serialized SequenceExamples, as `tf.io.parse_sequence_example` does.

    Args:
        serialized: A list or a vector of `bytes`. A lone `bytes` gives results with no batch axis.
        context_features: As for `parse_example`.
        sequence_features: For each feature list, a `FixedLenSequenceFeature` with one step's shape,
            a `VarLenFeature` or a `RaggedFeature`. Their results have an axis for the steps.
        example_names: A name for each record, for errors.
        name: A name for this call, for errors.

    Returns:
        The context, the feature lists, and for each `FixedLenSequenceFeature` how many steps each
        record has before its padding.

    Raises:
        ParseError: A record does not hold what is described.
    """
    try:
        if (records := as_batch(serialized, example_names)) is None:
            return _parse_single(
                as_record(serialized), context_features, sequence_features, example_names
            )
        _require_some(context_features, sequence_features)
        context = (
            parser_for(context_features).parse(records, example_names) if context_features else {}
        )
        if isinstance(lists := _parse_lists(records, sequence_features), Problem):
            raise error_in_batch(lists, records, example_names)
        return context, *lists
    except ParseError as error:
        add_label(error, name)
        raise


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed]:
    """Parses one serialized SequenceExample into its context and its feature lists.

    The results have no batch axis. The arguments and errors are those of `parse_sequence_example`.
    """
    record = as_record(serialized, "a single record")
    return parse_sequence_example(record, context_features, sequence_features, example_name, name)[
        :2
    ]


class _Steps(NamedTuple):
    values: Array
    step_splits: Indices  # where each step starts among the values
    row_splits: Indices  # where each record starts among the steps

    def problem_at(self, step: int, name: str, text: str) -> Problem:
        row = int(np.searchsorted(self.row_splits, step, side="right")) - 1
        return Problem(row, name, f"in step {step - self.row_splits[row]} {text}")


def _require_some(context: Features | None, lists: Features | None) -> None:
    if not context and not lists:
        raise ValueError("describe at least one of context_features and sequence_features")


def _parse_single(
    record: bytes, context_features: Features | None, list_features: Features | None, name: Any
) -> tuple[Parsed, Parsed, Parsed]:
    _require_some(context_features, list_features)
    context = parser_for(context_features).parse_single(record, name) if context_features else {}
    if isinstance(parsed := _parse_lists((record,), list_features), Problem):
        raise error_in_single(parsed, name)
    lists, lengths = ({key: _only_row(value) for key, value in part.items()} for part in parsed)
    return context, lists, lengths


def _only_row(batch: Any) -> Any:
    if isinstance(batch, SparseTensor):
        return trusted_sparse(batch.indices[:, 1:].copy(), batch.values, batch.dense_shape[1:])
    return batch.values if isinstance(batch, RaggedTensor) else batch[0]


def _parse_lists(
    records: tuple[bytes, ...], features: Features | None
) -> tuple[Parsed, Parsed] | Problem:
    if features is None or (isinstance(features, Mapping) and not features):
        return {}, {}
    own = in_result_order(features)
    wanted = [(name, part) for name in own for part in _parts_of(name, own[name])]
    found = _kernels.parse_feature_lists(records, [part for _, part in wanted])
    if isinstance(found, tuple):
        return _explain(found, *wanted[found[2]])
    parts: dict[str, list[_Steps]] = {}
    for (name, _), steps in zip(wanted, found, strict=True):
        parts.setdefault(name, []).append(_Steps(*steps))
    lists, lengths = {}, {}
    for name, feature in own.items():
        if isinstance(feature, FixedLenSequenceFeature):
            value: Any = _to_dense(name, feature, *parts[name])
            lengths[name] = np.diff(parts[name][0].row_splits)
        elif isinstance(feature, RaggedFeature):
            value = _to_ragged(name, feature, parts[name])
        else:
            value = _to_sparse(*parts[name])
        if isinstance(value, Problem):
            return value
        lists[name] = value
    return lists, lengths


def _parts_of(name: str, feature: Feature) -> list[tuple[bytes, _kernels.Kind, bool]]:
    if isinstance(feature, RaggedFeature):
        return [
            (key.encode(), KINDS[dtype], False) for key, dtype in RaggedRecipe(name, feature).parts
        ]
    if isinstance(feature, VarLenFeature):
        return [(name.encode(), KINDS[feature.dtype], False)]
    if not isinstance(feature, FixedLenSequenceFeature):
        raise ValueError(
            f"feature list {name!r} must be described by FixedLenSequenceFeature, VarLenFeature or "
            f"RaggedFeature, not by {type(feature).__name__}"
        )
    if feature.default_value is not None:
        raise ValueError(f"feature list {name!r} is padded with zeros, and takes no default_value")
    return [(name.encode(), KINDS[feature.dtype], not feature.allow_missing)]


def _explain(failure: _ParseFailure, name: str, part: tuple[bytes, _kernels.Kind, bool]) -> Problem:
    row, fault, _, kind, step = failure
    if fault is ParseFault.NOT_AN_EXAMPLE:
        text = "the bytes are not a serialized tf.train.SequenceExample; check what wrote them"
        return Problem(row, None, text)
    if fault is ParseFault.MISSING:
        return Problem(
            row,
            name,
            "is missing from the feature lists; check its name, or pass allow_missing=True",
        )
    which = "" if part[0] == name.encode() else f"reads the key {part[0].decode()!r}, which "
    text = (
        f"in step {step} {explain_kind(kind, part[1])}"
        if fault is ParseFault.WRONG_KIND
        else MALFORMED
    )
    return Problem(row, name, which + text)


def _to_dense(name: str, feature: FixedLenSequenceFeature, steps: _Steps) -> Array | Problem:
    counts, width = np.diff(steps.step_splits), math.prod(feature.shape)
    if len(bad := np.flatnonzero(counts != width)):
        text = (
            f"has {counts[bad[0]]} value(s), but the shape {list(feature.shape)} needs {width}; "
            "correct the shape or, if the count varies, use VarLenFeature or RaggedFeature"
        )
        return steps.problem_at(bad[0], name, text)
    values = steps.values.reshape(len(counts), *feature.shape)
    if len(steps.row_splits) <= 2:
        return values.reshape(len(steps.row_splits) - 1, *values.shape)
    return pad_lists(values, steps.row_splits, None, None, (name,))


def _to_sparse(steps: _Steps) -> SparseTensor:
    by_step, (_, longest) = _kernels.sparse_indices_and_shape(steps.step_splits)
    by_row, shape = _kernels.sparse_indices_and_shape(steps.row_splits)
    indices = np.column_stack([by_row[by_step[:, 0]], by_step[:, 1]])
    return trusted_sparse(indices, steps.values, np.append(shape, longest))


def _to_ragged(name: str, feature: RaggedFeature, parts: list[_Steps]) -> RaggedTensor | Problem:
    first = parts[0]
    for other in parts[1:]:
        if len(bad := np.flatnonzero(other.row_splits != first.row_splits)):
            return Problem(int(bad[0]) - 1, name, "and one of its partitions differ in their steps")
    by_step, faults = compose(RaggedRecipe(name, feature), [part[:2] for part in parts])
    if faults:
        return first.problem_at(min(faults), name, faults[min(faults)])
    return trusted_ragged(by_step, first.row_splits.astype(feature.row_splits_dtype))
