"""The fluent API: each method checks its arguments and builds a plan node.

`Dataset` gets a family of methods from each module here.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

from feedline.dataset.arguments import (
    as_buffer_size,
)
from feedline.dataset.base import DatasetBase, plan_of, wrap
from feedline.dataset.batching import Batching
from feedline.dataset.callers import warn_if_lightning_is_iterating
from feedline.dataset.combining import Combining
from feedline.dataset.feeding import Feeding
from feedline.dataset.grouping import Grouping
from feedline.dataset.iterator import Iterator
from feedline.dataset.mapping import Mapping
from feedline.dataset.selecting import Selecting
from feedline.dataset.sources import Sources
from feedline.dataset.storing import Storing
from feedline.engine.execute.iteration import Iteration
from feedline.engine.lower.explain import explain
from feedline.engine.plan.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, label_of
from feedline.engine.plan.options import Options
from feedline.engine.plan.tree import cardinality_of, options_of, walk
from feedline.ops.elementwise.scan import reduce
from feedline.ops.scheduling import Prefetch, WithOptions
from feedline.spec.arguments import checking, function, integer


class Dataset(Sources, Mapping, Selecting, Batching, Combining, Grouping, Storing, Feeding):
    """An immutable description of a sequence of elements. Methods return new datasets.

    Start from `TFRecordDataset`, or a static method such as `Dataset.from_tensor_slices`. Every
    operator takes a `name`, which its errors use.
    """

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """Makes up to `buffer_size` elements ahead of time, on another thread.

        `AUTOTUNE` or None chooses the size. Beyond two elements, it stops at about 32 MiB.
        """
        with checking(label_of("prefetch", name)):
            size = as_buffer_size(buffer_size)
        return wrap(Prefetch(self._plan, size, name=name))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Applies a copy of `options` to the whole pipeline. Later settings prevail."""
        with checking(label_of("with_options", name)):
            if not isinstance(options, Options):
                raise TypeError(f"options must be a feedline.Options, not {options!r}")
            return wrap(WithOptions(self._plan, copy.copy(options), name=name))

    def options(self) -> Options:
        """A copy of the options that apply to this pipeline."""
        return options_of(self._plan)

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, so that your own transformations can be chained."""
        with checking("apply"):
            function(transformation_func, "transformation_func")
        result = transformation_func(self)
        plan_of(result, "apply: the function's result")
        return result

    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return cardinality_of(self._plan)

    def __len__(self) -> int:
        count = self.cardinality()
        if count == INFINITE_CARDINALITY:
            raise TypeError("the dataset is infinite, so it has no len()")
        if count == UNKNOWN_CARDINALITY:
            raise TypeError(
                "the dataset's length is unknown until it is read; assert_cardinality() declares it"
            )
        return count

    def __bool__(self) -> bool:
        return True  # not by its length

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """Reads an epoch, and returns the last `state = reduce_func(state, element)`.

        The state may change its shapes. A change of its dtypes, kinds or nesting is a `TypeError`.
        A list is an array, so grow one with `np.append`, not `+`.
        """
        with checking(label_of("reduce", name)):
            function(reduce_func, "reduce_func")
        with self.iterator() as elements:
            return reduce(elements, initial_state, reduce_func)

    def get_single_element(self, name: str | None = None) -> Any:
        """The only element. Raises ValueError if there is none, or more than one."""
        label = label_of("get_single_element", name)
        with self.take(2).iterator() as iterator:
            elements = list(iterator)
        if len(elements) != 1:
            raise ValueError(
                f"{label}: the dataset {'has more than one element' if elements else 'is empty'}"
            )
        return elements[0]

    def iterator(self, epoch: int | None = None) -> Iterator:
        """An iterator over the given epoch, from 0. By default, over the next, like `iter()`.

        Naming an epoch does not change which one comes next.
        """
        if epoch is not None:
            return Iterator(Iteration(self._plan, integer(epoch, "epoch", 0)))
        iteration = Iteration(self._plan, None)
        iteration.watch_pass()
        return Iterator(iteration)

    def __iter__(self) -> Iterator:
        warn_if_lightning_is_iterating(sys._getframe().f_back)
        return self.iterator()

    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter(dataset)`: elements are NumPy values already."""
        return self.iterator()

    def explain(self) -> str:
        """How the pipeline will run, as a tree of lines with its last operator at the top.

        It says what was fused, what runs in parallel, and what each rank repeats before a `shard`
        or `sharded_batch`. It runs no function, and the wording may change between releases.
        """
        return explain(self._plan)

    def __repr__(self) -> str:
        return f"<Dataset: {' -> '.join(node.label for node in walk(self._plan))}>"


DatasetBase._public_class = Dataset
