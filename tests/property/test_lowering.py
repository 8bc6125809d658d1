"""A plan gives the same outputs with and without `lower`'s optimizations, and the same states."""

from unittest import mock

import pytest
from common import summarize, through_json
from compositions import STEPS, Library, build, compositions, random_block_sizes
from hypothesis import given, settings
from hypothesis import strategies as st
from rich_compositions import build_rich, rich_compositions

from feedline.engine import lower

seeds = st.integers(0, 99)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rich")


def run(make, is_optimized, state, stop):
    """The outcomes from `state` on, and the state after `stop` of them."""
    optimizations = lower.OPTIMIZATIONS if is_optimized else []
    with mock.patch.object(lower, "OPTIMIZATIONS", optimizations), iter(make()) as iterator:
        if state:
            iterator.load_state_dict(state)
        first = summarize(iterator, stop)
        later = through_json(iterator.state_dict())
        return first + summarize(iterator), later


def check_both_ways(make, seed):
    stop = seed % 7
    with random_block_sizes(seed):
        expected, plain_state = run(make, False, None, stop)
        found, optimized_state = run(make, True, None, stop)
        assert found == expected
        assert run(make, True, plain_state, 0)[0] == expected[stop:]
        assert run(make, False, optimized_state, 0)[0] == expected[stop:]


@settings(max_examples=120)
@given(compositions(STEPS.keys() - {"random children"}), seeds)
def test_numbers(composition, seed):
    endings = [
        lambda ds: ds.map(abs, 2).prefetch(2).shard(3, 1),
        lambda ds: ds.map(abs).sharded_batch(4, seed % 2, 2, "pad", on_error="mask"),
        lambda ds: ds.map(lambda x: dict.fromkeys("abcd", x)).batch(33),
    ]
    check_both_ways(lambda: endings[seed % 3](build(Library(seed), composition)), seed)


@settings(max_examples=150)
@given(composition=rich_compositions(), seed=seeds)
def test_rich_values_and_files(folder, composition, seed):
    check_both_ways(lambda: build_rich(Library(seed), composition, folder), seed)


def test_the_optimizations_can_be_left_out():
    dataset = Library.Dataset.range(9).map(abs).shard(2, 0).batch(2)
    optimized = dataset.explain()
    with mock.patch.object(lower, "OPTIMIZATIONS", []):
        assert dataset.explain() != optimized
