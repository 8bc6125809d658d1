"""The methods that make each output from one element."""

from __future__ import annotations

import collections.abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset.arguments import (
    as_seed,
    as_signature,
    as_workers,
    optional_flag,
)
from feedline.dataset.base import DatasetBase, checked, wrap
from feedline.engine.plan.node import label_of
from feedline.formats.example.features import Features
from feedline.formats.example.json_example import decode_json_example
from feedline.formats.example.parser import ExampleParser
from feedline.ops.combine.zip import Zip
from feedline.ops.elementwise.decode_json import DecodeJson
from feedline.ops.elementwise.map import Map
from feedline.ops.elementwise.parse import ParseExample
from feedline.ops.elementwise.random_map import random_map
from feedline.ops.elementwise.scan import Accumulator, Scan
from feedline.ops.fields.map_fields import MapFields
from feedline.runtime.cores import AUTOTUNE
from feedline.sources.numbers import Counter
from feedline.spec.arguments import checking, flag, function, integer
from feedline.steps.step import Step

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Mapping(DatasetBase):
    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        output_signature: Any = None,
        executor: str = "thread",
    ) -> Dataset:
        """Calls a Python function on each element. A tuple is unpacked into its arguments.

        Lists and Python numbers in a result become NumPy arrays and scalars. An exception takes
        the element's place, and is raised when that place is reached.

        A `functools.partial` of `parse_example` or `parse_single_example`, with only `features=`,
        can run as `Dataset.parse_example` does, in parallel. `explain` says whether it will.

        Args:
            map_func: The function.
            num_parallel_calls: How many threads call it, or `AUTOTUNE` to share a pool of one for
                each core. They help when it releases the GIL, as NumPy, decoders and I/O do.
            deterministic: Has no effect; the order is always the fixed one.
            synchronous: Has no effect; leave out `num_parallel_calls` for synchronous calls.
            use_unbounded_threadpool: Has no effect; a number as `num_parallel_calls` is honoured.
            output_signature: The results' spec. Python's values are converted to it, and a result
                that does not fit fails.
            executor: `"process"` calls it in worker processes, for a function that holds the GIL,
                and `"ray"` on a Ray cluster. Each worker gets a pickled copy of the function, and
                by default there is one for each core. Order, errors and states stay the same.
        """
        with checking(label_of("map", name)):
            workers = as_workers(num_parallel_calls, deterministic, executor)
            flag(use_unbounded_threadpool, "use_unbounded_threadpool")
            if optional_flag(synchronous, "synchronous", False) and workers is not None:
                raise ValueError(
                    "synchronous=True cannot be combined with num_parallel_calls or an executor"
                )
            call, signature = function(map_func, "map_func"), as_signature(output_signature)
            if call is decode_json_example and signature is None:  # which releases the GIL
                return wrap(DecodeJson(self._plan, workers, call, name=name))
            return wrap(Map(self._plan, workers, call, signature, executor, name=name))

    def random_map(
        self,
        fn: Callable[..., Any],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        name: str | None = None,
        *,
        output_signature: Any = None,
        executor: str = "thread",
    ) -> Dataset:
        """Like `map`, but calls `fn(element..., rng)` with a `np.random.Generator`.

        The seed, the epoch and the element's position fix the generator, so its draws are the same
        after a resume and with any workers. Each `random_map` of a chain, and each `shard` or rank
        of a `sharded_batch` before it, gets draws of its own. With no seed, one is drawn, which
        states keep.
        """
        with checking(label_of("random_map", name)):
            workers = as_workers(num_parallel_calls, executor=executor)
            call, signature = function(fn, "fn"), as_signature(output_signature)
            return wrap(
                random_map(self._plan, call, as_seed(seed), workers, signature, executor, name)
            )

    def map_fields(
        self,
        steps: collections.abc.Mapping[Any, Step | Sequence[Step]],
        seed: int | None = None,
        share_draws: bool = False,
        num_parallel_calls: int | None = AUTOTUNE,
        name: str | None = None,
    ) -> Dataset:
        """Applies steps of `feedline.image` or `feedline.strings` to fields, without Python.

        Other fields pass through. A field's value may have leading axes, so this works before and
        after `batch`, and on a history of frames. A value that a step cannot take fails its
        element, with an error that names the field and, where it is known, the record.

        Args:
            steps: For each field, a step or a list of steps. A field is a dict's key, a tuple's
                index, or a tuple of those that is a path. The path `()` is the whole element.
            seed: The seed of the random steps, which draw as `random_map` does: by the seed, the
                epoch and the element's position. With no seed, one is drawn, which states keep.
            share_draws: Whether all images of an element get the same draws, as the frames of a
                history, or an image and its mask, need. By default each image has its own.
            num_parallel_calls: How many threads work; by default one on each core. None works in
                the consumer's thread.
        """
        with checking(label_of("map_fields", name)):
            share, workers = flag(share_draws, "share_draws"), as_workers(num_parallel_calls)
            return checked(MapFields.of(self._plan, steps, as_seed(seed), share, workers, name))

    def parse_example(
        self,
        features: Features,
        num_parallel_calls: int | None = AUTOTUNE,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Parses serialized Examples, or batches of them, into dicts.

        It is as fast before `batch` as after. Before, a bad record fails alone; after, it fails
        its batch, and a `FixedLenSequenceFeature` is padded. A pair `(key, record)` keeps its key,
        and `(records, mask)` its mask.

        Args:
            features: A description of each feature to return, by name.
            num_parallel_calls: How many threads parse; by default one on each core. None parses
                in the consumer's thread.
            deterministic: Has no effect; the order is always the fixed one.
        """
        with checking(label_of("parse_example", name)):
            workers = as_workers(num_parallel_calls, deterministic)
            return wrap(ParseExample(self._plan, workers, ExampleParser(features), name=name))

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """The pairs `(index, element)`, with int64 indices from `start`."""
        with checking(label_of("enumerate", name)):
            indices = Counter(integer(start, "start"), 1, np.dtype(np.int64), name=name)
            return wrap(Zip.pair(indices, self._plan, name))

    def scan(
        self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Dataset:
        """A `map` with memory: `scan_func(state, element)` returns `(new state, output)`.

        The state may change its shapes. A change of its dtypes, kinds or nesting is a `TypeError`.
        A list is an array, so grow one with `np.append`, not `+`. An iterator's state holds it, so
        it should be made of arrays, numbers and strings.
        """
        with checking(label_of("scan", name)):
            initial = Accumulator(initial_state).state
            return wrap(Scan(self._plan, initial, function(scan_func, "scan_func"), name=name))
