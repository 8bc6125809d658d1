"""`bucket_by_sequence_length`: `group_by_window` with a batch for each window."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.engine.execute.calls import as_integer
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.node import NOT_STORED, Plan, SpecOf, node
from feedline.ops.batch.batch import Batch
from feedline.ops.batch.uneven_batch import PaddedBatch
from feedline.ops.group.group import Group, ReduceWindows
from feedline.sources.memory import Stored
from feedline.spec import nest
from feedline.spec.specs import TensorSpec, as_dense
from feedline.spec.values import RaggedTensor, SparseTensor
from feedline.tags import stored, stored_function

_OP = "bucket_by_sequence_length"


@stored("Buckets")
@dataclass(frozen=True)
class Buckets:
    length_of: Callable[..., Any]
    boundaries: list[int]
    batch_sizes: list[int]
    padded_shapes: Any
    padding_values: Any
    pad_to_boundary: bool
    no_padding: bool
    drop_remainder: bool
    name: str | None

    def __post_init__(self) -> None:
        if len(self.batch_sizes) != len(self.boundaries) + 1:
            raise ValueError(
                f"{len(self.boundaries)} bucket_boundaries need {len(self.boundaries) + 1} "
                f"bucket_batch_sizes, not {len(self.batch_sizes)}"
            )
        if any(low > high for low, high in itertools.pairwise(self.boundaries)):
            raise ValueError(f"bucket_boundaries must rise, but are {self.boundaries}")

    def after(self, source: Plan) -> Plan:
        is_guess = (
            self._pads_to_boundary and self.padded_shapes is None and known_spec(source) is None
        )
        bucket_of = self._bucket_of_like_leaves if is_guess else self._bucket_of
        group = _Group(
            source,
            bucket_of,
            self._size_of,
            _for_one_batch,
            self,
            name=self.name,
        )
        return _Batches(group, self.batch_window, name=self.name)

    @stored_function("batch_window")
    def batch_window(self, bucket: np.int64 | int, window: Plan) -> Batch:
        size, shapes = self.batch_sizes[bucket], self.padded_shapes
        if self.no_padding:
            return _Stacked(window, size, self.drop_remainder, name=self.name)
        length = self.boundaries[bucket] - 1 if self.pad_to_boundary and self.boundaries else None
        if length is not None and shapes is None and (spec := known_spec(window)) is not None:
            shapes = nest.map_leaves(_dense_shape, spec)
        values = self.padding_values
        return _Padded(window, size, self.drop_remainder, shapes, values, length, name=self.name)

    @property
    def _pads_to_boundary(self) -> bool:
        return self.pad_to_boundary and not self.no_padding

    @stored_function("bucket_size")
    def _size_of(self, bucket: np.int64) -> int:
        return self.batch_sizes[bucket]

    @stored_function("bucket_of_like_leaves")
    def _bucket_of_like_leaves(self, *element: Any) -> int:
        """`_bucket_of`, but refuses arrays of unequal lengths: one may be a label, not to pad."""
        unpadded = SparseTensor, RaggedTensor
        leaves = [leaf for leaf in nest.flatten(element)[0] if not isinstance(leaf, unpadded)]
        if len(lengths := {len(leaf) for leaf in leaves if getattr(leaf, "shape", ())}) > 1:
            raise ValueError(
                f"an element has arrays of the lengths {sorted(lengths)}, and a function hides "
                "which of them pad_to_bucket_boundary should pad. Pass padded_shapes, with None "
                "for the axes to pad, or give that function an output_signature"
            )
        return self._bucket_of(*element)

    @stored_function("bucket_of")
    def _bucket_of(self, *element: Any) -> int:
        length = as_integer(self.length_of(*element), "the length")
        bucket = bisect.bisect_right(self.boundaries, length)
        if self._pads_to_boundary and bucket == len(self.boundaries):
            raise ValueError(
                f"with pad_to_bucket_boundary, each length must be below the last of the "
                f"boundaries {self.boundaries}, but one is {length}. Add a larger boundary"
            )
        return bucket


@node("BucketGroup", op=_OP)
class _Group(Group):
    buckets: Buckets

    def ordering(self) -> dict[str, Any]:
        buckets = self.buckets
        return {
            "bucket_boundaries": buckets.boundaries,
            "bucket_batch_sizes": buckets.batch_sizes,
            "drop_remainder": buckets.drop_remainder,
        }


@node("BucketBatches", op=_OP)
class _Batches(ReduceWindows):
    source: _Group

    def spec(self, of: SpecOf) -> Any:
        batch = self.source.buckets.batch_window(0, self.source.source)
        return replace(batch, drop_remainder=False).spec(of)


@node(NOT_STORED, op=_OP)
class _Stacked(Batch):
    pass


@node(NOT_STORED, op=_OP)
class _Padded(PaddedBatch):
    pass


@stored_function("for_one_batch")
def _for_one_batch(window: Any) -> Plan:
    return Stored(window.block, window.known_spec, read_once=True)


def _dense_shape(_: nest.Path, spec: Any) -> Any:
    return spec.shape if isinstance(as_dense(spec), TensorSpec) else None
