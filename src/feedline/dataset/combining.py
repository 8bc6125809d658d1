"""The methods that join several datasets into one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from feedline.dataset.arguments import (
    as_cycle_length,
    as_seed,
    as_signature,
    as_workers,
    optional_flag,
    or_autotune,
)
from feedline.dataset.base import DatasetBase, checked, plan_of, plans_of, wrap
from feedline.engine.plan.node import label_of
from feedline.engine.state.seeds import Seed
from feedline.ops.combine.chain import Concatenate
from feedline.ops.combine.choose import Choose, sample
from feedline.ops.combine.interleave import FlatMap, Interleave, Parallelism
from feedline.ops.combine.zip import Zip
from feedline.ops.elementwise.map import Declared
from feedline.ops.mix.mix import mix
from feedline.runtime.cores import AUTOTUNE
from feedline.spec import nest
from feedline.spec.arguments import checking, flag, function, integer

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Combining(DatasetBase):
    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """These elements, then those of `dataset`.

        Raises:
            TypeError: Both specs are known, and differ in more than shapes.
        """
        with checking(label_of("concatenate", name)):
            return wrap(Concatenate.of(self._plan, plan_of(dataset, "dataset"), name))

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """An element from each dataset, nested as the datasets are, until the shortest ends."""
        with checking(label_of("zip", name)):
            if args and datasets is not None:
                raise TypeError("give the datasets either as arguments or as datasets=, not both")
            leaves, structure = nest.flatten(args[0] if len(args) == 1 else args or datasets)
            if not leaves:
                raise TypeError("give at least one dataset")
            return wrap(
                Zip(tuple(plan_of(leaf, "each input") for leaf in leaves), structure, name=name)
            )

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset],
        choice_dataset: Dataset,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """For each number in `choice_dataset`, the next element of the dataset with that index.

        Choosing one that has ended ends the whole, or with `stop_on_empty_dataset=False` is
        passed over.
        """
        with checking(label_of("choose_from_datasets", name)):
            choices = plan_of(choice_dataset, "choice_dataset")
            stop = flag(stop_on_empty_dataset, "stop_on_empty_dataset")
            return checked(Choose(plans_of(datasets), choices, stop, name=name))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Takes each element from a dataset chosen at random.

        Args:
            weights: How likely each dataset is, relative to the others, or a dataset with such a
                list for each choice. By default all are equally likely.
            seed: It fixes the choices. None draws one, which states keep.
            stop_on_empty_dataset: Whether to end on choosing a dataset that has ended, instead of
                going on with the others.
            rerandomize_each_iteration: Whether each epoch, and each pass of a later `repeat`, gets
                choices of its own. By default it does not.
        """
        with checking(label_of("sample_from_datasets", name)):
            again = optional_flag(rerandomize_each_iteration, "rerandomize_each_iteration", False)
            stop = flag(stop_on_empty_dataset, "stop_on_empty_dataset")
            given = weights._plan if isinstance(weights, DatasetBase) else weights
            return checked(sample(plans_of(datasets), given, as_seed(seed), again, stop, name))

    @staticmethod
    def mix(
        datasets: Mapping[str, Dataset],
        weights: Mapping[str, float],
        by: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Takes each element from the source that is furthest behind its share.

        So the shares are exact all along, and nothing is random. The mixture ends when a source
        that is due has ended; `repeat` the sources for one that never does. A state can go on with
        other weights and sources: see `Iterator.load_state_dict` and `Iterator.progress`.

        Args:
            datasets: The sources, by name.
            weights: Each source's share, relative to the others'. One weighted 0 is not read.
            by: From an element to its size, such as `len` for tokens. The shares are then counted
                in sizes, and not in elements.

        Raises:
            ValueError: A source that has weight is empty. If only reading shows that, the first
                `next()` raises it.
        """
        with checking(label_of("mix", name)):
            if not isinstance(datasets, Mapping) or not all(isinstance(k, str) for k in datasets):
                raise TypeError('datasets must be a dict by name, such as {"web": web, ...}')
            if not datasets:
                raise ValueError("datasets is empty; give at least one")
            plans = {
                str(key): plan_of(each, f"datasets[{key!r}]") for key, each in datasets.items()
            }
            return checked(mix(plans, weights, None if by is None else function(by, "by"), name))

    def flat_map(
        self,
        map_func: Callable[..., Dataset],
        name: str | None = None,
        *,
        output_signature: Any = None,
    ) -> Dataset:
        """The elements of the dataset that `map_func` makes of each element, one after another."""
        with checking(label_of("flat_map", name)):
            plan = FlatMap(self._plan, function(map_func, "map_func"), seed=Seed(None), name=name)
            return wrap(Declared.after(plan, as_signature(output_signature)))

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        output_signature: Any = None,
        executor: str = "thread",
    ) -> Dataset:
        """Makes a dataset of each element, and takes from several of them in turn.

        Args:
            map_func: From an element to a dataset. If it fails, or returns no dataset, the error
                takes that dataset's place. A restore calls it again.
            cycle_length: How many datasets take turns. None or `AUTOTUNE` is 16.
            block_length: How many elements a turn has; by default 1.
            num_parallel_calls: How many datasets are made and read at once, on threads. With
                `AUTOTUNE`, all of the cycle, up to 64 or two for each core, whichever is more.
            deterministic: False reads on threads too, and lets a dataset that has nothing ready
                lose its turn, if only `map`, batching and `prefetch` follow. Every element still
                comes once across a resume.
            output_signature: The spec of the datasets' elements, which is checked.
            executor: With `"process"` or `"ray"`, as in `map`, the datasets are made and read in
                `num_parallel_calls` workers, and only their elements come back.
        """
        with checking(label_of("interleave", name)):
            workers = as_workers(num_parallel_calls, deterministic, executor)
            order = None if deterministic is None else bool(deterministic)
            threaded = workers is not None or order is False
            plan = Interleave(
                self._plan,
                function(map_func, "map_func"),
                as_cycle_length(AUTOTUNE if cycle_length is None else cycle_length, "cycle_length"),
                integer(1 if block_length is None else block_length, "block_length", 1),
                Parallelism(workers or AUTOTUNE, order, executor=executor) if threaded else None,
                Seed(None),
                name=name,
            )
            return wrap(Declared.after(plan, as_signature(output_signature)))

    def parallel_interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int,
        block_length: int = 1,
        sloppy: bool | None = False,
        buffer_output_elements: int | None = None,
        prefetch_input_elements: int | None = None,
        name: str | None = None,
        *,
        output_signature: Any = None,
    ) -> Dataset:
        """`interleave` on threads, with an exact bound on how far it reads ahead.

        Small bounds mean a thread switch for each element; `interleave` is faster for cheap ones.

        Args:
            sloppy: Whether a dataset that has nothing ready loses its turn, if only `map`, batching
                and `prefetch` follow. None leaves it to the options.
            buffer_output_elements: How many elements each dataset may be ahead; by default
                2 * `block_length`.
            prefetch_input_elements: How many datasets are read before their turn has come; by
                default 2 * `cycle_length`.
        """
        with checking(label_of("parallel_interleave", name)):
            cycle, block = (
                as_cycle_length(cycle_length, "cycle_length"),
                integer(block_length, "block_length", 1),
            )
            parallelism = Parallelism(
                deterministic=None if sloppy is None else not flag(sloppy, "sloppy"),
                elements_ahead=_bound(
                    buffer_output_elements, "buffer_output_elements", 1, 2 * block
                ),
                children_ahead=_bound(
                    prefetch_input_elements, "prefetch_input_elements", 0, 2 * cycle
                ),
            )
            make = function(map_func, "map_func")
            plan = Interleave(self._plan, make, cycle, block, parallelism, Seed(None), name=name)
            return wrap(Declared.after(plan, as_signature(output_signature)))


def _bound(value: Any, what: str, minimum: int, default: int) -> int:
    number = AUTOTUNE if value is None else or_autotune(value, what, minimum)
    return default if number == AUTOTUNE else number
