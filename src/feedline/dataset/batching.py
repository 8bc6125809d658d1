"""The methods that put elements into batches, and take them out."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset.arguments import (
    as_integers,
    as_workers,
)
from feedline.dataset.base import DatasetBase, checked, wrap
from feedline.dataset.ranks import find_rank
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.node import label_of
from feedline.engine.state.seeds import Seed
from feedline.executors import check_executor
from feedline.ops.batch.batch import Batch
from feedline.ops.batch.pack import Pack, as_carry
from feedline.ops.batch.unbatch import Rebatch, Unbatch
from feedline.ops.batch.uneven_batch import PaddedBatch, RaggedBatch, SparseBatch
from feedline.ops.group.buckets import Buckets
from feedline.ops.ranks.lanes import Lanes, plan_of_lane
from feedline.ops.ranks.sharded_batch import ShardedBatch
from feedline.spec.arguments import checking, flag, function, integer
from feedline.spec.specs import as_splits_dtype
from feedline.spec.uneven import as_outer_shape

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Batching(DatasetBase):
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks `batch_size` elements along a new first axis, sparse and ragged values too.

        A batch that covers a failed element is one error, its first.

        Args:
            batch_size: How many elements make a batch.
            drop_remainder: Whether to drop a last, smaller batch. An error in it is still raised.
            num_parallel_calls: Has no effect; use `prefetch` to stack in the background.
            deterministic: Has no effect; the order is always the fixed one.
        """
        with checking(label_of("batch", name)):
            size = integer(batch_size, "batch_size", 1)
            drop = flag(drop_remainder, "drop_remainder")
            as_workers(num_parallel_calls, deterministic)
        return wrap(Batch(self._plan, size, drop, name=name))

    def sharded_batch(
        self,
        global_batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "drop",
        name: str | None = None,
        *,
        on_error: str = "raise",
    ) -> Dataset:
        """This rank's contiguous slice of each global batch. The other ranks' elements are skipped.

        All ranks take the same number of steps, and any rank's state resumes them all, at any world
        size that divides `global_batch_size`.

        Args:
            rank: Like `world_size`, it defaults to that of torch.distributed, of a distributed JAX,
                or of the variables `RANK` and `WORLD_SIZE`.
            remainder: `"drop"` drops a last, smaller global batch. With `"pad"`, an element is
                `(batch, mask)`, and copies of the first record, masked False, fill that batch.
            on_error: With `"raise"`, a failed row makes its batch an error on its own rank. With
                `"mask"`, an element is `(batch, mask)`, and that row is a copy of a sound one,
                masked False. It is logged, and counted in `Iterator.errors_ignored`.

        Raises:
            ValueError: No rank can be found, or a random order before it has no seed. An operator
                after it that could put the ranks out of step raises too.
        """
        with checking(label_of("sharded_batch", name)):
            split = _as_split(global_batch_size, rank, world_size, remainder, on_error)
            plan = ShardedBatch(self._plan, *split, name=name)
            if plan.looks_split_twice():
                warnings.warn(
                    "sharded_batch: a shard or a part before it has this rank's number. If the "
                    "ranks give it different ones, the data is split twice, and most is lost. "
                    "Remove that split.",
                    stacklevel=2,
                )
            return wrap(plan)

    @staticmethod
    def from_lanes(
        make_lane: Callable[[int], Dataset],
        num_lanes: int,
        global_batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "drop",
        on_error: str = "raise",
        executor: str = "thread",
        name: str | None = None,
    ) -> Dataset:
        """This rank's slice of global batches to which each of `num_lanes` pipelines gives rows.

        A global batch holds `global_batch_size // num_lanes` rows of lane 0, then of lane 1, and so
        on. A rank runs only the lanes that its slice touches, side by side. The global batches are
        the same at every world size that divides `global_batch_size`. A rank's state holds its
        lanes, and `fl.merge_states` joins the ranks' states. One lane is `sharded_batch`.

        Either all lanes have a known length, or none may ever end.

        Args:
            make_lane: From a lane's index to its dataset of single rows, which usually starts with
                `part(num_lanes, index)`. It is called now, and must build the same on every rank.
                Each lane has random numbers of its own, even from the same seeds.
            rank: As in `sharded_batch`, like `world_size` and `on_error`.
            remainder: `"drop"` ends with the last batch that the shortest lane fills. With `"pad"`
                it goes on to the end of the longest; an element is `(batch, mask)`, and the mask is
                False for the copies that stand in for a lane that has ended.
            executor: With `"process"` or `"ray"`, as in `map`, the lanes run in workers, if there
                are several.

        Raises:
            ValueError: No rank can be found, a random order in a lane has no seed, or only some
                lanes have a length. Iterating raises it when a lane of unknown length ends.
        """
        with checking(label_of("from_lanes", name)):
            make, count = function(make_lane, "make_lane"), integer(num_lanes, "num_lanes", 1)
            split = _as_split(global_batch_size, rank, world_size, remainder, on_error)
            check_executor(executor)
            if count == 1:
                return wrap(ShardedBatch(plan_of_lane(make, 0), *split, name=name))
            plan = Lanes(
                *split, make_lane=make, count=count, executor=executor, seed=Seed(0), name=name
            )
            for warning in plan.warnings():
                warnings.warn(warning, stacklevel=2)
            return wrap(plan)

    def map_and_batch(
        self,
        map_func: Callable[..., Any],
        batch_size: int,
        num_parallel_calls: int | None = None,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        output_signature: Any = None,
    ) -> Dataset:
        """`map`, then `batch`. `output_signature` is the spec of one result."""
        with checking(label_of("map_and_batch", name)):
            function(map_func, "map_func")
            integer(batch_size, "batch_size", 1)
            as_workers(num_parallel_calls)
        mapped = wrap(self._plan).map(
            map_func, num_parallel_calls, name=name, output_signature=output_signature
        )
        return mapped.batch(batch_size, drop_remainder, name=name)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but first pads arrays at their ends to one shape.

        Args:
            padded_shapes: A shape for each leaf, nested like an element. A dimension of None or -1
                is the batch's largest, as are all below a None in the nest. A larger array fails
                its batch.
            padding_values: A scalar for each leaf, nested like an element. One scalar can stand for
                a whole tuple or dict, or the whole element. None is 0 or an empty string.
        """
        with checking(label_of("padded_batch", name)):
            size, drop = (
                integer(batch_size, "batch_size", 1),
                flag(drop_remainder, "drop_remainder"),
            )
            return checked(
                PaddedBatch(self._plan, size, drop, padded_shapes, padding_values, name=name)
            )

    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: Any = "int64",
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but arrays with an unknown dimension in `element_spec` become ragged.

        After a function that has no `output_signature`, every dimension is unknown.
        """
        with checking(label_of("ragged_batch", name)):
            size, drop = (
                integer(batch_size, "batch_size", 1),
                flag(drop_remainder, "drop_remainder"),
            )
            dtype, spec = as_splits_dtype(row_splits_dtype), known_spec(self._plan)
            return wrap(RaggedBatch(self._plan, size, drop, dtype, spec, name=name))

    def sparse_batch(self, batch_size: int, row_shape: Any, name: str | None = None) -> Dataset:
        """Batches lone arrays into a `SparseTensor` of the shape `[batch, *row_shape]`.

        A dimension of None is the batch's largest. A larger array fails its batch.
        """
        with checking(label_of("sparse_batch", name)):
            size = integer(batch_size, "batch_size", 1)
            return checked(
                SparseBatch(self._plan, size, False, as_outer_shape(row_shape), name=name)
            )

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements of similar length. A batch comes when its bucket fills.

        Args:
            element_length_func: From an element to its length.
            bucket_boundaries: The rising lengths at which the next bucket begins.
            bucket_batch_sizes: One more than there are boundaries.
            padded_shapes: As in `padded_batch`, like `padding_values`.
            pad_to_bucket_boundary: Whether to pad unknown dimensions to the boundary minus 1, and
                fail an element in the last bucket. After a function without `output_signature`,
                and without `padded_shapes`, that is the first, which all arrays must then share.
            no_padding: Whether to use `batch` instead.
            drop_remainder: Whether to drop each bucket's last, smaller batch.
        """
        with checking(label_of("bucket_by_sequence_length", name)):
            buckets = Buckets(
                function(element_length_func, "element_length_func"),
                as_integers(bucket_boundaries, "bucket_boundaries"),
                as_integers(bucket_batch_sizes, "bucket_batch_sizes", 1),
                padded_shapes,
                padding_values,
                flag(pad_to_bucket_boundary, "pad_to_bucket_boundary"),
                flag(no_padding, "no_padding"),
                flag(drop_remainder, "drop_remainder"),
                name,
            )
            return checked(buckets.after(self._plan))

    def pack(
        self,
        length: int,
        split: bool = True,
        padding_value: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        bins: int | None = None,
        carry: str | int | Sequence[str | int] | None = None,
    ) -> Dataset:
        """Lays sequences end to end in rows of `length`.

        An element is an array of tokens, or a nest of equally long arrays. A row is a dict:
        `"tokens"`, nested like an element; `"segment_ids"`, which number the row's pieces from 1;
        and `"positions"`, which count from 0 in each piece. Both are int32, and 0 in the padding.

        Args:
            split: Whether a sequence that does not fit goes on in the next row. If not, it starts
                the next row, and fails if it is longer than `length`.
            padding_value: What fills a short row, given as `padded_batch`'s `padding_values`.
            drop_remainder: Whether to drop the last row unless it is full; with `bins`, all the
                rows that are still open when the input ends.
            bins: With `split=False`, how many rows to keep open. Each sequence joins the fullest
                that has room for it, which saves padding and changes the order. None keeps it.
            carry: The key or index, or a list of them, of fields that have one value for each
                sequence, such as a document's id. The value is repeated for each of its tokens.
                Its padding is 0 or empty, unless a dict or tuple as `padding_value` names it.
        """
        with checking(label_of("pack", name)):
            size, drop = integer(length, "length", 1), flag(drop_remainder, "drop_remainder")
            split, keys = flag(split, "split"), as_carry(carry)
            bins = None if bins is None else integer(bins, "bins", 1)
            if bins and split:
                raise ValueError(
                    "bins needs split=False, which keeps sequences whole. With split=True every "
                    "row is full already, so leave bins out"
                )
            plan = Pack(self._plan, size, split, padding_value, drop, bins, keys, name=name)
            return checked(plan)

    def unbatch(self, name: str | None = None) -> Dataset:
        """The rows of each element, whose leaves must have equally many."""
        with checking(label_of("unbatch", name)):
            return checked(Unbatch(self._plan, name=name))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """`unbatch`, then `batch`. Given several sizes, it takes each in turn."""
        with checking(label_of("rebatch", name)):
            sizes = as_integers(
                batch_size if np.ndim(batch_size) else [batch_size], "batch_size", 0
            )
            if not any(sizes):
                raise ValueError(f"batch_size must be or hold a positive number, not {batch_size}")
            rows, drop = Unbatch(self._plan, name=name), flag(drop_remainder, "drop_remainder")
            return checked(Rebatch(rows, max(sizes), drop, tuple(sizes), name=name))


def _as_split(
    global_batch_size: Any, rank: Any, world_size: Any, remainder: Any, on_error: Any
) -> tuple[int, int, int, bool, bool]:
    """The arguments of `RankBatches`."""
    size = integer(global_batch_size, "global_batch_size", 1)
    if remainder not in ("drop", "pad"):
        raise ValueError(f"remainder must be 'drop' or 'pad', not {remainder!r}")
    if on_error not in ("raise", "mask"):
        raise ValueError(f"on_error must be 'raise' or 'mask', not {on_error!r}")
    return size, *find_rank(rank, world_size), remainder == "pad", on_error == "mask"
