"""Checks of the arguments that several operators take."""

from collections.abc import Iterable
from typing import Any

from feedline.engine.state.seeds import Seed
from feedline.executors import THREAD, check_executor
from feedline.runtime.cores import AUTOTUNE
from feedline.spec.arguments import flag, integer
from feedline.spec.specs import to_spec

# Where tf.data would take the number of cores, which would tie the order to the machine.
_AUTOTUNED_CYCLE = 16


def as_count(count: Any) -> int:
    return max(integer(count, "count"), -1)  # as in tf.data, any negative count means all


def or_autotune(value: Any, what: str, minimum: int) -> int:
    number = integer(value, what)
    if number < minimum and number != AUTOTUNE:
        raise ValueError(f"{what} must be at least {minimum}, or AUTOTUNE, not {number}")
    return number


def as_buffer_size(value: Any) -> int:
    return AUTOTUNE if value is None else or_autotune(value, "buffer_size", 0)


def optional_flag(value: Any, what: str, default: bool) -> bool:
    return default if value is None else flag(value, what)


def as_workers(
    num_parallel_calls: Any, deterministic: Any = None, executor: Any = THREAD
) -> int | None:
    optional_flag(deterministic, "deterministic", True)
    check_executor(executor)
    if num_parallel_calls is None:
        return None if executor == THREAD else AUTOTUNE
    return or_autotune(num_parallel_calls, "num_parallel_calls", 1)


def as_integers(values: Any, what: str, minimum: int | None = None) -> list[int]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of integers, not {values!r}")
    return [integer(value, f"each of {what}", minimum) for value in values]


def as_cycle_length(value: Any, what: str) -> int:
    number = or_autotune(value, what, 1)
    return _AUTOTUNED_CYCLE if number == AUTOTUNE else number


def as_seed(seed: Any) -> Seed:
    return Seed(None if seed is None else integer(seed, "seed"))


def as_signature(spec: Any) -> Any:
    return None if spec is None else to_spec(spec)
