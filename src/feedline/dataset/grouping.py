"""The methods that collect elements into windows and groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.dataset.arguments import (
    as_signature,
)
from feedline.dataset.base import DatasetBase, wrap
from feedline.engine.plan.node import label_of
from feedline.engine.state.seeds import Seed
from feedline.ops.elementwise.map import Declared
from feedline.ops.group.group import Group, ReduceWindows
from feedline.ops.group.reducer import GroupByReducer, Reducer
from feedline.ops.group.window import Window
from feedline.spec.arguments import checking, flag, function, integer

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Grouping(DatasetBase):
    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Windows of `size` elements, each a dataset; for nested elements, a nest of datasets.

        Args:
            shift: How far each window starts after the one before; by default `size`.
            stride: The step between a window's elements.
            drop_remainder: Whether to drop the last, smaller windows.
        """
        with checking(label_of("window", name)):
            count = integer(size, "size", 1)
            step = count if shift is None else integer(shift, "shift", 1)
            drop = flag(drop_remainder, "drop_remainder")
            return wrap(
                Window(self._plan, count, step, integer(stride, "stride", 1), drop, wrap, name=name)
            )

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Dataset], Dataset],
        window_size: int | None = None,
        window_size_func: Callable[[Any], Any] | None = None,
        name: str | None = None,
        *,
        output_signature: Any = None,
    ) -> Dataset:
        """Collects elements by key, and gives those of `reduce_func(key, window)` as each fills.

        The windows that are left at the end come in the order of their keys.

        Args:
            key_func: From an element to an integer scalar.
            reduce_func: From a key and the dataset of its window to a dataset.
            window_size: How many elements fill a window.
            window_size_func: Instead, a function from a key to that number.
            output_signature: The spec of the results' elements, which is checked.
        """
        with checking(label_of("group_by_window", name)):
            if (window_size is None) == (window_size_func is None):
                raise ValueError("give either window_size or window_size_func")
            size = (
                integer(window_size, "window_size", 1)
                if window_size_func is None
                else function(window_size_func, "window_size_func")
            )
            windows = Group(self._plan, function(key_func, "key_func"), size, wrap, name=name)
            plan = ReduceWindows(
                windows, function(reduce_func, "reduce_func"), seed=Seed(None), name=name
            )
            return wrap(Declared.after(plan, as_signature(output_signature)))

    def group_by_reducer(
        self, key_func: Callable[..., Any], reducer: Reducer, name: str | None = None
    ) -> Dataset:
        """One result for each key, in the keys' order, once the whole input has been reduced.

        A key that is no integer scalar is a `ValueError`. A state may change its shapes; a change
        of its dtypes, kinds or nesting is a `TypeError`. A list is an array, so grow one with
        `np.append`, not `+`.
        """
        with checking(label_of("group_by_reducer", name)):
            if not isinstance(reducer, Reducer):
                raise TypeError(f"reducer must be a feedline.Reducer, not {reducer!r}")
            return wrap(
                GroupByReducer(self._plan, function(key_func, "key_func"), reducer, name=name)
            )
