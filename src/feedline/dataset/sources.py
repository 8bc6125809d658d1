"""The static methods that start a pipeline."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from feedline.dataset.arguments import (
    as_seed,
    as_signature,
    as_workers,
    optional_flag,
)
from feedline.dataset.base import DatasetBase, wrap
from feedline.engine.execute.calls import adopted
from feedline.engine.plan.node import label_of
from feedline.io.paths import list_paths
from feedline.io.storage import Storage
from feedline.ops.elementwise.map import Declared
from feedline.readers.files import ListedFiles
from feedline.readers.sequence import from_sequence
from feedline.sources.borrowed import Borrowed
from feedline.sources.generator import Generated, Starter
from feedline.sources.memory import Elements, OneElement, Slices, SparseSlices
from feedline.sources.numbers import Counter, Random, Range
from feedline.sources.stateful import Given, has_state
from feedline.spec import nest
from feedline.spec.arguments import checking, flag, function, integer
from feedline.spec.convert import from_dtypes_and_shapes
from feedline.spec.dtypes import as_dtype
from feedline.spec.specs import TensorSpec, to_spec

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Sources(DatasetBase):
    @staticmethod
    def range(*args: int, output_type: Any = "int64", name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`, as NumPy scalars of `output_type`."""
        with checking(label_of("range", name)):
            numbers = builtins.range(*[integer(number, "each bound") for number in args])
            return wrap(Range(numbers, as_dtype(output_type), name=name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of an array, or of a nest of equally long arrays.

        Lists, `SparseTensor`s and `RaggedTensor`s count as arrays. The data is copied, unless it
        is read-only or a `np.memmap`.
        """
        with checking(label_of("from_tensor_slices", name)):
            return wrap(Slices.of(tensors, name))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: Any = "int64", name: str | None = None
    ) -> Dataset:
        """`start`, `start + step`, and so on for ever."""
        with checking(label_of("counter", name)):
            first, stride = integer(start, "start"), integer(step, "step")
            return wrap(Counter(first, stride, as_dtype(dtype), name=name))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Endless uniform int64 numbers from 0 to 2**32 - 1.

        Each epoch, and each pass of a later `repeat`, has the same numbers unless
        `rerandomize_each_iteration` is True.
        """
        with checking(label_of("random", name)):
            again = optional_flag(rerandomize_each_iteration, "rerandomize_each_iteration", False)
            return wrap(Random(as_seed(seed), again, name=name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element: a copy of `tensors`."""
        with checking(label_of("from_tensors", name)):
            return wrap(OneElement.holding([adopted(tensors)], None, name))

    @staticmethod
    def from_elements(
        elements: Iterable[Any], element_spec: Any = None, name: str | None = None
    ) -> Dataset:
        """Copies of these elements, whose shapes may differ.

        Python's numbers and lists are converted to the spec's dtypes. Without `element_spec`, the
        elements must share their nesting and dtypes, and there must be one at least.

        Raises:
            TypeError: An element has the wrong nesting, or an array the wrong dtype.
            ValueError: An array has the wrong shape.
        """
        with checking(label_of("from_elements", name)):
            if not isinstance(elements, Iterable) or isinstance(
                elements, dict | str | bytes | DatasetBase
            ):
                raise TypeError(f"elements must be a list, not a {type(elements).__name__}")
            return wrap(Elements.checked(list(elements), as_signature(element_spec), name))

    @staticmethod
    def from_sparse_tensor_slices(sparse_tensor: Any, name: str | None = None) -> Dataset:
        """The rows of a `SparseTensor`, each as the tuple `(indices, values, dense_shape)`.

        `from_tensor_slices` gives them as `SparseTensor`s.
        """
        with checking(label_of("from_sparse_tensor_slices", name)):
            return wrap(SparseSlices.of_sparse(sparse_tensor, name))

    @staticmethod
    def from_sequence(
        sequence: Any,
        num_parallel_calls: int | None = None,
        name: str | None = None,
        *,
        output_signature: Any = None,
    ) -> Dataset:
        """The items of anything with `len()` and indexing, such as a map-style torch dataset.

        The length is read now, and each item when it is needed, as by a `map` over the indices.
        If it has torch's `__getitems__`, that fetches many at a time. `global_shuffle` can follow.
        """
        with checking(label_of("from_sequence", name)):
            workers, signature = as_workers(num_parallel_calls), as_signature(output_signature)
            return wrap(from_sequence(sequence, workers, signature, name))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]] | Iterable[Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
        *,
        replayable: bool = False,
    ) -> Dataset:
        """The items of `generator(*args)`, which is called once for each epoch and pass.

        It resumes if it is `replayable`, or if the iterator or the iterable has `state_dict()` and
        `load_state_dict()`, as Hugging Face's `IterableDataset` does. Otherwise
        `Iterator.state_dict` raises `StateError`. A `ConnectionError` or `TimeoutError` from it is
        never ignored, and the next `next()` resumes in the same way.

        Args:
            generator: A function that returns an iterable; or an iterable that has a state.
            output_types: With `output_shapes`, the older way to give `output_signature`.
            output_signature: The element spec, to which the items are converted. Optional.
            replayable: Whether each call gives the same items, so that a restore can call it again
                and skip.
        """
        with checking(label_of("from_generator", name)):
            starter = Starter(_as_generator(generator), () if args is None else tuple(args))
            signature = _signature_from(output_signature, output_types, output_shapes)
            return wrap(Generated(starter, signature, flag(replayable, "replayable"), name=name))

    @staticmethod
    def from_string_handle(
        handle: str | bytes, element_spec: Any, name: str | None = None
    ) -> Dataset:
        """The elements that remain in the live iterator whose `string_handle()` this is.

        Each element goes to whoever asks first. A pipeline that starts here has no state.

        Raises:
            ValueError: The iterator is gone, or has another shape than `element_spec`.
            TypeError: It has another nesting or dtype. Where a function hides the iterator's spec,
                its elements fail instead.
        """
        with checking(label_of("from_string_handle", name)):
            spec = to_spec(element_spec)
            return wrap(Declared.after(Borrowed.of(handle, spec, name), spec))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """The paths, as `bytes`, that match a glob or a list of them. They are listed now.

        They are shuffled anew in each epoch, or sorted if `shuffle` is False. A pattern may be a
        URL, for which fsspec gets `storage_options`.

        Raises:
            FileNotFoundError: Nothing matches.
        """
        with checking(label_of("list_files", name)):
            order, storage = as_seed(seed), Storage(storage_options)
            files = ListedFiles(list_paths(file_pattern, storage), storage=storage, name=name)
            return wrap(files.shuffled(order) if optional_flag(shuffle, "shuffle", True) else files)


def _as_generator(given: Any) -> Any:
    if callable(given) or not isinstance(given, Iterable):
        return function(given, "generator")
    if not has_state(given):
        raise TypeError(
            "generator must be a function that returns the iterable; wrap it in a lambda"
        )
    return Given(given)


def _signature_from(signature: Any, dtypes: Any, shapes: Any) -> Any:
    if dtypes is None and shapes is None:
        return as_signature(signature)
    if signature is not None or dtypes is None:
        raise TypeError("give either output_signature, or output_types and perhaps output_shapes")
    if shapes is None:
        return nest.map_leaves(lambda _, dtype: TensorSpec(None, dtype), dtypes)
    return from_dtypes_and_shapes(dtypes, shapes)
