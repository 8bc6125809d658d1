"""Every operator, alone and in random chains, across resumes, block sizes and worker counts."""

import pytest
from common import check_every_break, values
from compositions import STEPS, Library, build, compositions, random_block_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl


def other():
    return fl.Dataset.range(500, 510).shuffle(3)


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("arguments", [(3, 2, 4, False), (2, 3, 1, True)])
@pytest.mark.parametrize("context", ["alone", "among failures, before a shuffle"])
def test_each_operator_resumes_at_every_position(name, arguments, context):
    steps = [(name, *arguments)]
    if context != "alone":
        steps = [("failures", 1, 1, 1, True), *steps, ("shuffle", 2, 2, 1, True)]
    library = Library()

    def make():
        return build(library, (20, steps))

    with random_block_sizes(0):
        assert check_every_break(make)
        if context == "alone":
            fl.testing.check_resume(make, make_other=other)


@settings(max_examples=300)
@given(compositions(STEPS), st.integers(0, 99))
def test_a_random_composition_resumes(composition, seed):
    library = Library(seed)

    def make():
        # It ends on one element that cannot fail, since check_resume refuses errors alone.
        return build(library, composition).concatenate(fl.Dataset.range(1))

    with random_block_sizes(seed):
        fl.testing.check_resume(make, make_other=other)


@settings(max_examples=150)
@given(compositions(STEPS.keys() - {"random children"}), st.integers(0, 99))
def test_skipping_and_sharding_see_the_positions_that_reading_does(composition, seed):
    library, count = Library(seed), seed % 5 + 2
    with random_block_sizes(seed):
        expected = values(build(library, composition))
        assert values(build(library, composition).skip(count)) == expected[count:]
        assert values(build(library, composition).shard(count, 1)) == expected[1::count]


@settings(max_examples=150)
@given(compositions(STEPS.keys() - {"failures", "assert_cardinality", "pack"}))
def test_the_spec_and_the_cardinality_describe_the_elements(composition):
    dataset = build(Library(), composition)
    elements = list(dataset)
    assert dataset.cardinality() in (len(elements), fl.UNKNOWN_CARDINALITY)
    assert not elements or dataset.element_spec == fl.TensorSpec([], "int64")
