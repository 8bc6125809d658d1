"""Running out of memory and a GPU's errors are no elements. tests/live has the frameworks' own."""

import errno

import pytest
from common import values

import feedline as fl

FAULTS = [
    OSError(errno.ENOMEM, "Cannot allocate memory"),
    OSError("out of memory when reading image file"),
    RuntimeError("CUDA error: an illegal memory access was encountered"),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    RuntimeError("MPS backend out of memory (MPS allocated: 17.94 GB)"),
    RuntimeError("std::bad_alloc"),
    ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer"),
    type("CUDARuntimeError", (RuntimeError,), {})("cudaErrorIllegalAddress"),
]
STAGES = {
    "map": lambda rows, f: rows.map(f).ignore_errors(),
    "threads": lambda rows, f: rows.map(f, 2).ignore_errors(),
    "filter": lambda rows, f: rows.filter(lambda n: f(n) >= 0).ignore_errors(),
    "masked": lambda rows, f: (
        rows.map(f).sharded_batch(1, 0, 1, on_error="mask").map(lambda n, _: n[0])
    ),
}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_fault_is_raised_and_its_element_comes_at_the_next_try(stage, fault):
    waiting = [type(fault)(*fault.args)]

    def fails_once(n):
        if n == 0 and waiting:
            raise waiting.pop()
        return n

    iterator = iter(stage(fl.Dataset.range(3), fails_once))
    with pytest.raises(type(fault)):
        next(iterator)
    assert values(iterator) == [0, 1, 2]


def test_a_fault_in_a_worker_process_is_raised():
    def fails(n):
        raise RuntimeError("CUDA error: out of memory")

    with pytest.raises(RuntimeError, match="CUDA error"):
        list(fl.Dataset.range(3).map(fails, 1, executor="process").ignore_errors())


@pytest.mark.parametrize(
    "error",
    [
        ValueError("no label 'CUDA_ERROR_OUT_OF_MEMORY'"),
        RuntimeError("shapes differ"),
        OSError(2, "x"),
    ],
)
def test_an_elements_own_error_is_still_dropped(error):
    def fails(n):
        raise error

    assert list(fl.Dataset.range(3).map(fails).ignore_errors()) == []


def test_a_fault_counts_under_another_error():
    def fails(n):
        raise ValueError("cannot decode") from MemoryError()

    with pytest.raises(ValueError, match="cannot decode"):
        list(fl.Dataset.range(3).map(fails).ignore_errors())
